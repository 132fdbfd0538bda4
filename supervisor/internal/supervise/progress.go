package supervise

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// progress holds the run's restarts and health on their way to the store, where
// operators on any host read them.
type progress struct {
	mu      sync.Mutex
	latest  outcome.Progress
	changed chan struct{}
	probing sync.Mutex // so that those who wait share one extra check
}

func (p *progress) update(change func(*outcome.Progress)) outcome.Progress {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.latest
	change(&p.latest)
	if p.latest != before {
		select {
		case p.changed <- struct{}{}:
		default:
		}
	}
	return p.latest
}

// tellProgress stores each change, and tries again if that fails.
func (s *supervision) tellProgress(context.Context) error {
	var retry <-chan time.Time
	for !s.Attach {
		select {
		case <-s.work.Done():
		case <-s.progress.changed:
		case <-retry:
		}
		if s.work.Err() != nil {
			break
		}
		var err error
		latest := s.progress.update(func(*outcome.Progress) {})
		if s.gate.Store != nil {
			err = recordProgress(s.work, s.gate.Store, s.ID, latest)
		} else {
			_, err = protocol.CallParent(s.work, s.Enclosing, protocol.Request{Run: s.ID, Progress: &latest})
		}
		retry = nil
		if err != nil {
			retry = time.After(protocol.SafetyNet)
		}
	}
	return nil
}

// recordProgress changes nothing else of the run's owner, whose identities a nested run must not choose.
func recordProgress(ctx context.Context, gate *admission.Gate, id string, p outcome.Progress) error {
	run, err := gate.Run(ctx, id)
	if err != nil {
		return err
	}
	owner, err := registry.Decode(run.Owner)
	if err != nil {
		return err
	}
	owner.Progress = p
	encoded, err := owner.Encode()
	if err != nil {
		return err
	}
	return gate.Supervision().Restate(ctx, id, encoded)
}

// noteExit counts an attempt that lasted so long, and is to be followed by another.
func (s *supervision) noteExit(lasted time.Duration) {
	status := *cmp.Or(s.report.CommandExitCode, new(outcome.ExitFailed))
	s.progress.update(func(p *outcome.Progress) {
		p.LastStatus, p.Restarted = status, time.Time{}
		p.Failures++
		if status == 0 || lasted > outcome.Settled {
			p.Failures = 0
		}
	})
}

func (s *supervision) noteHealth(tree *attempt, passed bool) {
	if passed {
		tree.healthy.Store(true)
	}
	s.progress.update(func(p *outcome.Progress) { p.Healthy = passed && s.active.Load() == tree })
}

// probeNow makes a check for somebody who waits for the first pass. Its failure does not count against the lease.
func (s *supervision) probeNow() {
	tree := s.active.Load()
	if tree != nil && s.Health.Command+s.Health.URL != "" && s.progress.probing.TryLock() {
		defer s.progress.probing.Unlock()
		s.noteHealth(tree, s.probe(s.work) == nil)
	}
}
