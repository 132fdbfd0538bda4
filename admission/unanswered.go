package admission

import (
	"context"
	"maps"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// The codes of tallies that count no denials: their calls are among the allows.
const (
	// CodeOutcomeUnknown counts what was given to [Supervision.Unanswered].
	CodeOutcomeUnknown Code = "outcome_unknown"
	// CodeWithheld counts the allows that were never passed on.
	CodeWithheld Code = "withheld"
)

// Unanswered records that calls of a run, counted by tool, were allowed and
// begun but never answered, so that they may or may not have taken effect. The
// run may have ended. No more calls are recorded than were allowed.
func (s Supervision) Unanswered(ctx context.Context, id string, calls map[string]int64) error {
	return s.gate.updateRun(ctx, store.Routine, id, func(t *txn, run *store.Run) error {
		open, err := t.openCalls(id)
		for _, tool := range slices.Sorted(maps.Keys(calls)) {
			if n := min(calls[tool], open[tool]); n > 0 {
				t.record(run, evidence.OutcomeUnknown, payload{Tool: tool, Calls: n})
				t.tally(id, tool, CodeOutcomeUnknown, n)
			}
		}
		return err
	})
}

// Withhold records that an allow, known by its [Decision.CallID], was never
// acted on. What it used up stays used. No more are recorded than were allowed.
func (s Supervision) Withhold(ctx context.Context, id, tool, callID string) error {
	if !ValidToken(callID) {
		return notToken(CodeBadRequest, "call id", callID)
	}
	return s.gate.updateRun(ctx, store.Urgent, id, func(t *txn, run *store.Run) error {
		open, err := t.openCalls(id)
		if open[tool] > 0 {
			t.write(run, evidence.Withheld, payload{Tool: tool}, store.Record{Note: callNote(callID, "allowed, but never passed on")})
			t.tally(id, tool, CodeWithheld, 1)
		}
		return err
	})
}

// openCalls counts, by tool, the run's allows of which nothing more is recorded.
func (v *view) openCalls(id string) (map[string]int64, error) {
	tallies, err := v.Tallies(id)
	open := map[string]int64{}
	for _, tally := range tallies {
		switch Code(tally.Code) {
		case "":
			open[tally.Tool] += tally.Count
		case CodeOutcomeUnknown, CodeWithheld:
			open[tally.Tool] -= tally.Count
		}
	}
	return open, err
}
