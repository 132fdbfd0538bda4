package admission

import (
	"context"
	"maps"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// The codes of tallies that count no denials: their calls are among the allows.
const (
	// CodeOutcomeUnknown counts what was given to [Gate.Unanswered].
	CodeOutcomeUnknown Code = "outcome_unknown"
	// CodeWithheld counts the allows that were never passed on.
	CodeWithheld Code = "withheld"
)

// Unanswered records that calls of a run, counted by tool, were allowed and
// begun but never answered, so that they may or may not have taken effect. The
// run may have ended. No more calls are recorded than were allowed.
func (g *Gate) Unanswered(ctx context.Context, id string, calls map[string]int64) error {
	return g.update(ctx, store.Routine, func(t *txn) error {
		run, err := t.existing(id)
		if err != nil {
			return err
		}
		tallies, err := t.Tallies(id)
		open := map[string]int64{}
		for _, tally := range tallies {
			switch Code(tally.Code) {
			case "":
				open[tally.Tool] += tally.Count
			case CodeOutcomeUnknown, CodeWithheld:
				open[tally.Tool] -= tally.Count
			}
		}
		for _, tool := range slices.Sorted(maps.Keys(calls)) {
			if n := min(calls[tool], open[tool]); n > 0 {
				t.record(run, string(CodeOutcomeUnknown), fields{"tool": tool, "calls": n})
				t.tally(id, tool, CodeOutcomeUnknown, n)
			}
		}
		return err
	})
}
