package protocol

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// An Ending is a decision to stop.
type Ending struct {
	Reason    outcome.Reason
	Detail    string
	Committed bool           // whoever asked for the stop commits it too, or has done so
	Now       bool           // skip what is left of the grace
	Signal    syscall.Signal // for Signalled
	Status    int            // for LaunchFailed
}

// UngatedAdvice follows the cause for which an agent would not be gated.
const UngatedAdvice = "; change that, or add --hooks none to run it ungated"

// Grace returns how much of a tree's usual grace this ending allows.
func (e Ending) Grace(usual time.Duration) time.Duration {
	if e.Now {
		return 0
	}
	return usual
}

// LaunchFailed returns the ending of a run whose command could not start.
func LaunchFailed(err error) Ending {
	return Ending{Reason: outcome.LaunchFailed, Detail: err.Error(), Status: outcome.ExitStatus(err)}
}

// EndingOf returns the stop that standing calls for, or nil if the run is live.
func EndingOf(standing admission.Standing) *Ending {
	reason := outcome.Reason(standing.Reason)
	switch {
	case standing.Over == "":
		return nil
	case reason == outcome.Killed || reason == outcome.Halted || reason == outcome.DeadlinePassed || reason == outcome.LeaseExpired:
		return &Ending{Reason: reason}
	}
	return &Ending{Reason: outcome.Killed, Detail: "the run, or one above it, ended: " + standing.Reason}
}

// Survivors returns the identities of a report's survivors.
func Survivors(r outcome.Report) (ids []procgroup.Identity) {
	for _, s := range r.Survivors {
		ids = append(ids, s.Identity)
	}
	return ids
}

// AddError notes err in the report, unless it is nil.
func AddError(r *outcome.Report, what string, err error) {
	if err != nil {
		r.Errors = append(r.Errors, what+": "+err.Error())
	}
}

// AddStop takes in the result of stopping one attempt's tree.
func AddStop(r *outcome.Report, containment procgroup.Containment, result procgroup.Result) {
	r.Containment, r.Proved = containment, result.Proved
	r.ProcessesStopped += result.Stopped
	r.Survivors = nil
	for _, p := range result.Survivors {
		r.Survivors = append(r.Survivors, outcome.Survivor{PID: p.PID, Name: p.Name, Identity: p.Identity})
	}
	r.CommandExitCode, r.Signal = nil, ""
	status := result.Leader
	switch {
	case status == nil:
	case status.Signaled():
		r.CommandExitCode, r.Signal = new(128+int(status.Signal())), unix.SignalName(status.Signal())
	default:
		r.CommandExitCode = new(status.ExitStatus())
	}
}

// Conclude sets the reason, and the exit status that follows from it.
func Conclude(r *outcome.Report, e Ending) {
	r.Reason, r.Detail, r.EndedAt = e.Reason, e.Detail, time.Now().UTC()
	switch {
	case !r.Stopped():
		r.ExitCode = outcome.ExitFailed
	case e.Reason == outcome.LaunchFailed:
		r.ExitCode = e.Status
	case e.Reason == outcome.DeadlinePassed:
		r.ExitCode = outcome.ExitDeadline
	case e.Reason == outcome.Signalled && r.CommandExitCode == nil:
		r.ExitCode, r.Signal = 128+int(e.Signal), unix.SignalName(e.Signal)
	case (e.Reason == outcome.Completed || e.Reason == outcome.Signalled) && r.CommandExitCode != nil:
		r.ExitCode = *r.CommandExitCode
	default:
		r.ExitCode = outcome.ExitStopped
	}
	if r.ExitCode != 0 {
		r.FailedOn = ""
	} else if r.FailedOn != "" {
		r.ExitCode = outcome.ExitFailOn
	}
}
