package supervise

import (
	"context"
	"errors"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/rungate"
)

// freezeLimit bounds a freeze, during which every writer of the store waits.
const freezeLimit = 3 * time.Second

// pause keeps what the operator wants of the tree apart from what is so.
type pause struct {
	wanted  bool
	frozen  bool               // perhaps only in part
	applied bool               // the tree is as wanted, or err says why not
	cancel  context.CancelFunc // set while the tree is being frozen or thawed
	err     error
	waiters []chan<- error
}

func (p *pause) want(paused bool) {
	if p.wanted != paused {
		p.wanted, p.applied = paused, false
	}
}

func (p *pause) interrupt() {
	if p.cancel != nil {
		p.cancel()
	}
}

// applyPause freezes or thaws the tree, one change at a time, and answers
// those who wait once it is as wanted.
func (s *supervision) applyPause() {
	p := &s.pause
	switch {
	case p.cancel != nil || s.phase == clearing:
		return
	case s.phase != running:
		p.frozen, p.err = false, nil
	case !p.applied && (p.wanted || p.frozen):
		s.changePause(p.wanted)
		return
	}
	for _, waiter := range p.waiters {
		waiter <- p.err
	}
	p.waiters = nil
}

func (s *supervision) changePause(freeze bool) {
	p, tree := &s.pause, s.current
	ctx, cancel := context.WithCancel(context.Background())
	p.cancel, p.applied, p.frozen = cancel, true, freeze
	if freeze {
		s.active.Store(nil) // health and idle checks rest
	}
	go func() {
		defer cancel()
		var err error
		if freeze {
			err = s.freeze(ctx, tree)
		} else {
			tree.Thaw()
		}
		s.post(event{kind: pauseChanged, err: err})
	}()
}

// freeze holds the store's write lock while it works, so that no process of the
// tree is frozen with that lock, which would block every run.
func (s *supervision) freeze(ctx context.Context, tree *attempt) (err error) {
	freeze := func() {
		ctx, cancel := context.WithTimeout(ctx, freezeLimit)
		defer cancel()
		err = tree.Freeze(ctx)
	}
	holdErr := s.gate.Hold(ctx, freeze)
	if holdErr != nil && !errors.Is(holdErr, rungate.ErrFrozenFromAbove) {
		freeze() // a store that is out of reach must not keep the tree running
	}
	return err
}
