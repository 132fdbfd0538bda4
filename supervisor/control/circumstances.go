package control

import (
	"cmp"
	"context"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// Circumstances are what a run's state leaves unsaid.
type Circumstances struct {
	// Paused is true if an operator paused this run, which freezes it. A reached cap does not.
	Paused bool     `json:"paused,omitzero"`
	Clips  []string `json:"clips,omitempty"`
	// Limit is the one that the run has reached, or else that of HeldBy.
	Limit Limit `json:"at_limit,omitzero"`
	// HeldBy is the ancestor whose Limit, or else whose pause, denies a live run's calls.
	HeldBy *Ancestor `json:"held_by,omitzero"`
	// EndedBy is the ancestor whose end was this run's too.
	EndedBy *Ancestor `json:"ended_by,omitzero"`
	// Lapses is true for a run without a supervisor whose only way to finish is to fall silent.
	Lapses bool `json:"-"`

	Limits outcome.Limits `json:"limits,omitzero"`
	outcome.Progress
}

// Limit names a limit at which the gate denies a run's calls, and lets it run on.
type Limit string

// The limits.
const (
	SpendCap Limit = "spend_cap"
	MaxCalls Limit = "max_calls"
)

// An Ancestor is a run above another.
type Ancestor struct {
	ID     string `json:"agent_id"`
	Name   string `json:"name"`
	Reason string `json:"reason,omitzero"` // once it is over
}

// Label returns its name, or else its id.
func (a Ancestor) Label() string { return cmp.Or(a.Name, a.ID) }

func circumstancesOf(run admission.Run, owner registry.Entry) Circumstances {
	c := Circumstances{Paused: run.Paused && run.Live(), Clips: run.Clips, Lapses: run.Owner == nil && run.SupervisionRoot == ""}
	if owner.Run == run.ID {
		c.Limits, c.Progress = owner.Limits, owner.Progress
		c.Healthy = c.Healthy && run.Live()
	}
	switch p := run.Policy; {
	case p.SpendCap != nil && run.Spend >= *p.SpendCap:
		c.Limit = SpendCap
	case p.MaxCalls != nil && run.Calls >= *p.MaxCalls:
		c.Limit = MaxCalls
	}
	return c
}

// relate finds the ancestors that hold runs back or have ended them.
func relate(ctx context.Context, gate *admission.Gate, statuses []Status) {
	known := map[string]*Status{}
	for _, s := range statuses {
		if s.Parent != "" {
			known[s.Parent] = nil
		}
	}
	for _, s := range statuses { // copies, which stay as the runs themselves are
		if _, wanted := known[s.ID]; wanted {
			known[s.ID] = new(s)
		}
	}
	find := func(id string) *Status {
		if known[id] == nil && id != "" {
			run, err := gate.Run(ctx, id)
			if err == nil { // otherwise the child is described by itself
				known[id] = new(describe(run, nil, nil))
			}
		}
		return known[id]
	}
	for i := range statuses {
		s := &statuses[i]
		// A run that was refused may name a parent that came later, even its own child.
		for above, depth := find(s.Parent), 0; above != nil && depth < admission.MaxDepth; above, depth = find(above.Parent), depth+1 {
			named := &Ancestor{above.ID, above.Name, above.Reason}
			switch {
			case s.endedWith(above):
				s.EndedBy = named
			case !s.EndedAt.IsZero() || s.Paused:
			case above.Paused:
				s.HeldBy, s.Limit = named, ""
			case above.Limit != "" && s.Limit == "" && s.HeldBy == nil:
				s.HeldBy, s.Limit = named, above.Limit
			}
		}
		if s.EndedBy != nil && (s.Reason == string(outcome.Signalled) || s.Reason == string(outcome.Completed)) {
			s.Reason = admission.ReasonParentEnded // its own supervisor saw only the ancestor's SIGTERM
		}
	}
}

// endedWith reports whether s was still live when the stop of its ancestor began.
func (s *Status) endedWith(above *Status) bool {
	switch {
	case s.EndedAt.IsZero() || above.EndedAt.IsZero() || s.Reason == admission.ReasonRefused:
		return false
	case !s.EndedAt.Before(above.EndedAt):
		return true
	case s.Reason == string(outcome.DeadlinePassed): // each has its own alarm for it
		return above.Reason == s.Reason && s.Deadline.Equal(above.Deadline)
	case s.Report == nil || above.Report == nil || s.Host != above.Host || above.Report.StoppingAt.IsZero():
		return false
	}
	return s.Report.StoppingAt.After(above.Report.StoppingAt)
}
