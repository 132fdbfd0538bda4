package supervise

import (
	"context"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/idle"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// watchIdle stops a tree that makes no progress.
func (s *supervision) watchIdle(context.Context) error {
	if s.IdleTimeout == 0 {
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
			s.post(event{kind: idleTooLong})
		}
	}
	return nil
}

// sample fails if there is nothing to judge, or no way to judge it, or the run
// is waiting for a person.
func (s *supervision) sample() (idle.Sample, bool) {
	tree := s.active.Load()
	if tree == nil {
		return idle.Sample{}, false
	}
	processes, err := tree.Processes()
	standing, gateErr := s.gate.Standing(s.work, s.ID)
	if err != nil || gateErr != nil || standing.Held || s.childIsPaused() {
		return idle.Sample{}, false
	}
	// The pings between a nested run's supervisor and its guard are not progress.
	pinging := map[int]bool{}
	for _, p := range processes {
		if p.Name == helperName {
			pinging[p.PID], pinging[p.Parent] = true, true
		}
	}
	sample := idle.Sample{Processes: make(map[procgroup.Identity]idle.Usage, len(processes)), Admissions: standing.Calls}
	sample.Admissions += s.modelProgress()
	for _, p := range processes {
		if !pinging[p.PID] {
			sample.Processes[p.Identity] = idle.UsageOf(p)
		}
	}
	return sample, true
}

// childIsPaused reports whether an operator has paused a run below this one.
// Only a supervisor that has the store can tell.
func (s *supervision) childIsPaused() bool {
	if s.gate.Store == nil {
		return false
	}
	runs, _ := s.gate.Store.Runs(s.work, admission.Filter{Live: true, Under: s.ID}) // the standing has just been read
	return slices.ContainsFunc(runs, func(run admission.Run) bool {
		if run.State != admission.StatePaused {
			return false
		}
		standing, _ := s.gate.Standing(s.work, run.ID) // which leaves out a reached cap
		return standing.Paused
	})
}
