// Package rungate is the gate as a run's own processes reach it: in the store,
// through the supervisor of an enclosing run, or through a sidecar.
package rungate

import (
	"context"
	"errors"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// A Gate is what anybody may ask of a gate, and what only a run's owner may do.
type Gate struct {
	sidecar.Gate
	// Owner is nil for a sidecar, whose runs can only be followed.
	Owner
	// Store is nil unless this process has opened the store itself.
	Store *admission.Gate

	enclosing string
}

// Owner has the methods of the store that a nested run borrows from the
// outermost supervisor.
type Owner interface {
	Claim(context.Context, admission.Claim) (admission.Claimed, error)
	End(context.Context, string, admission.Ending) (admission.Killed, error)
	Inbox(ctx context.Context, under string) ([]admission.InboxRequest, error)
}

// Clock is replaced by tests.
var Clock admission.Clock

// Open connects to the gate of p's run.
func Open(ctx context.Context, p *protocol.Plan) (*Gate, error) {
	route := sidecar.Route{ApprovalWait: p.ApprovalWait}
	var owner Owner
	switch {
	case p.Sidecar != nil:
		route.Sidecar = p.Sidecar.Client()
	case p.Enclosing != "":
		route.Sidecar = protocol.GateClient(p.Enclosing)
		owner = nested{p.Enclosing, p.ApprovalWait}
	default:
		route.Store = &admission.Options{Paths: p.Store, Clock: Clock, Connections: 1}
	}
	gate, err := sidecar.Connect(ctx, route)
	if err != nil {
		return nil, err
	}
	store := sidecar.Store(gate)
	if store != nil {
		owner = OwnerOf(store)
	}
	return &Gate{Gate: gate, Owner: owner, Store: store, enclosing: p.Enclosing}, nil
}

// OwnerOf returns the Owner for a process that has opened the store itself.
func OwnerOf(store *admission.Gate) Owner {
	return struct {
		*admission.Gate
		admission.Supervision
	}{store, store.Supervision()}
}

// nested is the Owner of a run inside another. It never opens the store: the
// outermost supervisor does the work, and decides what this process may ask.
type nested struct {
	socket       string
	approvalWait time.Duration
}

func (n nested) Claim(ctx context.Context, c admission.Claim) (admission.Claimed, error) {
	// The outermost run's renewals are this run's too, so a shorter lease would run
	// out between two of them. The gate cuts this one to the parent's.
	c.TTL = admission.MaxTTL
	r, err := protocol.CallParent(ctx, n.socket, protocol.Request{Claim: &c, ApprovalWait: n.approvalWait})
	return r.Claimed, err
}

func (n nested) End(ctx context.Context, id string, e admission.Ending) (admission.Killed, error) {
	_, err := protocol.CallParent(ctx, n.socket, protocol.Request{Run: id, End: &e})
	return admission.Killed{}, err
}

func (n nested) Inbox(ctx context.Context, under string) ([]admission.InboxRequest, error) {
	r, err := protocol.CallParent(ctx, n.socket, protocol.Request{Run: under, Pending: true})
	return r.Pending, err
}

// ErrFrozenFromAbove means that freezing is left to an enclosing supervisor.
var ErrFrozenFromAbove = errors.New("the pause is that of an enclosing run")

// Hold calls f with the store's write lock held. A nested run borrows the lock,
// and does not call f for a pause that is not its own.
func (g *Gate) Hold(ctx context.Context, f func()) error {
	if g.Store != nil {
		return g.Store.Supervision().Hold(ctx, f)
	}
	if g.enclosing == "" {
		return errors.New("a sidecar does not lend its store's lock")
	}
	call, err := protocol.DialParent(ctx, g.enclosing, protocol.Request{Hold: true})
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
	err = call.Link.Send(protocol.Request{}) // shows that we are not frozen ourselves
	if err == nil {
		f()
	}
	return err
}
