package sqlite

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/quiet"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// maxBatch bounds how long one commit keeps a kill waiting.
const maxBatch = 64

// crowdLasts is how many lone commits it takes to show that a crowd has gone.
// Callers that are ready to run do not queue unless the leader lets them.
const crowdLasts = 16

// lane is this process's queue for the writers of one priority. There is no
// goroutine behind it: whichever caller gets the lead commits for those that
// wait, so a lone caller pays for no hand-over.
type lane struct {
	lead    chan struct{} // holds a token while somebody leads
	crowded int           // for how many more commits the leader expects company; guarded by lead

	mu      sync.Mutex
	waiting []*job
}

type job struct {
	ctx    context.Context
	change func(store.Tx) (*store.Changes, error)
	start  time.Time
	done   chan error

	err  error // the change's own
	sync bool
}

// Update implements store.Store.
func (s *Store) Update(ctx context.Context, p store.Priority, change func(store.Tx) (*store.Changes, error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	l, j := &s.lanes[p], &job{ctx: ctx, change: change, start: time.Now(), done: make(chan error, 1)}
	select {
	case l.lead <- struct{}{}:
		s.commit(l, p, j)
		return s.explain(<-j.done)
	default:
	}

	l.mu.Lock()
	l.waiting = append(l.waiting, j)
	l.mu.Unlock()
	timeout := time.NewTimer(s.cfg.LockWait)
	defer timeout.Stop()
	select {
	case err := <-j.done:
		return s.explain(err)
	case l.lead <- struct{}{}:
		if l.withdraw(j) {
			s.commit(l, p, j)
		} else {
			<-l.lead
		}
	case <-ctx.Done():
		if l.withdraw(j) {
			return ctx.Err()
		}
	case <-timeout.C:
		if l.withdraw(j) {
			return errLocked(s.cfg.LockWait)
		}
	}
	return s.explain(<-j.done)
}

// withdraw takes j out of the queue, unless a leader has taken it already.
func (l *lane) withdraw(j *job) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.waiting, j)
	if i >= 0 {
		l.waiting = slices.Delete(l.waiting, i, i+1)
	}
	return i >= 0
}

// fill moves waiting jobs to batch.
func (l *lane) fill(batch []*job) []*job {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := min(len(l.waiting), maxBatch-len(batch))
	batch = append(batch, l.waiting[:n]...)
	l.waiting = slices.Delete(l.waiting, 0, n)
	return batch
}

// commit runs the leader's job and those that wait, answers them, and gives up
// the lead.
func (s *Store) commit(l *lane, p store.Priority, leader *job) {
	batch := []*job{leader}
	resign := sync.OnceFunc(func() { <-l.lead })
	err := errors.New("another change in the same commit panicked")
	defer func() {
		resign()
		for _, j := range batch {
			j.done <- err
		}
	}()
	if l.crowded > 0 {
		runtime.Gosched() // callers that are about to queue can share this commit
	}
	err = s.with(true, func(f *files, c *conn) error {
		if err := f.checkLog(c); err != nil {
			return err
		}
		r := routine
		if p == store.Urgent {
			r = urgent
		}
		erased, err := s.transact(f, c, l, &batch, r, f.ballast.restore)
		if r == urgent && store.IsFull(err) {
			s.EmptyLog()
			erased, err = s.transact(f, c, l, &batch, r, f.ballast.release)
		}
		if err != nil {
			return err
		}
		l.crowded = max(l.crowded-1, 0)
		if len(batch) > 1 {
			l.crowded = crowdLasts
		}
		s.checkpointer.afterCommit(s, c, r, erased)
		resign()
		batch = slices.DeleteFunc(batch, func(j *job) bool {
			if !j.sync {
				j.done <- j.err
			}
			return !j.sync
		})
		if len(batch) == 0 {
			return nil
		}
		// No lock is held by now, so others commit while the disk works.
		if err := f.sync(); err != nil {
			return fmt.Errorf("the change is in force, but may not outlast a power cut: %w", err)
		}
		return nil
	})
}

// transact commits the batch, which at routine rank grows by the jobs that queue
// up meanwhile. Once it has the write lock, it calls setBallast.
func (s *Store) transact(f *files, c *conn, l *lane, batch *[]*job, r rank, setBallast func() error) (erased bool, err error) {
	leader := (*batch)[0]
	if err := f.turns.begin(leader.ctx, c, r, leader.start, s.cfg.LockWait); err != nil {
		return false, err
	}
	defer quiet.Leave()
	committed := false
	defer func() {
		if !committed {
			c.rollback()
			c.cache = cache{}
		}
	}()
	if err := setBallast(); err != nil && r == routine {
		return false, err
	}
	w, err := newWriter(c, s.cfg.Path)
	if err != nil {
		return false, err
	}
	for i := 0; i < len(*batch); i++ {
		if err := w.run((*batch)[i], s.cfg.Now()); err != nil {
			return false, err
		}
		if r == routine && i == len(*batch)-1 {
			*batch = l.fill(*batch)
		}
	}
	if err := w.flush(); err != nil {
		return false, err
	}
	err = c.exec("COMMIT")
	committed = err == nil
	return w.erased, err
}
