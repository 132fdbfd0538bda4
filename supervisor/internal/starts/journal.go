package starts

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

const (
	// journalDelay is how long a start waits for others to share its commit.
	journalDelay = 100 * time.Millisecond
	// journalSize is how many starts may wait. Then the next one waits for the store.
	journalSize = 1024
	// journalWords bounds the bytes of words that are kept of each, above what the record takes.
	journalWords = 64 << 10
)

// A journal records the starts that needed no decision.
type journal struct {
	gate *admission.Gate

	mu      sync.Mutex
	waiting []admission.Start

	writing sync.Mutex // keeps the commits in order, and guards err
	err     error
}

func (j *journal) add(run string, s Start) {
	if s.Errno != 0 || s.Unread != "" || s.Ahead {
		return
	}
	call := s.Cut(journalWords).call(0)
	call.Run = run
	j.mu.Lock()
	j.waiting = append(j.waiting, admission.Start{Call: call, At: time.Now()})
	count := len(j.waiting)
	j.mu.Unlock()
	if count == 1 {
		time.AfterFunc(journalDelay, func() { _ = j.flush() }) // a later flush returns the error
	} else if count >= journalSize {
		_ = j.flush()
	}
}

// flush returns the first error of any flush.
func (j *journal) flush() error {
	j.writing.Lock()
	defer j.writing.Unlock()
	j.mu.Lock()
	calls := j.waiting
	j.waiting = nil
	j.mu.Unlock()
	if len(calls) > 0 {
		j.err = cmp.Or(j.err, j.gate.Supervision().Started(context.Background(), calls...))
	}
	return j.err
}
