package control

import (
	"context"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// An Enclosure is a run that this process is inside.
type Enclosure struct {
	Run string
	// Socket admits this process as Run, with no credential.
	Socket string
	// Store is the zero value if it is Shared, since its address is a credential.
	Store    admission.Paths
	StoreKey string
	Shared   bool
}

// Enclosing returns the innermost run that this process is inside, or nil. It
// goes by ancestry, so no change to the environment hides a run.
func Enclosing() (*Enclosure, error) { return EnclosingOn(admission.Paths{}) }

// EnclosingOn is Enclosing for the runs of one store. The zero value means any.
func EnclosingOn(store admission.Paths) (*Enclosure, error) {
	for socket := range registry.Enclosing() {
		r, err := protocol.CallEnclosing(context.Background(), socket, protocol.Request{Who: true})
		if err != nil {
			return nil, err
		}
		if r.Enclosure != nil && (store.DB == "" || store.Key() == r.Enclosure.StoreKey) {
			return (*Enclosure)(r.Enclosure), nil
		}
	}
	return nil, nil
}

// Kill is [Kill] for a process that cannot open the run's store: the run's
// supervisor does it. Under another user, the only target is the run itself.
func (e *Enclosure) Kill(ctx context.Context, target outcome.Target) (outcome.Stop, error) {
	r, err := e.delegate(ctx, protocol.Request{Kill: &target})
	return r.Stop, err
}

// Pause pauses a run, by its id or name, in the same way. It returns the id.
func (e *Enclosure) Pause(ctx context.Context, idOrName string) (string, error) {
	r, err := e.delegate(ctx, protocol.Request{Pause: true, Run: idOrName})
	return r.Stop.ID, err
}

func (e *Enclosure) delegate(ctx context.Context, req protocol.Request) (protocol.Reply, error) {
	c, err := protocol.DialEnclosing(ctx, e.Socket, req)
	if err != nil {
		return protocol.Reply{}, err
	}
	defer c.Close()
	_ = c.Link.SetDeadline(time.Time{}) // if the supervisor freezes, its guard ends both it and us
	return c.Receive()
}

// EnclosingSocket returns the socket of the innermost run, without talking to
// it. A request there that names no run is for the caller's own.
func EnclosingSocket() (string, bool) {
	for socket := range registry.Enclosing() {
		return socket, true
	}
	return "", false
}

// RuntimeFolder returns the folder through which this user's deadbolt processes
// find each other, or why it cannot be used. It makes the folder if need be.
func RuntimeFolder() (string, error) { return registry.Path() }

// HostName returns the name under which this host's runs are recorded:
// DEADBOLT_HOST, or else the system's.
func HostName() string { return registry.Host() }
