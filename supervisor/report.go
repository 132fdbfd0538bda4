package supervisor

import (
	"errors"
	"io/fs"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// Reason is why a run ended.
type Reason string

// The reasons. With the first two, the exit status is the command's own.
const (
	Completed      Reason = "completed" // the command ended by itself
	Signalled      Reason = "signal"    // deadbolt was sent SIGTERM or SIGHUP
	Killed         Reason = "killed"    // the run or an ancestor was killed or ended
	Halted         Reason = "halted"
	Clipped        Reason = "clipped"
	DeadlinePassed Reason = "deadline_exceeded"
	LeaseExpired   Reason = "lease_expired"
	Unhealthy      Reason = "unhealthy"
	Idle           Reason = "idle"
	GuardLost      Reason = "guard_lost"
	SupervisorLost Reason = "supervisor_lost"
	LaunchFailed   Reason = "launch_failed"
)

// Exit statuses of deadbolt's own. All but the last are those of timeout(1).
const (
	ExitDeadline      = 124
	ExitFailed        = 125 // deadbolt failed, refused the launch, or could not confirm the stop
	ExitNotExecutable = 126
	ExitNotFound      = 127
	ExitStopped       = 137
)

// A Report says how a run ended.
type Report struct {
	ID     string `json:"agent_id"`
	Name   string `json:"name,omitzero"`
	Host   string `json:"host"`
	Reason Reason `json:"reason"`
	// Detail adds to Reason, for people.
	Detail string `json:"detail,omitzero"`
	// ExitCode is the status that deadbolt run exits with.
	ExitCode int `json:"exit_code"`
	// CommandExitCode is the command's own status, or 128 plus the number of
	// the Signal that ended it. It is nil if unknown.
	CommandExitCode *int   `json:"command_exit_code"`
	Signal          string `json:"signal,omitzero"`
	Restarts        int    `json:"restarts"`

	Containment procgroup.Containment `json:"containment"`
	// Proved is true if the kernel confirmed that no process is left.
	Proved           bool       `json:"proved"`
	ProcessesStopped int        `json:"processes_stopped"`
	Survivors        []Survivor `json:"survivors"`

	StartedAt  time.Time `json:"started_at,omitzero"`
	StoppingAt time.Time `json:"stopping_at,omitzero"`
	EndedAt    time.Time `json:"ended_at"`

	OnStop          *OnStop `json:"on_stop,omitzero"`
	LogBytesDropped int64   `json:"log_bytes_dropped,omitzero"`
	// Errors lists what went wrong around the stop, such as a failure to record it.
	Errors []string `json:"errors,omitempty"`

	inferred bool // from the registry, for want of the report that was recorded
}

// A Survivor is a process that could not be stopped.
type Survivor struct {
	PID  int    `json:"pid"`
	Name string `json:"name"`

	identity procgroup.Identity // known only to the process that tried
}

func (r Report) survivors() (ids []procgroup.Identity) {
	for _, s := range r.Survivors {
		ids = append(ids, s.identity)
	}
	return ids
}

// OnStop says how [Config.OnStop] went.
type OnStop struct {
	OK bool `json:"ok"`
	// Error is why not, such as "exit status 1".
	Error string `json:"error,omitzero"`
}

// Stopped reports whether the stop did all that its containment can: it is
// proved, or under Group containment no process is known to be left.
func (r Report) Stopped() bool {
	return r.Proved || r.Containment == procgroup.Group && len(r.Survivors) == 0
}

// DecodeReport reads a report file, or the Outcome of an [admission.Run].
func DecodeReport(data []byte) (r Report, err error) {
	err = json.Unmarshal(data, &r)
	return r, err
}

func (r Report) encode() []byte {
	// Process names are bytes. Nothing else here can fail to marshal.
	data, _ := json.Marshal(r, jsontext.AllowInvalidUTF8(true))
	return data
}

func (r *Report) addError(what string, err error) {
	if err != nil {
		r.Errors = append(r.Errors, what+": "+err.Error())
	}
}

// addStop takes in the result of stopping one attempt's tree.
func (r *Report) addStop(containment procgroup.Containment, result procgroup.Result) {
	r.Containment, r.Proved = containment, result.Proved
	r.ProcessesStopped += result.Stopped
	r.Survivors = nil
	for _, p := range result.Survivors {
		r.Survivors = append(r.Survivors, Survivor{p.PID, p.Name, p.Identity})
	}
	r.CommandExitCode, r.Signal = nil, ""
	switch status := result.Leader; {
	case status == nil:
	case status.Signaled():
		r.CommandExitCode, r.Signal = new(128+int(status.Signal())), unix.SignalName(status.Signal())
	default:
		r.CommandExitCode = new(status.ExitStatus())
	}
}

// conclude sets the reason, and the exit status that follows from it.
func (r *Report) conclude(e ending) {
	r.Reason, r.Detail, r.EndedAt = e.Reason, e.Detail, time.Now().UTC()
	switch {
	case !r.Stopped():
		r.ExitCode = ExitFailed
	case e.Reason == LaunchFailed:
		r.ExitCode = e.Status
	case e.Reason == DeadlinePassed:
		r.ExitCode = ExitDeadline
	case e.Reason == Signalled && r.CommandExitCode == nil:
		r.ExitCode, r.Signal = 128+int(e.Signal), unix.SignalName(e.Signal)
	case (e.Reason == Completed || e.Reason == Signalled) && r.CommandExitCode != nil:
		r.ExitCode = *r.CommandExitCode
	default:
		r.ExitCode = ExitStopped
	}
}

// An ending is a decision to stop.
type ending struct {
	Reason    Reason
	Detail    string
	Committed bool           // whoever asked for the stop commits it too, or has done so
	Now       bool           // skip what is left of the grace
	Signal    syscall.Signal // for Signalled
	Status    int            // for LaunchFailed
}

func launchFailed(err error) ending {
	return ending{Reason: LaunchFailed, Detail: err.Error(), Status: ExitStatus(err)}
}

// ExitStatus returns the status that stands for an error from [Start].
func ExitStatus(err error) int {
	start, ok := errors.AsType[*procgroup.StartError](err)
	switch {
	case !ok:
		return ExitFailed
	case errors.Is(start, fs.ErrNotExist):
		return ExitNotFound
	}
	return ExitNotExecutable
}
