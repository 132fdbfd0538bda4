package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

// A ParentRun is a run that this process is inside.
type ParentRun struct {
	ID string
	// Socket admits this process as the run, with no credential.
	Socket string
	// Store is the zero value if it is Shared, since its address is a credential.
	Store    admission.Paths
	StoreKey string
	Shared   bool
	Metered  bool
	// StartsChecked is true if the kernel reports the starts of the run's programs.
	StartsChecked bool
}

// FindParentRun returns the innermost run of a store that this process is inside,
// or nil. The zero store means any. It goes by what the kernel knows, so neither
// a changed environment nor a missing file hides a run.
//
// An error means that the process must be taken to be inside a run.
func FindParentRun(ctx context.Context, store admission.Paths) (*ParentRun, error) {
	candidates, err := registry.Candidates()
	if err != nil {
		return nil, fmt.Errorf("this process may be inside a run: %w", err)
	}
	for candidate := range candidates {
		r, err := protocol.CallParent(ctx, candidate.Socket, protocol.Request{Who: true})
		switch {
		case candidate.MayBeOver && errors.Is(err, fs.ErrNotExist):
		case r.Err != nil && r.Version == 0: // how version 0 says that it serves no gate
		case err != nil && candidate.Socket == os.Getenv("DEADBOLT_SOCK"):
			return nil, fmt.Errorf("%w (DEADBOLT_SOCK names it)", err)
		case err != nil:
			return nil, err
		case r.Parent != nil && (store.DB == "" || store.Key() == r.Parent.StoreKey):
			return (*ParentRun)(r.Parent), nil
		}
	}
	return nil, nil
}

// Client returns a client that asks the gate as the run.
func (p *ParentRun) Client() *sidecar.Client { return protocol.GateClient(p.Socket) }

// Delegates reports whether there is a parent run and this process cannot open its
// store, so that the run's supervisor has to kill and pause for it.
func (p *ParentRun) Delegates() bool {
	return p != nil && (p.Shared || confine.Inside() || unix.Access(p.Store.DB, unix.W_OK) != nil)
}

// Pause has the supervisor pause a run, by its id or name, and returns the id. If
// this process is another user's, it can pause only its own run.
func (p *ParentRun) Pause(ctx context.Context, idOrName string) (string, error) {
	r, err := p.delegate(ctx, protocol.Request{Pause: true, Run: idOrName})
	return r.Stop.ID, err
}

func (p *ParentRun) delegate(ctx context.Context, req protocol.Request) (protocol.Reply, error) {
	c, err := protocol.DialParent(ctx, p.Socket, req)
	if err != nil {
		return protocol.Reply{}, err
	}
	defer c.Close()
	_ = c.Link.SetDeadline(time.Time{}) // if the supervisor freezes, its guard ends both it and us
	return c.Receive()
}

// FindStore returns the store that a command acts on: the one that DEADBOLT_DB
// names, or else the parent run's, or else the default. It returns the parent
// run if the store is that run's.
//
// If the parent run does not answer, it returns the default store with the error,
// so that a stop can still be tried.
func FindStore(ctx context.Context) (admission.Paths, *ParentRun, error) {
	var doubt error
	if os.Getenv("DEADBOLT_DB") == "" {
		parent, err := FindParentRun(ctx, admission.Paths{})
		if parent != nil {
			return parent.Store, parent, nil
		}
		if err != nil {
			doubt = fmt.Errorf("%w; its store is unknown, so name one in DEADBOLT_DB", err)
		}
	}
	store, err := admission.PathsFromEnv()
	return store, nil, errors.Join(doubt, err)
}

// HostName returns the name under which this host's runs are recorded:
// DEADBOLT_HOST, or else the system's.
func HostName() string { return registry.Host() }
