package digest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A Condition says in printable words how a run stands, or how it ended.
type Condition struct {
	Label string `json:"label"` // for a column
	Tone  Tone   `json:"tone"`
	Text  string `json:"text"` // follows the run's name
}

// Tone says how much a condition matters.
type Tone string

// The tones.
const (
	Quiet Tone = ""     // it ended as it was meant to
	Good  Tone = "good" // it is at work
	Warn  Tone = "warn"
	Bad   Tone = "bad"
)

// stops has the reasons for which deadbolt ends a run.
var stops = map[outcome.Reason]Condition{
	outcome.Killed:              {"killed", Quiet, "was killed"},
	outcome.Halted:              {"halted", Quiet, "was stopped by a halt"},
	outcome.Clipped:             {"clipped", Quiet, "was stopped by a clip"},
	admission.ReasonParentEnded: {"parent ended", Quiet, "ended with its parent"},
	outcome.Signalled:           {"signalled", Warn, "was stopped by a signal"},
	outcome.ParentDied:          {"parent died", Warn, "was stopped when its parent process died"},
	outcome.DeadlinePassed:      {"deadline", Warn, "was stopped at its deadline"},
	outcome.Idle:                {"idle", Warn, "was stopped as idle"},
	outcome.MemoryLimit:         {"memory limit", Bad, "was stopped at its memory limit"},
	outcome.ProcessLimit:        {"process limit", Bad, "was stopped at its limit of processes"},
	outcome.LeaseExpired:        {"lease expired", Bad, "ran out of its lease"},
	outcome.Unhealthy:           {"unhealthy", Bad, "was stopped as unhealthy"},
	outcome.Ungated:             {"ungated", Bad, "was stopped for an ungated agent"},
	outcome.Unmetered:           {"unmetered", Bad, "was stopped for an agent that went round the meter"},
	outcome.GuardLost:           {"guard lost", Bad, "was stopped when its guard was lost"},
	outcome.SupervisorLost:      {"supervisor lost", Bad, "was stopped when its supervisor was lost"},
	outcome.LaunchFailed:        {"did not start", Bad, "did not start"},
	admission.ReasonRefused:     {"did not start", Bad, "did not start"},
}

// crashes are the signals by which a program's own fault ends it.
var crashes = []string{"SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS"}

// ConditionOf puts a run's status into words.
func ConditionOf(s control.Status) Condition {
	c := conditionOf(s)
	c.Label, c.Text = admission.Printable(c.Label), admission.Printable(c.Text)
	return c
}

func conditionOf(s control.Status) Condition {
	switch s.State {
	case control.StateLost:
		return Condition{"lost", Bad, "lost its supervisor"}
	case admission.StateUnreadable:
		return Condition{"unreadable", Bad, "cannot be read"}
	case admission.StateActive, admission.StatePaused:
		return standing(s)
	}
	c := ending(s.Reason, s.Report, s.Circumstances)
	switch {
	case s.State == control.StateStopping:
		return Condition{"stopping", Warn, c.Text + ", and its processes are not yet gone"}
	case s.Report != nil && len(s.Report.Survivors) > 0:
		return Condition{"unconfirmed", Bad, c.Text + ", but " + Count(len(s.Report.Survivors), "process", "processes") + " outlived the stop"}
	case s.State == control.StateUnconfirmed, s.Report != nil && !s.Report.Stopped():
		return Condition{"unconfirmed", Bad, c.Text + ", but there is no proof that its processes are gone"}
	case s.Report != nil && !s.Report.Proved && s.Reason != admission.ReasonCompleted:
		return Condition{c.Label + ", unproved", cmp.Or(c.Tone, Warn), c.Text + "; group containment cannot prove that no process is left"}
	}
	return c
}

// standing is the condition of a live run.
func standing(s control.Status) Condition {
	switch {
	case s.Paused:
		return Condition{"paused", Warn, "is paused"}
	case s.HeldBy != nil && s.Limit == "":
		return Condition{"paused with " + s.HeldBy.Label(), Warn, "is paused with " + s.HeldBy.Label()}
	case s.HeldBy != nil:
		limit := s.HeldBy.Label() + "'s " + map[control.Limit]string{control.SpendCap: "cap", control.MaxCalls: "call limit"}[s.Limit]
		return Condition{"at " + limit, Warn, "runs on, but its calls are denied at " + limit}
	case s.Limit == control.SpendCap:
		return Condition{"at its cap", Warn, fmt.Sprintf("has spent its cap of $%v, so it runs on with every call denied", *s.SpendCap)}
	case s.Limit == control.MaxCalls:
		calls := Count(int(*s.MaxCalls), "call", "calls")
		return Condition{"at its call limit", Warn, "has made its " + calls + ", so it runs on with every other denied"}
	case s.Looping(time.Now()):
		return Condition{"restart loop", Bad, "is in a restart loop: " + failuresOf(s.Progress)}
	case s.State == admission.StatePaused:
		return Condition{"needs a resume", Warn, "runs on, but its calls are denied until it is resumed, as it had reached its cap"}
	}
	return Condition{"active", Good, "is running" + afterRestarts(s.Restarts)}
}

