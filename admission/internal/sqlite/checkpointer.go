package sqlite

import (
	"context"
	"sync"
	"time"

	lib "modernc.org/sqlite/lib"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/quiet"
)

// Lengths of the log, in frames.
const (
	// With this many not yet in the database, they are copied there.
	copyAfter = 1000
	// At this length writers are held up briefly, so that the log can start over: 4 MB.
	restartAfter = 2000
	// The last process to close the store leaves a shorter log as it is. The
	// next has to read it, which costs less than the syncs of a checkpoint.
	leaveUpTo = 256
)

// checkpointer checkpoints the log in the background, so that no request waits for it.
type checkpointer struct {
	// working is held during a checkpoint, as SQLite fails a second one at once.
	working sync.Mutex

	mu      sync.Mutex
	running bool
	closing bool
	scrub   bool // the log holds something that was deleted
	compact bool // the database may have many free pages
	next    time.Time
	done    sync.WaitGroup
}

func (p *checkpointer) afterCommit(s *Store, c *conn, r rank, erased bool) {
	frames, copied, _ := c.checkpoint(lib.SQLITE_CHECKPOINT_NOOP)
	due := frames-copied >= copyAfter
	if r == urgent {
		// The process that kills a run is about to exit. It leaves the chore to
		// those that admit, unless there seem to be none.
		due = frames-copied >= restartAfter
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scrub = p.scrub || erased
	if p.running || p.closing || !due && !p.scrub || !erased && time.Now().Before(p.next) {
		return
	}
	p.running = true
	p.done.Go(func() { p.work(s) })
}

// work runs until no new erasure waits. What fails is tried again after a later commit.
func (p *checkpointer) work(s *Store) {
	for again := true; again; {
		p.mu.Lock()
		scrub := p.scrub
		p.scrub = false
		p.mu.Unlock()

		err := s.with(false, func(_ *files, c *conn) error {
			p.working.Lock()
			defer p.working.Unlock()
			if scrub {
				return emptyLog(c)
			}
			return s.shortenLog(c)
		})

		p.mu.Lock()
		again = p.scrub && err == nil
		p.running = again
		p.next = time.Now().Add(10 * time.Millisecond)
		if scrub && err != nil {
			p.scrub = true
			p.next = time.Now().Add(time.Second)
		}
		p.mu.Unlock()
	}
}

func (p *checkpointer) finish(s *Store) {
	p.mu.Lock()
	p.closing = true
	p.mu.Unlock()
	p.done.Wait()
	if p.scrub {
		p.work(s)
	}
}

func copyLog(c *conn) (frames, copied int, err error) {
	quiet.Enter()
	defer quiet.Leave()
	return c.checkpoint(lib.SQLITE_CHECKPOINT_PASSIVE)
}

func (s *Store) shortenLog(c *conn) error {
	frames, copied, err := copyLog(c)
	if err != nil || frames < restartAfter || copied < frames {
		return err
	}
	// The log starts over only if it is copied to its very end, and under load
	// it has grown again by now. Catch up once more, and then a last time with
	// the write lock held.
	if _, _, err := copyLog(c); err != nil {
		return err
	}
	return s.with(false, func(f *files, holder *conn) error {
		if err := f.turns.begin(context.Background(), holder, overdue, time.Now(), yieldAtMost); err != nil {
			return err
		}
		defer quiet.Leave()
		defer holder.rollback()
		_, _, err := c.checkpoint(lib.SQLITE_CHECKPOINT_PASSIVE)
		return err
	})
}

// EmptyLog gives the log's room back to the disk, if the database can take what it holds.
// It reports whether it did.
func (s *Store) EmptyLog() bool {
	s.checkpointer.working.Lock()
	defer s.checkpointer.working.Unlock()
	return s.with(false, func(_ *files, c *conn) error { return emptyLog(c) }) == nil
}

// emptyLog leaves nothing in the log, whose old frames hold what was erased.
func emptyLog(c *conn) error {
	// Most of the work can be done before writers have to wait.
	if _, _, err := copyLog(c); err != nil {
		return err
	}
	quiet.Enter()
	defer quiet.Leave()
	c.waitForLocks(20 * time.Millisecond)
	defer c.waitForLocks(readWait)
	_, _, err := c.checkpoint(lib.SQLITE_CHECKPOINT_TRUNCATE)
	return err
}

// foldLogOnClose has SQLite move a long log into the database and remove it,
// should this be the last process with the store open.
func (f *files) foldLogOnClose() {
	if len(f.idle) == 0 || f.retired || f.check() != nil {
		return
	}
	last := f.idle[len(f.idle)-1]
	if frames, _, err := last.checkpoint(lib.SQLITE_CHECKPOINT_NOOP); err == nil && frames > leaveUpTo {
		last.checkpointOnClose(true)
	}
}
