// Package authority is the gate as a run's supervisor reaches it.
package authority

import (
	"context"
	"errors"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// An Authority is the gate as a supervisor reaches it: in the store itself, or
// through the supervisor of an enclosing run, or through a sidecar.
type Authority interface {
	Claim(context.Context, admission.Claim) (admission.Claimed, error)
	End(context.Context, string, admission.Ending) (admission.Killed, error)
	Standing(context.Context, string) (admission.Standing, error)
	Watch(context.Context, string) (<-chan struct{}, error)
	Hold(context.Context, func()) error
	Inbox(ctx context.Context, under string) ([]admission.InboxRequest, error)
	Close() error
}

// GateClock is replaced by tests.
var GateClock admission.Clock

func OpenAuthority(p *protocol.Plan, ctx context.Context) (Authority, error) {
	switch {
	case p.Sidecar != nil:
		return remote{p.Sidecar.Client()}, nil
	case p.Enclosing != "":
		return nested{remote{protocol.GateClient(p.Enclosing)}, p.Enclosing, p.ApprovalWait}, nil
	}
	gate, err := admission.Open(ctx, admission.Options{Paths: p.Store, Clock: GateClock, Connections: 1})
	if err != nil {
		return nil, err
	}
	return gate, nil
}

// remote follows a run through a sidecar, which lets it change nothing.
type remote struct{ client *sidecar.Client }

var errOnlyFollows = errors.New("a run can only be followed through a sidecar")

func (remote) Claim(context.Context, admission.Claim) (admission.Claimed, error) {
	return admission.Claimed{}, errOnlyFollows
}

func (remote) End(context.Context, string, admission.Ending) (admission.Killed, error) {
	return admission.Killed{}, errOnlyFollows
}

func (remote) Hold(context.Context, func()) error { return errOnlyFollows }

func (remote) Inbox(context.Context, string) ([]admission.InboxRequest, error) {
	return nil, errOnlyFollows
}

func (r remote) Close() error { return r.client.Close() }

func (r remote) Standing(ctx context.Context, id string) (admission.Standing, error) {
	return r.client.Watch(ctx, id, admission.Standing{})
}

func (r remote) Watch(ctx context.Context, id string) (<-chan struct{}, error) {
	changed := make(chan struct{}, 1)
	go func() {
		var seen admission.Standing
		for ctx.Err() == nil && seen.Over == "" {
			standing, err := r.client.Watch(ctx, id, seen)
			if err != nil {
				time.Sleep(protocol.SafetyNet) // whose own look reports the failure
				continue
			}
			seen = standing
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	}()
	return changed, nil
}

// nested is the gate of a run inside another. It never opens the store: the
// outermost supervisor does the work, and decides what this process may ask.
type nested struct {
	remote
	socket       string
	approvalWait time.Duration
}

func (n nested) Claim(ctx context.Context, c admission.Claim) (admission.Claimed, error) {
	r, err := protocol.CallEnclosing(ctx, n.socket, protocol.Request{Claim: &c, ApprovalWait: n.approvalWait})
	return r.Claimed, err
}

func (n nested) End(ctx context.Context, id string, e admission.Ending) (admission.Killed, error) {
	_, err := protocol.CallEnclosing(ctx, n.socket, protocol.Request{Run: id, End: &e})
	return admission.Killed{}, err
}

func (n nested) Inbox(ctx context.Context, under string) ([]admission.InboxRequest, error) {
	r, err := protocol.CallEnclosing(ctx, n.socket, protocol.Request{Run: under, Pending: true})
	return r.Pending, err
}

// ErrFrozenFromAbove means that freezing is left to an enclosing supervisor.
var ErrFrozenFromAbove = errors.New("the pause is that of an enclosing run")

// Hold borrows the lock. It does not call f for a pause that is not this run's own.
func (n nested) Hold(ctx context.Context, f func()) error {
	call, err := protocol.DialEnclosing(ctx, n.socket, protocol.Request{Hold: true})
	if err != nil {
		return err
	}
	defer call.Close() // which lets go of the lock
	r, err := call.Receive()
	switch {
	case err != nil:
		return err
	case !r.Held:
		return ErrFrozenFromAbove
	}
	if err = call.Link.Send(protocol.Request{}); err == nil { // shows that we are not frozen ourselves
		f()
	}
	return err
}
