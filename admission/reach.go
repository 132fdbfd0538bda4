package admission

import (
	"context"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Lists reports whether the destinations of a run and of all its ancestors let it
// reach dest, whatever state they are in. With [policy.UnknownDest] that is any host.
func (s Supervision) Lists(ctx context.Context, id, dest string) (listed bool, err error) {
	err = s.gate.view(ctx, func(v *view) error {
		line, err := v.ancestry(v.existing(id))
		listed = true
		for _, run := range line {
			listed = listed && (run.Policy.Dest == nil || policy.MatchesDest(run.Policy.Dest, dest))
		}
		return err
	})
	return listed && err == nil, err
}
