package sidecar

import (
	"cmp"
	"context"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Gate is a gate as those who ask it see it. A [Local] is one whose store this
// process has opened, and a [*Client] is one behind a socket.
type Gate interface {
	// Admit decides a call at once. An error always comes with a denial.
	Admit(ctx context.Context, call policy.Call) (admission.Decision, error)

	// Await waits for an operator to answer the request that denied names, and
	// decides the call afresh. It returns denied, and no error, if there is
	// nothing to wait for, no approval wait applies, or that wait or ctx runs
	// out. An approval that comes later is left unused.
	Await(ctx context.Context, call policy.Call, denied admission.Decision) (admission.Decision, error)

	// Standing says whether a run may go on, its ancestors considered.
	Standing(ctx context.Context, run string) (admission.Standing, error)

	// Watch returns a channel that receives, until ctx ends, when the run's
	// standing may have changed. A change can be missed, so also look now and then.
	Watch(ctx context.Context, run string) (<-chan struct{}, error)

	// Unanswered records allowed calls whose outcome is unknown, counted by tool.
	Unanswered(ctx context.Context, run string, calls map[string]int64) error

	// Withhold records that an allowed call was never passed on.
	Withhold(ctx context.Context, run, tool, callID string) error

	// Finished records how an allowed call ended, if its run records that.
	Finished(ctx context.Context, run string, result admission.Result) error

	// Uncallable returns those of an MCP server's tools that the run can never call.
	Uncallable(ctx context.Context, run string, tools []string) ([]string, error)

	Close() error
}

// Route lists the ways by which a process may reach its gate.
type Route struct {
	// Sidecar is a server that the user named, or the run that this process is inside.
	Sidecar *Client
	// Store is the store to open. Nil forbids opening one.
	Store *admission.Options

	// ApprovalWait is how long Await waits in a run that has no wait of its own.
	ApprovalWait time.Duration
}

// ErrNoRun is the error of a [Route] that leads to no gate.
var ErrNoRun error = &admission.Error{
	Code:    admission.CodeNoLease,
	Message: "this process is not inside a run; start it with 'deadbolt run'",
}

// Connect takes the first way that route has. With none, it asks for the run
// that the environment names (see [ClientFromEnv]), or returns [ErrNoRun].
// The environment comes last because an agent's settings can change it.
func Connect(ctx context.Context, route Route) (Gate, error) {
	if route.Sidecar == nil && route.Store != nil {
		gate, err := admission.Open(ctx, *route.Store)
		if err != nil {
			return nil, err
		}
		return Local(gate, route.ApprovalWait), nil
	}
	client := route.Sidecar
	if client == nil {
		client = ClientFromEnv()
		if client.Run == "" {
			return nil, ErrNoRun
		}
	}
	client.ApprovalWait = cmp.Or(client.ApprovalWait, route.ApprovalWait)
	return client, nil
}

// Local returns the [Gate] of a store that this process has opened. Its Await
// waits for up to approvalWait.
func Local(gate *admission.Gate, approvalWait time.Duration) Gate {
	return local{gate, gate.Supervision(), approvalWait}
}

type local struct {
	*admission.Gate
	admission.Supervision
	approvalWait time.Duration
}

func (l local) Await(ctx context.Context, call policy.Call, denied admission.Decision) (admission.Decision, error) {
	if !denied.Waiting() || l.approvalWait <= 0 {
		return denied, nil
	}
	return awaitAtMost(ctx, l.approvalWait, l.Unless(context.Background()), call, denied)
}

func awaitAtMost(
	ctx context.Context, wait time.Duration, caller admission.Caller, call policy.Call, denied admission.Decision,
) (admission.Decision, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	call.ID = cmp.Or(call.ID, denied.CallID)
	decision, err := caller.Hold(ctx, call)
	if err != nil && ctx.Err() != nil {
		return denied, nil
	}
	return decision, err
}

// Store returns the open store behind a [Local], and nil for any other gate.
func Store(gate Gate) *admission.Gate {
	opened, _ := gate.(local)
	return opened.Gate
}
