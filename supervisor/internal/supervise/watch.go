package supervise

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/renewal"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// look reads the run's standing and hands it to the loop. If answer is set, it
// receives once the tree matches that standing.
func (s *supervision) look(ctx context.Context, answer chan<- error) error {
	s.looking.Lock()
	defer s.looking.Unlock()
	standing, err := s.gate.Standing(ctx, s.ID)
	if err == nil {
		s.post(event{kind: standingRead, standing: standing, answer: answer})
	}
	if standing.ToolsLimited && s.HooksSpared {
		s.hooked.limited.Do(func() { go s.watchLate() })
	}
	return err
}

// watch follows the run's standing, whoever changes it. It goes on through the
// grace, which a kill from another host may cut short.
func (s *supervision) watch(context.Context) error {
	changes, _ := s.gate.Watch(s.grace, s.ID) // without them the ticker still works
	ticker := time.NewTicker(protocol.SafetyNet)
	defer ticker.Stop()
	// On a fleet, nobody else may ever come to this host to record late outcomes.
	if s.gate.Store != nil && s.Shared {
		go recorder.ListTrees(s.work, s.gate.Store) //nolint:errcheck // the next run tries again
	}
	var outage time.Duration
	for {
		err := s.look(s.grace, nil)
		_ = s.judge.Reread(s.grace) // the next round tries again
		if err == nil {
			outage = 0
		} else if outage >= s.LeaseTTL {
			s.post(stopFor(outcome.LeaseExpired, "the gate is out of reach: "+err.Error()))
		}
		select {
		case <-s.grace.Done():
			return nil
		case <-changes:
		case <-ticker.C:
			outage += protocol.SafetyNet
		}
	}
}

// renew keeps the lease while the health check holds.
func (s *supervision) renew(context.Context) error {
	lease := renewal.Keeper{TTL: s.LeaseTTL}
	if s.Health.Command != "" || s.Health.URL != "" {
		lease.Check, lease.Interval = s.checkHealth, s.Health.Interval
	}
	switch {
	case s.gate.Store != nil && !s.Attach:
		lease.Renew, lease.Granted, lease.Clock = s.renewOnce, s.granted, leaseClock{s.Shared}
		if s.Shared { // outages happen, and only one that outlasts the lease should cost the run
			lease.Interval = min(cmp.Or(lease.Interval, s.LeaseTTL), s.LeaseTTL/6)
		}
	case lease.Check != nil: // the real lease is somebody else's to renew
		lease.Renew = func(context.Context) error { return nil }
		lease.Clock = &runningClock{step: lease.Interval}
	default:
		return nil
	}

	err := lease.Run(s.work)
	if errors.Is(err, renewal.ErrRefused) {
		_ = s.look(s.work, nil) // the standing has the true reason, if it can be read
	}
	s.post(event{kind: stopOrdered, end: s.explain(protocol.Ending{Reason: outcome.LeaseExpired, Detail: err.Error()})})
	return nil
}

func (s *supervision) renewOnce(ctx context.Context) error {
	err := s.gate.Store.Supervision().Keep(ctx, s.ID)
	if errors.Is(err, admission.ErrOver) {
		return errors.Join(renewal.ErrRefused, err)
	}
	return err
}

// explain says that a lease was lost to ill health, if it was. The gate may
// notice the loss first, and does not know why.
func (s *supervision) explain(end protocol.Ending) protocol.Ending {
	sick := s.sick.Load()
	if sick != nil && end.Reason == outcome.LeaseExpired {
		end.Reason, end.Detail = outcome.Unhealthy, "the health check failed: "+(*sick).Error()
	}
	return end
}