// ending says why a run ended, and nothing of its processes. The report may be nil.
func ending(reason string, report *outcome.Report, c control.Circumstances) Condition {
	r := *cmp.Or(report, &outcome.Report{})
	switch {
	case c.EndedBy != nil:
		with, above := "ended with "+c.EndedBy.Label(), ending(c.EndedBy.Reason, nil, control.Circumstances{})
		if c.EndedBy.Reason == admission.ReasonCompleted { // perhaps with a failure
			above.Label = "exited"
		}
		return Condition{with + inBrackets(above.Label), Quiet, with + ", which " + above.Text}
	case r.Detail == outcome.ClientLeft:
		return Condition{"closed", Quiet, "was closed when " + r.Detail}
	case c.Lapses && reason == string(outcome.LeaseExpired):
		return Condition{"lease expired", Quiet, "fell silent, and its lease ran out"}
	case reason == admission.ReasonCompleted && report == nil:
		return Condition{"completed", Quiet, "had finished"}
	case reason == admission.ReasonCompleted:
		exit := exitOf(r)
		exit.Text += afterRestarts(r.Restarts)
		return exit
	}
	words := strings.ReplaceAll(reason, "_", " ")
	stop := cmp.Or(stops[outcome.Reason(reason)], Condition{words, Warn, "was stopped: " + words})
	stop.Text += inBrackets(r.Detail)
	return stop
}

// exitOf is the condition of a run whose command ended by itself.
func exitOf(r outcome.Report) Condition {
	status := *cmp.Or(r.CommandExitCode, &r.ExitCode)
	switch {
	case slices.Contains(crashes, r.Signal):
		return Condition{"crashed (" + r.Signal + ")", Bad, "crashed with " + r.Signal}
	case r.Signal != "":
		return Condition{"died (" + r.Signal + ")", Bad, "died of " + r.Signal + ", which deadbolt did not send"}
	case status != 0:
		return Condition{fmt.Sprintf("failed (%d)", status), Bad, fmt.Sprintf("exited with status %d", status)}
	case r.FailedOn != "":
		return Condition{fmt.Sprintf("failed (%d)", r.ExitCode), Bad, "exited with status 0, and failed by --fail-on"}
	}
	return Condition{"completed", Quiet, "exited with status 0"}
}

func failuresOf(p outcome.Progress) string {
	return fmt.Sprintf("its command failed %d times in a row, last with status %d", p.Failures, p.LastStatus)
}

func afterRestarts(n int) string {
	if n == 0 {
		return ""
	}
	return ", after " + Count(n, "restart", "restarts")
}

// Resumed says in a sentence what a resume of the named run did.
func Resumed(name string, l admission.Lifted) string {
	text := "Nothing changed: " + name + " had no pause of its own"
	switch tools := strings.Join(l.Clips, ", "); {
	case l.Pause && tools != "":
		text = "Resumed " + name + ", and gave back " + tools
	case l.Pause:
		text = "Resumed " + name
	case tools != "":
		text = "Gave " + tools + " back to " + name
	}
	if len(l.Kept) > 0 {
		text += "; still clipped: " + strings.Join(l.Kept, ", ")
	}
	if l.Still != "" {
		text += "; its calls are still denied, as " + l.Still
	}
	return text + "."
}

// Answered says in a sentence what an answer to the named run's request did. holdOver is
// [admission.InboxRequest.HoldOver] from before the answer.
func Answered(name string, r admission.InboxRequest, holdOver bool) string {
	switch {
	case r.Unchanged:
		return fmt.Sprintf("Nothing changed: %s was %s already%s.", r.ID, r.State, inBrackets(admission.Printable(r.Reason)))
	case r.State == admission.Refused:
		return "Denied " + r.Tool + " for " + name + "."
	case holdOver:
		return "Approved " + r.Tool + " for " + name + ", which has stopped waiting and must make the call again."
	}
	return "Approved one call of " + r.Tool + " for " + name + "."
}
