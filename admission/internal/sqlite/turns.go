package sqlite

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sys/unix"
	lib "modernc.org/sqlite/lib"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/quiet"
)

// turns decides which process tries next for SQLite's write lock. Left to
// itself that lock goes to whoever asks most often, and a kill can wait for
// seconds behind admissions.
//
// A waiter announces itself in a small file, and lower ranks hold back while it
// does. An announcement lapses in milliseconds unless it is repeated, so
// a waiter that dies or is frozen blocks nobody. Nothing here is needed for
// correctness, and so errors are ignored.
type turns struct{ file *os.File }

type rank int

const (
	routine rank = iota
	overdue      // routine, but passed over for a while
	urgent
)

const (
	announceFor  = 20 * time.Millisecond
	overdueAfter = 10 * time.Millisecond
	// yieldAtMost keeps a stream of urgent changes from starving admissions.
	yieldAtMost = 100 * time.Millisecond
)

// announce tells lower ranks to hold back until the given time.
func (t turns) announce(r rank, until int64) {
	var slot [8]byte
	binary.LittleEndian.PutUint64(slot[:], uint64(until))
	_, _ = t.file.WriteAt(slot[:], int64(r-overdue)*8)
}

// waiters holds, for each rank above routine, when its latest announcement lapses.
type waiters [16]byte

func (t turns) waiters() (w waiters) {
	_, _ = unix.Pread(int(t.file.Fd()), w[:], 0) // ReadAt would read a short file twice
	return w
}

// left returns how much longer the announcement of rank r lasts.
func (w waiters) left(r rank, now time.Time) time.Duration {
	left := time.Duration(int64(binary.LittleEndian.Uint64(w[(r-overdue)*8:])) - now.UnixNano())
	if left > 2*announceFor { // the clock has been set back
		return 0
	}
	return left
}

func (w waiters) outrank(r rank, now time.Time) bool {
	return r < urgent && w.left(urgent, now) > 0 || r < overdue && w.left(overdue, now) > 0
}

// begin starts a write transaction, and calls quiet.Enter if it succeeds.
func (t turns) begin(ctx context.Context, c *conn, r rank, start time.Time, limit time.Duration) error {
	c.waitForLocks(0)
	defer c.waitForLocks(readWait)
	announced := false
	defer func() {
		if announced {
			t.announce(r, 0)
		}
	}()
	for first := time.Now(); ; {
		now := time.Now()
		waited := now.Sub(first)
		if r == urgent || waited > yieldAtMost || !t.waiters().outrank(r, now) {
			quiet.Enter()
			err := c.exec("BEGIN IMMEDIATE")
			if err == nil {
				return nil
			}
			quiet.Leave()
			if e, ok := errors.AsType[*sqlError](err); !ok || e.code != lib.SQLITE_BUSY {
				return err
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if now.Sub(start) > limit {
			return errLocked(limit)
		}
		if r == routine && waited > overdueAfter {
			r = overdue
		}
		// One announcement serves all waiters of a rank, whose writes would queue in the kernel.
		pause := pauseAfter(waited)
		if r != routine && t.waiters().left(r, now) < max(announceFor/2, pause+announceFor/8) {
			t.announce(r, now.Add(announceFor).UnixNano())
			announced = true
		}
		nap(pause)
	}
}

// pauseAfter returns how long to wait before the next try, which is less than
// an announcement lasts. A long wait means a crowd, whose tries would take the
// processors from the holder of the lock.
func pauseAfter(waited time.Duration) time.Duration {
	pause := min(50*time.Microsecond+waited/4, max(2*time.Millisecond, waited/8), announceFor/2)
	return pause/2 + rand.N(pause)
}

func errLocked(limit time.Duration) error {
	return fmt.Errorf("the store stayed locked for %v; look for a stopped or stuck process that has it open", limit)
}
