package supervise

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/renewal"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/idle"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// watcher is the state that the goroutines which watch the run share.
type watcher struct {
	// looking keeps standings in order on their way to the loop.
	looking sync.Mutex
	// sick is why the latest health check has not passed, or nil.
	sick atomic.Pointer[error]
}

// explain says that a lease was lost to ill health, if it was. The gate may
// notice the loss first, and does not know why.
func (w *watcher) explain(end protocol.Ending) protocol.Ending {
	if sick := w.sick.Load(); sick != nil && end.Reason == outcome.LeaseExpired {
		return protocol.Ending{Reason: outcome.Unhealthy, Detail: "the health check failed: " + (*sick).Error()}
	}
	return end
}

// look reads the run's standing and has the loop act on it, and then call then.
func (s *supervision) look(ctx context.Context, then func()) error {
	s.watcher.looking.Lock()
	defer s.watcher.looking.Unlock()
	standing, err := s.gate.Standing(ctx, s.ID)
	if err == nil {
		s.post(func() {
			s.apply(standing)
			then()
		})
	}
	return err
}

// watch follows the run's standing, whoever changes it. It goes on through the
// grace, which a kill from another host may cut short.
func (s *supervision) watch(context.Context) error {
	notices, _ := s.gate.Watch(s.grace, s.ID) // without them the safety net still works
	net := time.NewTicker(protocol.SafetyNet)
	defer net.Stop()
	// On a fleet, nobody else may ever come to this host to do this.
	if gate, ok := s.gate.(*admission.Gate); ok && s.Shared {
		go recorder.ListTrees(s.work, gate) //nolint:errcheck // the next run tries again
	}
	var blind time.Duration
	for {
		err := s.look(s.grace, func() {})
		if err == nil {
			blind = 0
		} else if blind >= s.LeaseTTL {
			s.post(func() {
				s.end(protocol.Ending{Reason: outcome.LeaseExpired, Detail: "the gate is out of reach: " + err.Error()})
			})
		}
		select {
		case <-s.grace.Done():
			return nil
		case <-notices:
		case <-net.C:
			blind += protocol.SafetyNet
		}
	}
}

// renew keeps the lease while the health check holds.
func (s *supervision) renew(context.Context) error {
	keeper := renewal.Keeper{TTL: s.LeaseTTL}
	if s.Health.Command != "" || s.Health.URL != "" {
		keeper.Check, keeper.Interval = s.checkHealth, s.Health.Interval
	}
	if gate, ok := s.gate.(*admission.Gate); ok && !s.Attach {
		keeper.Granted, keeper.Clock = s.granted, leaseClock{s.Shared}
		if s.Shared { // outages happen, and only one that outlasts the lease should cost the run
			keeper.Interval = min(cmp.Or(keeper.Interval, s.LeaseTTL), s.LeaseTTL/6)
		}
		keeper.Renew = func(ctx context.Context) error {
			err := gate.Keep(ctx, s.ID)
			if errors.Is(err, admission.ErrOver) {
				return errors.Join(renewal.ErrRefused, err)
			}
			return err
		}
	} else if keeper.Check != nil { // the real lease is somebody else's to renew
		keeper.Renew = func(context.Context) error { return nil }
		keeper.Clock = &runningClock{step: keeper.Interval}
	} else {
		return nil
	}

	err := keeper.Run(s.work)
	if errors.Is(err, renewal.ErrRefused) {
		_ = s.look(s.work, func() {}) // which knows the reason better, if it works
	}
	s.post(func() { s.end(s.watcher.explain(protocol.Ending{Reason: outcome.LeaseExpired, Detail: err.Error()})) })
	return nil
}

// watchIdle stops a tree that makes no progress.
func (s *supervision) watchIdle(context.Context) error {
	if s.IdleTimeout <= 0 {
		return nil
	}
	// Only samples count as time, so being frozen or asleep adds none.
	interval := min(max(s.IdleTimeout/4, 100*time.Millisecond), 5*time.Second)
	var meter idle.Meter
	for protocol.Sleep(s.work, interval) {
		sample, ok := s.sample()
		if !ok {
			meter = idle.Meter{}
		} else if meter.Observe(sample, interval) >= s.IdleTimeout {
			s.post(func() {
				if s.attempt.Load() != nil {
					s.end(protocol.Ending{Reason: outcome.Idle, Detail: "no progress for " + s.IdleTimeout.String()})
				}
			})
		}
	}
	return nil
}

// sample fails if there is nothing to judge, or no way to judge it.
func (s *supervision) sample() (idle.Sample, bool) {
	tree := s.attempt.Load()
	if tree == nil {
		return idle.Sample{}, false
	}
	processes, err := tree.Processes()
	standing, gateErr := s.gate.Standing(s.work, s.ID)
	sample := idle.Sample{Processes: make(map[procgroup.Identity]idle.Usage, len(processes)), Admissions: standing.Calls}
	for _, p := range processes {
		// The pings of a nested run's deadbolt processes are not progress.
		if !s.peers.isNested(p.Identity) {
			sample.Processes[p.Identity] = idle.Usage{CPU: p.CPU(), IO: p.IO()}
		}
	}
	return sample, err == nil && gateErr == nil
}
