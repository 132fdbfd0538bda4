// Package admission is an execution gate: before each tool call of an agent,
// it decides whether the call may run, and commits the evidence.
//
// A run is one agent's authority to make calls. It lasts until it is killed, its
// deadline passes or its lease is not renewed. Runs nest, and the limits of a run
// also bind its descendants.
//
// Start with [Open]. Make a run with [Gate.Issue], limit it with
// [Gate.SetPolicy], and pass each call through [Gate.Dispatch]. [Gate.Kill]
// ends a run for good. The store is an SQLite file or a PostgreSQL database. Any
// number of processes may share it, and a change made by one binds the very next
// admission of all.
//
// A call that needs a person leaves a request in [Gate.Inbox], and [Gate.Await]
// holds it until that is answered. A server that decides for others passes their
// credentials to [Gate.As]. Package [policy] defines calls and their limits, and
// package [evidence] the records that [Gate.Events] gives.
//
// Most programs need only the methods of [Gate]. One that runs a job's processes
// also uses [Gate.Supervision], to claim the run, renew its lease and watch for a
// kill. An operator's tool uses [Gate.Operator], to verify and prune the evidence,
// manage credentials and lift a halt.
//
// The gate fails closed: an error always comes with a denial. Every error is an
// [*Error], and [ErrUnavailable] tells "could not decide" from "refused".
// It knows nothing of processes, so a call that was admitted is not its to stop.
package admission

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/mirror"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/notice"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/private"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/quiet"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/sqlite"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Defaults and limits.
const (
	DefaultTTL      = time.Minute
	MaxTTL          = 24 * time.Hour // of a lease, a credential or a grant
	DefaultLockWait = 5 * time.Second
	MaxDepth        = store.MaxDepth // the most ancestors that a run can have
)

// Options configures a Gate. The zero value opens the user's usual store.
type Options struct {
	// Paths locates the store. If zero, it is [PathsFromEnv].
	Paths Paths
	// TTL is the lease of the runs that this Gate makes, unless they are given
	// their own. If zero, it is DefaultTTL.
	TTL time.Duration
	// LockWait is how long a change waits for another writer before it fails
	// with ErrUnavailable. If zero, it is DefaultLockWait.
	LockWait time.Duration
	// Connections is the most that are open at once to a shared store. Those
	// beyond the first are opened on demand, and closed when they lie unused.
	// If zero, it is DefaultConnections.
	Connections int
	// UseReserve lets the Gate have one of the last connections that a shared
	// store's server allows, and wait LockWait for one. Those are otherwise left
	// free, so set it only for a Gate that is there to stop runs, or closes soon.
	UseReserve bool
	// Clock replaces the host's clocks, or the server's, in tests.
	Clock Clock
}

func (o Options) paths() (Paths, error) {
	if o.Paths == (Paths{}) {
		return PathsFromEnv()
	}
	return o.Paths.absolute()
}

// Gate is an open store. Its methods may be called concurrently.
type Gate struct {
	paths   Paths
	key     string
	ttl     time.Duration
	store   store.Store
	mirror  *mirror.Mirror // nil for a shared store, as is notices
	notices *notice.Board
	watch   func(ctx context.Context, root string) (<-chan struct{}, error)
	close   func() error
	held    sync.Map // the lineage of each attempt that waits in Await

	unfinished unfinished
}

// Operator has the methods that serve one of an operator's commands each:
// finding a run by name, standing approvals, credentials, summaries, lifting a
// halt, and verifying and pruning the evidence.
type Operator struct{ gate *Gate }

// Operator returns the methods that only an operator's tool needs.
func (g *Gate) Operator() Operator { return Operator{g} }

// Open opens a store, and makes it if there is none. It returns
// ErrUnavailable, and changes nothing, if the files are not private to this
// user, or are damaged, or were made by another program or a newer release.
func Open(ctx context.Context, o Options) (*Gate, error) {
	g, err := open(ctx, o)
	return g, unavailable(err)
}

