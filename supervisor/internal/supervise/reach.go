package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// reach answers a question about a connection, or has the supervisor with the store do so.
func (s *supervision) reach(ctx context.Context, q protocol.Reach) (protocol.Reached, error) {
	switch {
	case s.gate.Store != nil:
		return s.decideReach(ctx, s.ID, q)
	case s.Enclosing == "":
		return protocol.Reached{}, errors.New("a sidecar does not tell a run's destinations, so a run that follows one cannot be confined")
	}
	r, err := protocol.CallParent(ctx, s.Enclosing, protocol.Request{Reach: &q})
	return r.Reached, err
}

// decideReach answers for the run asker, which may ask about itself and its descendants.
func (s *supervision) decideReach(ctx context.Context, asker string, q protocol.Reach) (a protocol.Reached, err error) {
	a.Run = q.Run
	if a.Run == "" {
		a.Run, _ = s.peers.traceProcess(q.Process)
	}
	if a.Run == "" {
		return a, errors.New("the process cannot be traced to its run")
	}
	gate := s.gate.Store
	if asker != s.ID && asker != a.Run {
		line, err := gate.Supervision().Lineage(ctx, a.Run)
		if !slices.Contains(line, asker) {
			return a, cmp.Or(err, fmt.Errorf("the caller is inside run %s, not %s", asker, a.Run))
		}
	}
	if q.Protocol == "" {
		a.Allowed, err = gate.Supervision().Lists(ctx, a.Run, q.Host)
		return a, err
	}

	if q.Protocol == "tcp" && s.metering.address.Load() == q.Host { // which decides each request itself
		a.Allowed = true
		return a, nil
	}

	// Every connection is judged afresh, but only a new host or a new answer is worth a record.
	call := policy.Call{Run: a.Run, Kind: policy.Connection, Tool: q.Protocol, Dest: &q.Host}
	if q.Granted {
		call.Kind, call.Dest = policy.ModelRequest, nil
	}
	told, err := gate.Explain(ctx, call)
	if err != nil {
		return a, err
	}
	a.Allowed, a.Why = told.Allowed, told.Detail
	a.Over = slices.Contains([]admission.Rule{admission.RuleKill, admission.RuleDeadline, admission.RuleLease}, told.Rule)
	if told.Rule == admission.RuleDest {
		a.Why = "it is not among the destinations of run " + told.Run + ", which --dest lists"
	}
	key := reachedHost{a.Run, q.Host, told.Code}
	if q.Granted || s.reached.has(key) {
		return a, nil
	}
	decision, err := gate.Supervision().Unless(s.work).Admit(ctx, call)
	if a.Allowed && !decision.Allowed {
		a.Allowed, a.Why = false, decision.Err().Error()
	} else if err == nil {
		s.reached.add(key)
	}
	return a, nil
}

// A reachedHost is an answer that the evidence holds.
type reachedHost struct {
	run, host string
	code      admission.Code
}

// A memo is a set that forgets all when it is full.
type memo[K comparable] struct {
	mu   sync.Mutex
	keys map[K]bool
}

func (m *memo[K]) has(key K) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.keys[key]
}

func (m *memo[K]) add(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.keys == nil || len(m.keys) >= 4096 {
		m.keys = map[K]bool{}
	}
	m.keys[key] = true
}
