package postgres

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

const (
	// spareFor is how long a connection beyond the first stays open unused.
	spareFor = 2 * time.Second
	// probeEvery is the least pause between attempts to reach a silent server.
	probeEvery = 200 * time.Millisecond
)

var (
	errClosed = errors.New("the gate is closed")
	errBusy   = &fault{text: "every connection of this process stayed busy; the server is overloaded, or a run is locked"}
)

// with lends use a connection. It calls use again only if the first call is
// known to have changed nothing, and failed for a reason that passes.
func (s *Store) with(ctx context.Context, p store.Priority, use func(*conn) error) error {
	giveUp := time.Now().Add(s.cfg.LockWait)
	for {
		again, err := s.attempt(ctx, p, use)
		f := faultOf(err)
		switch {
		case f == nil:
			return err
		case !again || time.Now().After(giveUp):
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
}

func (s *Store) attempt(ctx context.Context, p store.Priority, use func(*conn) error) (again bool, err error) {
	if p == store.Routine {
		if err := s.join(ctx, s.routine); err != nil {
			return false, err
		}
		defer func() { <-s.routine }()
	}
	if err := s.join(ctx, s.turns); err != nil {
		return false, err
	}
	crowded := false
	defer func() {
		if !crowded {
			<-s.turns
		}
	}()
	c, err := s.borrow()
	if err != nil {
		return false, err
	}
	defer s.background.Done()
	if c == nil {
		var extra bool
		c, extra, err = s.connect(ctx)
		if err != nil {
			switch f := faultOf(err); {
			case ctx.Err() != nil:
				return false, ctx.Err()
			case s.noteSilence(f) || !f.full:
				return false, err
			case extra:
				crowded = true
				s.shrink()
				return true, err
			}
			return s.cfg.UseReserve && s.nap(knockEvery+rand.N(knockEvery)), err
		}
	}
	defer s.giveBack(c)
	err = use(c)
	f := faultOf(err)
	if f == nil {
		s.served.Add(1)
	}
	if f == nil || s.noteSilence(f) || f.doubt || f.final {
		return false, err
	}
	// A connection that lay idle may have been closed by a restart of the server.
	return f.conflict() || c.pg.IsClosed() && !c.rested.IsZero(), err
}

// join waits for room in a queue, for as long as the queue moves: a distant
// server is slow, but it is not away.
func (s *Store) join(ctx context.Context, queue chan<- struct{}) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for start := time.Now(); time.Since(start) < bulkLimit; {
		served := s.served.Load()
		select {
		case queue <- struct{}{}:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(s.cfg.LockWait):
		}
		if s.served.Load() == served {
			break
		}
	}
	return errBusy
}

// borrow returns an idle connection, or nil if the caller is to open one.
func (s *Store) borrow() (c *conn, err error) {
	s.mu.Lock()
	switch n := len(s.idle); {
	case s.life.Err() != nil:
		err = errClosed
	case s.down != nil:
		err = s.down
	case n > 0:
		c, s.idle = s.idle[n-1], s.idle[:n-1]
		fallthrough
	default:
		s.background.Add(1)
	}
	s.mu.Unlock()
	if c != nil && !c.wake() {
		c.close()
		return nil, nil
	}
	return c, err
}

func (s *Store) giveBack(c *conn) {
	c.rollback()
	if c.pg.IsClosed() {
		c.close()
		return
	}
	c.rested = time.Now()
	if len(c.channels) > 0 {
		c.park()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, c)
	if len(s.idle) > 1 {
		s.startTending()
	}
}

func (s *Store) dropIdle() {
	s.mu.Lock()
	idle := s.idle
	s.idle = nil
	s.mu.Unlock()
	closeAll(idle)
}

func closeAll(conns []*conn) {
	for _, c := range conns {
		c.wake()
		c.close()
	}
}

// noteSilence makes calls fail at once from the time that one has waited in
// vain, until a probe gets through. It reports whether f was such a wait.
func (s *Store) noteSilence(f *fault) bool {
	if !f.silent {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down == nil && s.life.Err() == nil {
		s.down = &fault{text: f.text}
		s.background.Go(s.probe)
	}
	return true
}

func (s *Store) probe() {
	s.dropIdle()
	for {
		c, _, err := s.connect(s.life)
		if err == nil {
			s.giveBack(c)
		}
		if f := faultOf(err); f == nil || !f.silent {
			break
		}
		// A fleet that was cut off together should not come back in step.
		if !s.nap(probeEvery + rand.N(probeEvery)) {
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = nil
}

// nap sleeps, and reports whether the store is still open.
func (s *Store) nap(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.life.Done():
		return false
	}
}

// startTending runs tend, unless it is running. The caller holds s.mu.
func (s *Store) startTending() {
	if !s.tending && s.life.Err() == nil {
		s.tending = true
		s.background.Go(s.tend)
	}
}

// tend serves the watchers and closes spare connections, while there are any.
func (s *Store) tend() {
	for more := true; more && s.nap(pollEvery); {
		s.catchUp(s.life)
		var spare []*conn
		s.mu.Lock()
		for i := len(s.idle) - 2; i >= 0; i-- {
			if c := s.idle[i]; time.Since(c.rested) > spareFor {
				spare, s.idle = append(spare, c), slices.Delete(s.idle, i, i+1)
			}
		}
		more = len(s.idle) > 1 || len(s.topics) > 0
		s.tending = more
		s.mu.Unlock()
		closeAll(spare)
	}
}