func open(ctx context.Context, o Options) (_ *Gate, err error) {
	g := &Gate{ttl: cmp.Or(o.TTL, DefaultTTL)}
	if err := checkTTL("lease", g.ttl); err != nil {
		return nil, err
	}
	g.paths, err = o.paths()
	if err != nil {
		return nil, err
	}
	if g.paths.Shared() {
		if err := g.openShared(ctx, o); err != nil {
			return nil, err
		}
		return g, nil
	}
	if o.Clock == nil {
		o.Clock, err = hostClock()
		if err != nil {
			return nil, err
		}
	}
	db, events, err := private.Prepare(g.paths.DB, g.paths.Events, sqlite.Companions()...)
	if err != nil {
		return nil, err
	}
	g.key = g.paths.Key()
	g.store, err = sqlite.Open(ctx, sqlite.Config{
		Path:      db,
		Now:       o.Clock.now,
		LockWait:  cmp.Or(o.LockWait, DefaultLockWait),
		MayCreate: func() error { return mirror.CheckEmpty(events, g.paths.Events == mirrorBeside(g.paths.DB)) },
		MayUse:    func(r store.Reader) error { return checkRollback(events, r) },
	})
	if err != nil {
		return nil, err
	}
	g.mirror, err = mirror.Open(ctx, events, g.store)
	if err != nil {
		return nil, errors.Join(err, g.store.Close())
	}
	g.paths.reserveSpareMirror()
	g.notices = notice.New(db + "-watch")
	g.watch = g.notices.Watch
	g.close = sync.OnceValue(func() error {
		g.notices.Close()
		return unavailable(errors.Join(g.mirror.Close(), g.store.Close()))
	})
	return g, nil
}

// Paths returns the absolute paths of the store.
func (g *Gate) Paths() Paths { return g.paths }

// Close ends every watch, brings the mirror up to date and closes the store.
// Whatever it returns, all that was acknowledged is committed. Later calls of
// any other method return ErrUnavailable.
func (g *Gate) Close() error { return g.close() }

// Watch returns a channel that receives soon after any process has changed the
// authority of run id or of an ancestor, or has made or answered a request there.
// With id "" it receives after every change but an ordinary admission.
//
// A notice is only a hint to look again: several may arrive as one, some are
// about a relative of the run, and a writer that crashes sends none. The
// channel is never closed. The watch ends with ctx, or with the Gate.
func (s Supervision) Watch(ctx context.Context, id string) (<-chan struct{}, error) {
	if id != "" {
		run, err := s.gate.Run(ctx, id)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return nil, err
		}
		id = cmp.Or(run.Root, id)
	}
	notices, err := s.gate.watch(ctx, id)
	return notices, unavailable(err)
}

// Hold calls f while no other writer, in any process, is in the middle of a
// change. A process that f freezes therefore holds no lock on the store.
// f must be quick, and must not call the Gate. On a shared store Hold just calls
// f, since the server takes the locks from a writer that has gone silent.
func (s Supervision) Hold(ctx context.Context, f func()) error {
	if s.gate.paths.Shared() {
		f()
		return nil
	}
	return s.gate.update(ctx, store.Urgent, func(*txn) error {
		f()
		return nil
	})
}

// Quiesce calls f at a moment when no Gate of this process holds a lock, and
// lets none take one until f returns.
//
// A process that is suspended in mid-commit blocks every other writer. A
// program that Ctrl-Z can reach should catch SIGTSTP and, inside f, send itself
// SIGSTOP and wait for SIGCONT. The gate cannot do so unasked, because Go has
// no way to give SIGTSTP its default action back.
func Quiesce(f func()) { quiet.Do(f) }

func checkTTL(what string, ttl time.Duration) error {
	if ttl < time.Millisecond || ttl > MaxTTL {
		return errorf(CodeBadRequest, "a %s of %v is out of range; it must be positive and at most %v", what, ttl, MaxTTL)
	}
	return nil
}
