package console

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

// A listing is one look at the runs and their processes. It is never changed.
type listing struct {
	at       time.Time
	runs     []admission.Run // as they were just before
	statuses []control.Status
	trouble  string // why some processes may be missing from statuses
}

// list lists the runs. Processes take most of the time and most changes are only a
// call or a request, so with mayReuse they are taken from a recent listing of
// runs in the same states.
func (c *Console) list(ctx context.Context, filter admission.Filter, mayReuse bool) (*listing, error) {
	runs, err := c.config.Gate.Runs(ctx, filter)
	if err != nil {
		return nil, err
	}
	last := c.latest.Load()
	if mayReuse && last.freshFor() > 0 && slices.EqualFunc(last.runs, runs, sameState) {
		return last.withBudgets(runs), nil
	}
	statuses, err := control.List(ctx, c.config.Gate, filter)
	if err != nil && statuses == nil {
		return nil, err
	}
	l := &listing{at: time.Now(), runs: runs, statuses: statuses}
	if err != nil {
		l.trouble = admission.Printable(err.Error())
	}
	c.latest.Store(l)
	return l, nil
}

func (l *listing) freshFor() time.Duration {
	if l == nil {
		return 0
	}
	return refreshEvery - time.Since(l.at)
}

func sameState(a, b admission.Run) bool {
	return a.ID == b.ID && a.State == b.State && a.Deadline.Equal(b.Deadline) &&
		a.Paused == b.Paused && slices.Equal(a.Clips, b.Clips) && atLimit(a) == atLimit(b) &&
		bytes.Equal(a.Owner, b.Owner) && len(a.Outcome) == len(b.Outcome)
}

func atLimit(run admission.Run) bool {
	p := run.Policy
	return p.SpendCap != nil && run.Spend >= *p.SpendCap || p.MaxCalls != nil && run.Calls >= *p.MaxCalls
}

func (l *listing) withBudgets(runs []admission.Run) *listing {
	byID := make(map[string]*admission.Run, len(runs))
	for i := range runs {
		byID[runs[i].ID] = &runs[i]
	}
	statuses := slices.Clone(l.statuses)
	for i := range statuses {
		s := &statuses[i]
		if run := byID[s.ID]; run != nil {
			s.Calls, s.MaxCalls, s.Spend, s.SpendCap = run.Calls, run.Policy.MaxCalls, run.Spend, run.Policy.SpendCap
		}
	}
	return &listing{l.at, runs, statuses, l.trouble}
}
