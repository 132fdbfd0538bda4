package supervisor

import (
	"context"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A Report says how a run ended. Its fields are those of [outcome.Report].
type Report = outcome.Report

// Reason is why a run ended.
type Reason = outcome.Reason

// The reasons, which package outcome explains.
const (
	Completed      = outcome.Completed
	Signalled      = outcome.Signalled
	Killed         = outcome.Killed
	Halted         = outcome.Halted
	Clipped        = outcome.Clipped
	DeadlinePassed = outcome.DeadlinePassed
	LeaseExpired   = outcome.LeaseExpired
	Unhealthy      = outcome.Unhealthy
	Idle           = outcome.Idle
	GuardLost      = outcome.GuardLost
	SupervisorLost = outcome.SupervisorLost
	LaunchFailed   = outcome.LaunchFailed
)

// Exit statuses of deadbolt's own.
const (
	ExitDeadline      = outcome.ExitDeadline
	ExitFailed        = outcome.ExitFailed
	ExitNotExecutable = outcome.ExitNotExecutable
	ExitNotFound      = outcome.ExitNotFound
	ExitStopped       = outcome.ExitStopped
)

// ExitStatus returns the status that stands for an error from [Start].
func ExitStatus(err error) int { return outcome.ExitStatus(err) }

// ErrUnconfirmed means that processes of a run may be left.
var ErrUnconfirmed = outcome.ErrUnconfirmed

// A Target says what to kill: one run, a selection, or all. Its fields are those
// of [outcome.Target].
type Target = outcome.Target

// A Stop is what a kill did. Its fields are those of [outcome.Stop].
type Stop = outcome.Stop

// Kill ends runs that any process started, and their descendants, and returns
// when their processes are gone. It stops the processes even if the store is
// locked, full or damaged, and then fails with the gate's error. If any may be
// left, the error matches [ErrUnconfirmed].
func Kill(ctx context.Context, store admission.Paths, target Target) (Stop, error) {
	return control.Kill(ctx, store, target)
}
