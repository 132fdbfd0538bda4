package supervise

import (
	"context"
	"errors"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/authority"
)

// freezeLimit bounds a freeze, during which every writer of the store waits.
const freezeLimit = 3 * time.Second

// pause keeps what the operator wants of the tree apart from what is so.
type pause struct {
	wanted  bool
	frozen  bool               // perhaps only in part
	settled bool               // the tree is as wanted, or err says why not
	cancel  context.CancelFunc // set while the tree is being frozen or thawed
	err     error
	waiters []chan<- error
}

func (p *pause) want(paused bool) {
	if p.wanted != paused {
		p.wanted, p.settled = paused, false
	}
}

func (p *pause) interrupt() {
	if p.cancel != nil {
		p.cancel()
	}
}

// settlePause freezes or thaws the tree, one change at a time, and answers
// those who wait once it is as wanted.
func (s *supervision) settlePause() {
	p := &s.pause
	switch {
	case p.cancel != nil || s.phase == clearing:
		return
	case s.phase != running:
		p.frozen, p.err = false, nil
	case !p.settled && (p.wanted || p.frozen):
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
	p.cancel, p.settled, p.frozen = cancel, true, freeze
	if freeze {
		s.attempt.Store(nil) // health and idle checks rest
	}
	go func() {
		defer cancel()
		var err error
		if freeze {
			err = s.freeze(ctx, tree)
		} else {
			tree.Thaw()
		}
		s.post(func() {
			p.cancel, p.err = nil, err
			if !freeze && s.phase == running {
				s.attempt.Store(s.current)
			}
		})
	}()
}

// freeze holds the store's write lock meanwhile. A process of the tree that was
// frozen with that lock would wedge every run.
func (s *supervision) freeze(ctx context.Context, tree *attempt) (err error) {
	freeze := func() {
		ctx, cancel := context.WithTimeout(ctx, freezeLimit)
		defer cancel()
		err = tree.Freeze(ctx)
	}
	if err := s.gate.Hold(ctx, freeze); err != nil && !errors.Is(err, authority.ErrFrozenFromAbove) {
		freeze() // a store that is out of reach must not keep the tree running
	}
	return err
}
