// Package outcome describes how runs end: the [Report] of one run, and the
// [Target] and [Stop] of a kill. It holds data only.
package outcome

import (
	"errors"
	"io/fs"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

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
	Ungated        Reason = "ungated"   // a coding agent in the tree had no live hook
	Unmetered      Reason = "unmetered" // or went round the model meter
	MemoryLimit    Reason = "memory_limit"
	ProcessLimit   Reason = "process_limit"
	ParentDied     Reason = "parent_died" // the process that started deadbolt, with DieWithParent
	GuardLost      Reason = "guard_lost"
	SupervisorLost Reason = "supervisor_lost"
	LaunchFailed   Reason = "launch_failed"
)

// ClientLeft is the Detail of an MCP server that was stopped because nobody was left to use it.
const ClientLeft = "its client left"

// Exit statuses of deadbolt's own. All but the first and the last are those of timeout(1).
const (
	ExitFailOn        = 123 // the command succeeded, but the run met a condition that it was to fail on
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
	// Changed lists the files that changed while a confined job could write them, and
	// that run outside it, such as git's hooks and the agents' settings.
	Changed []string `json:"changed,omitempty"`
	// Detail adds to Reason, for people.
	Detail string `json:"detail,omitzero"`
	// FailedOn says why ExitCode is ExitFailOn, if it is.
	FailedOn string `json:"failed_on,omitzero"`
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

	Confinement     *Confinement `json:"confinement,omitzero"`
	OnStop          *OnStop      `json:"on_stop,omitzero"`
	LogBytesDropped int64        `json:"log_bytes_dropped,omitzero"`
	// Errors lists what went wrong around the stop, such as a failure to record it.
	Errors []string `json:"errors,omitempty"`
}

// Confinement says where a confined job could write, and what it could not read.
type Confinement struct {
	Writable []string `json:"writable"`
	Hidden   []string `json:"hidden"`
}

// A Survivor is a process that could not be stopped.
type Survivor struct {
	PID  int    `json:"pid"`
	Name string `json:"name"`

	Identity procgroup.Identity `json:"-"` // known only to the process that tried
}

// OnStop says how a run's on-stop command went.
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

// Encode returns r as one line of JSON, without the newline.
func (r Report) Encode() []byte {
	// Process names are bytes. Nothing else here can fail to marshal.
	data, _ := json.Marshal(r, jsontext.AllowInvalidUTF8(true))
	return data
}

// ExitStatus returns the status that stands for an error from supervisor.Start.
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
