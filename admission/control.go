package admission

import (
	"cmp"
	"context"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Pause denies the calls of a run and its descendants until Resume. Its lease
// and its deadline go on running. Like the other changes to a run, it returns
// ErrNotFound or ErrKilled.
func (g *Gate) Pause(ctx context.Context, id string) error {
	return g.alter(ctx, id, func(t *txn, run *store.Run) error {
		run.Paused = true
		t.save(run)
		t.record(run, evidence.Pause, payload{State: string(StatePaused)})
		return nil
	})
}

// Resume lifts a run's own pause and clips. It returns ErrBadRequest if the
// lease or the deadline has run out.
func (g *Gate) Resume(ctx context.Context, id string) error {
	_, err := g.Operator().Resume(ctx, id, false)
	return err
}

// Lifted is what a resume changed, and what still holds the run back.
type Lifted struct {
	Pause bool
	Clips []string // the tools that are given back
	Kept  []string // and those that stay clipped
	// Still says why calls go on being denied, if a cap or an ancestor's pause does that.
	Still string
}

// Resume is [Gate.Resume] for a caller who wants to know what it did, or to keep the clips.
func (o Operator) Resume(ctx context.Context, id string, keepClips bool) (lifted Lifted, err error) {
	err = o.gate.alter(ctx, id, func(t *txn, run *store.Run) error {
		code := over(run, t.now)
		if code != "" {
			return errOver(CodeBadRequest, id, code)
		}
		lifted = Lifted{Pause: run.Paused || run.Capped && !capReached(run), Kept: publicRun(run, t.now).Clips}
		run.Paused, run.Capped = false, false
		if !keepClips {
			lifted.Clips, lifted.Kept, run.Clips = lifted.Kept, nil, nil
		}
		if run.Activity {
			t.touch(run)
		}
		t.save(run)
		note := ""
		if len(lifted.Kept) > 0 {
			note = "its clips stay"
		}
		t.write(run, evidence.Resume, payload{State: string(StateActive)}, store.Record{Note: note})
		line, _ := t.lineage(run) // a broken one shows at the next call
		for _, r := range line {
			lifted.Still = cmp.Or(lifted.Still, verdict{}.checkRunning(r).detail)
		}
		return nil
	})
	return lifted, err
}

// Clip withdraws a tool, or a pattern of tools, from a run and its descendants
// until Resume.
func (g *Gate) Clip(ctx context.Context, id, tool string) error {
	if err := checkPattern(tool); err != nil {
		return err
	}
	return g.alter(ctx, id, func(t *txn, run *store.Run) error {
		cid := t.record(run, evidence.Clip, payload{Tool: tool})
		if !slices.ContainsFunc(run.Clips, func(c store.Clip) bool { return c.Tool == tool }) {
			run.Clips = append(slices.Clip(run.Clips), store.Clip{Tool: tool, CID: cid})
			t.save(run)
		}
		return checkSpelling(tool, run)
	})
}

// Approve lets the run make one call of an irreversible tool, with any
// arguments. Approvals of one tool do not add up. It returns ErrBadRequest if
// the tool is allowed only as an exact action.
func (o Operator) Approve(ctx context.Context, id, tool string) error {
	if err := checkTool(tool); err != nil {
		return err
	}
	return o.gate.alter(ctx, id, func(t *txn, run *store.Run) error {
		line, err := t.lineage(run)
		if err != nil {
			return err
		}
		for _, r := range line {
			if policy.Matches(r.ExactOnly, tool) {
				return errorf(CodeBadRequest, "run %s allows %s only as an exact action; approve the action or its request instead",
					r.ID, tool)
			}
		}
		run.Approvals = with(run.Approvals, tool)
		t.save(run)
		t.record(run, evidence.Approve, payload{Tool: tool})
		return nil
	})
}

// Spent is the result of a report of spend.
type Spent struct {
	Total      Money // the run's own, without its descendants'
	CapReached bool  // of the run or of an ancestor
}

// Spend reports money that a run has spent already, so no cap refuses it. It
// pauses the run and each ancestor whose cap is now reached, unless they use
// models. It returns ErrKilled for a killed run.
func (g *Gate) Spend(ctx context.Context, id string, amount Money) (Spent, error) {
	return g.spend(ctx, id, amount, (*view).unkilled)
}

// Spend is [Gate.Spend] for a run's own work, which may report its last costs
// while it is being stopped. So it counts for a killed run too.
func (s Supervision) Spend(ctx context.Context, id string, amount Money) (Spent, error) {
	return s.gate.spend(ctx, id, amount, (*view).existing)
}

func (g *Gate) spend(ctx context.Context, id string, amount Money, find func(*view, string) (*store.Run, error)) (spent Spent, err error) {
	if err := amount.Check("amount"); err != nil {
		return Spent{}, err
	}
	err = g.update(ctx, store.Routine, func(t *txn) error {
		line, err := t.ancestry(find(&t.view, id))
		if err != nil {
			return err
		}
		run := line[0]
		if err := (Money(line[len(line)-1].Spent) + amount).Check("total spend"); err != nil {
			return err
		}
		t.charge(line, amount, 0)
		capped := slices.DeleteFunc(slices.Clone(line), func(r *store.Run) bool { return !capReached(r) })
		t.record(run, evidence.Spend, payload{Amount: &amount, BudgetPaused: idsOf(t.pauseCapped(line, capped))})
		spent = Spent{Total: Money(run.OwnSpent), CapReached: len(capped) > 0}
		return nil
	})
	if err != nil {
		return Spent{}, err
	}
	return spent, nil
}
