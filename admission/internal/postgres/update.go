package postgres

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/quiet"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// One commit takes on no more changes than this, and begins none after this
// long, so that a kill of the run does not wait behind it.
const (
	maxBatch     = 64
	maxBatchTime = 250 * time.Millisecond
)

// job is one call of Update.
type job struct {
	ctx    context.Context
	change func(store.Tx) (*store.Changes, error)
	start  time.Time
	done   chan error
	err    error // the change's own
}

// Update implements store.Store. Every commit is synced, whatever it asks for:
// the clients of a server live on when it crashes, and act on what it told them.
//
// Changes about one run would take turns for its lock, each for two round trips.
// So they queue here instead, and those that have gathered share a commit.
func (s *Store) Update(ctx context.Context, p store.Priority, change func(store.Tx) (*store.Changes, error)) error {
	j := &job{ctx: ctx, change: change, start: time.Now(), done: make(chan error, 1)}
	run := store.Subject(ctx)
	if run == "" || p != store.Routine {
		s.commit(p, []*job{j})
		return <-j.done
	}
	s.mu.Lock()
	queue, served := s.queues[run]
	s.queues[run] = append(queue, j)
	s.mu.Unlock()
	if !served {
		go s.serve(run)
	}
	select {
	case err := <-j.done:
		return err
	case <-ctx.Done():
		s.dismiss(run, ctx.Err(), func(other *job) bool { return other == j })
		return <-j.done
	}
}

// serve commits the jobs that are queued for a run, until there are none.
func (s *Store) serve(run string) {
	var left []*job
	for {
		s.mu.Lock()
		queue := append(left, s.queues[run]...)
		n := min(len(queue), maxBatch)
		s.queues[run] = queue[n:]
		if n == 0 {
			delete(s.queues, run)
		}
		s.mu.Unlock()
		if n == 0 {
			return
		}
		var failed bool
		left, failed = s.commit(store.Routine, queue[:n:n])
		if failed {
			s.dismiss(run, errBusy, func(j *job) bool { return time.Since(j.start) > s.cfg.LockWait })
		}
	}
}

// dismiss fails the chosen jobs, of those that are still queued.
func (s *Store) dismiss(run string, err error, chosen func(*job) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue, served := s.queues[run]
	if !served {
		return
	}
	s.queues[run] = slices.DeleteFunc(queue, func(j *job) bool {
		if !chosen(j) {
			return false
		}
		j.done <- err
		return true
	})
}

// commit does the jobs in one transaction and answers them. It returns those that
// it had no time for.
func (s *Store) commit(p store.Priority, batch []*job) (left []*job, failed bool) {
	ctx := batch[0].ctx
	if len(batch) > 1 {
		ctx = context.WithoutCancel(ctx)
	}
	taken := len(batch)
	err := s.with(ctx, p, func(c *conn) (err error) {
		taken, err = s.transact(ctx, c, batch)
		return err
	})
	if err != nil {
		taken = len(batch)
	}
	for _, j := range batch[:taken] {
		j.done <- cmp.Or(err, j.err)
	}
	return batch[taken:], faultOf(err) != nil
}

// transact returns how many of the jobs it has done.
func (s *Store) transact(ctx context.Context, c *conn, batch []*job) (taken int, err error) {
	quiet.Enter()
	defer quiet.Leave()
	r, err := s.newReader(ctx, c, "READ COMMITTED", holdLimit)
	if err != nil {
		return 0, err
	}
	t := &tx{reader: *r, held: map[string]bool{}, runs: map[string]*store.Run{}, tallies: map[string][]store.Tally{}}
	defer c.rollback()
	var locked time.Time
	for _, j := range batch {
		if taken > 0 && time.Since(locked) > maxBatchTime {
			break
		}
		if err := t.run(j); err != nil {
			return 0, err
		}
		if taken == 0 {
			locked = time.Now()
		}
		taken++
	}
	return taken, t.commit()
}

// run does one job. Its error is that of the whole transaction.
func (t *tx) run(j *job) error {
	j.err = j.ctx.Err()
	if j.err != nil {
		return nil
	}
	changes, err := j.change(t)
	if faultOf(err) != nil {
		return err
	}
	j.err = cmp.Or(err, j.ctx.Err())
	if j.err != nil && t.begun {
		return j.err
	}
	if j.err == nil {
		t.write(changes)
	}
	return t.unsent.err
}
