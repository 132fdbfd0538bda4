package digest

import (
	"context"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A Binding is all that limits one run.
type Binding struct {
	Began    time.Time `json:"-"`
	Deadline time.Time `json:"deadline,omitzero"`
	// Tree has the limits on its processes. They are the run's own, but that a confined ancestor confines it too.
	Tree outcome.Limits `json:"limits,omitzero"`
	// Policies has the run's own, and then those of its ancestors, which bind it too. So do their Clips.
	Policies []RunPolicy `json:"policies"`
	Clips    []string    `json:"clips,omitempty"`
}

// A RunPolicy is a policy and the run that has it.
type RunPolicy struct {
	Run    string           `json:"agent_id"`
	Name   string           `json:"name,omitzero"`
	Policy admission.Policy `json:"policy"`
}

// BindingOf reads the limits of a run and of its ancestors.
func BindingOf(ctx context.Context, gate *admission.Gate, run admission.Run) (b Binding, err error) {
	for b.Began = run.CreatedAt; err == nil; run, err = gate.Run(ctx, run.Parent) {
		owner, _ := registry.Decode(run.Owner) // not every run has a supervisor
		if b.Policies == nil {
			b.Tree = owner.Limits
		}
		b.Tree.Confined = b.Tree.Confined || owner.Limits.Confined
		if b.Deadline.IsZero() || !run.Deadline.IsZero() && run.Deadline.Before(b.Deadline) {
			b.Deadline = run.Deadline
		}
		b.Policies, b.Clips = append(b.Policies, RunPolicy{run.ID, run.Name, run.Policy}), append(b.Clips, run.Clips...)
		if run.Root == run.ID || run.Root == "" {
			break
		}
	}
	return b, err
}
