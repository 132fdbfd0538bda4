package admission

import (
	"cmp"
	"context"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Lease is the terms of a new root run.
type Lease struct {
	// Deadline ends the run whatever else happens. Zero is none.
	Deadline time.Time
	// TTL is how long the run lives without a renewal. If zero, it is the Gate's.
	TTL time.Duration
	// Activity lets each admission renew the run. Without it the run is
	// supervised: only [Caller.Renew] and [Supervision.Keep] do.
	Activity bool
}

// Issue makes a root run. It returns ErrBadRequest if the id was ever used or
// the deadline has passed, and ErrHalted.
func (g *Gate) Issue(ctx context.Context, id string, lease Lease) (Run, error) {
	return g.makeRoot(ctx, id, lease, false)
}

// Ensure is Issue, except that it returns a run that exists, in whatever state,
// and leaves it as it is.
func (g *Gate) Ensure(ctx context.Context, id string, lease Lease) (Run, error) {
	return g.makeRoot(ctx, id, lease, true)
}

func (g *Gate) makeRoot(ctx context.Context, id string, lease Lease, mayExist bool) (made Run, err error) {
	lease.TTL = cmp.Or(lease.TTL, g.ttl)
	if err := cmp.Or(checkToken("run id", id), checkTTL("lease", lease.TTL)); err != nil {
		return Run{}, err
	}
	err = g.update(ctx, store.Routine, func(t *txn) error {
		run, err := t.lookup(id)
		switch {
		case err != nil:
			return err
		case run == nil:
			run, err = t.newRoot(id, lease)
			if err != nil {
				return err
			}
			t.create(run, nil)
		case !mayExist:
			return errorf(CodeBadRequest, "run %s exists already; an id is used only once, so choose another", id)
		}
		made = publicRun(run, t.now)
		return nil
	})
	return made, err
}

func (t *txn) newRoot(id string, lease Lease) (*store.Run, error) {
	deadline, err := newLimit(lease.Deadline, t.now)
	if err != nil {
		return nil, err
	}
	run := &store.Run{ID: id, Root: id, Created: t.now.Wall, Activity: lease.Activity, TTL: lease.TTL.Milliseconds(), Deadline: deadline}
	return run, t.checkArmed()
}

func (t *txn) newChild(id string, parent *store.Run, ttl time.Duration) (*store.Run, error) {
	if parent.Depth >= MaxDepth {
		return nil, errorf(CodeBadRequest, "run %s has %d ancestors, which is the limit; put the new run under one of them",
			parent.ID, MaxDepth)
	}
	return &store.Run{
		ID: id, Parent: parent.ID, Root: parent.Root, Depth: parent.Depth + 1, Created: t.now.Wall,
		Activity: parent.Activity, TTL: ttl.Milliseconds(), Boot: parent.Boot, Deadline: parent.Deadline,
		Host: parent.Host, Labels: parent.Labels,
	}, nil
}

// create starts the lease of a new run and stores it.
func (t *txn) create(run, parent *store.Run) {
	expires := window(run, t.now)
	if parent != nil {
		if !run.Activity {
			expires = min(expires, leaseEnd(parent, t.now))
		}
		if !parent.HasChildren {
			parent.HasChildren = true
			t.save(parent)
		}
	}
	setLease(run, expires, t.now)
	t.save(t.keep(run))
	t.changes.Wake = append(t.changes.Wake, "") // nobody watches it yet but those who watch everything

	shown := publicRun(run, t.now)
	lease := payload{
		State: string(shown.State), ExpiresAt: new(Seconds(shown.ExpiresAt)), Name: run.Name, Host: run.Host, Labels: run.Labels,
		SupervisionRoot: evidence.OrNull(shown.SupervisionRoot), Deadline: evidence.OrNull(Seconds(shown.Deadline)),
	}
	if run.Parent != "" {
		lease.Parent, lease.SwarmTask = run.Parent, cmp.Or(run.SwarmTask, "-")
	}
	t.record(run, evidence.Lease, lease)
}

// RegisterChild makes run child under parent, whose limits then bind it. If the
// parent is missing, paused or over, the child is made killed. Repeating the
// call changes nothing. live reports whether the child itself is active.
// swarmTask is an optional label.
func (g *Gate) RegisterChild(ctx context.Context, parent, child, swarmTask string) (live bool, err error) {
	if err := cmp.Or(checkToken("run id", parent), checkToken("run id", child)); err != nil {
		return false, err
	}
	if swarmTask != "" && !ValidToken(swarmTask) {
		return false, notToken(CodeBadRequest, "swarm task id", swarmTask)
	}
	if parent == child {
		return false, errorf(CodeBadRequest, "run %s cannot be its own parent", child)
	}
	err = g.update(ctx, store.Routine, func(t *txn) error {
		run, err := t.lookup(child)
		if err == nil && run == nil {
			run, err = t.register(parent, child, swarmTask, g.ttl)
		}
		if err != nil {
			return err
		}
		if run.Parent != parent {
			return errorf(CodeBadRequest, "run %s exists already, and not under %s; choose another id", child, parent)
		}
		live = stateOf(run, t.now) == StateActive
		return nil
	})
	return live && err == nil, err
}

func (t *txn) register(parentID, id, swarmTask string, ttl time.Duration) (*store.Run, error) {
	ledger, err := t.Ledger()
	if err != nil {
		return nil, err
	}
	parent, err := t.lookup(parentID)
	if err != nil {
		return nil, err
	}
	run := &store.Run{ID: id, Parent: parentID, Root: id, Created: t.now.Wall, Activity: true}
	if parent != nil {
		run, err = t.newChild(id, parent, ttl)
		if err != nil {
			return nil, err
		}
	}
	run.SwarmTask = swarmTask
	if parent == nil || stateOf(parent, t.now) != StateActive || ledger.Halted != 0 {
		run.Killed, run.Ended, run.Reason = t.now.Wall, t.now.Wall, ReasonRefused
	}
	t.create(run, parent)
	return run, nil
}
