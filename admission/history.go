package admission

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// History selects among the runs that have ended.
type History struct {
	// Since keeps those that ended at that time or later.
	Since time.Time
	// Text keeps those with it in their name or id, in either case.
	Text  string
	Limit int
}

// Ended returns up to h.Limit of the selected runs, the latest to end first. Its
// cost grows with the limit, and with the number of runs only for a rare Text.
func (o Operator) Ended(ctx context.Context, h History) (runs []Run, err error) {
	text, since := strings.ToLower(h.Text), max(0, h.Since.UnixMilli())
	if h.Limit <= 0 || text != "" && !ValidToken(text) { // so no name or id holds it
		return nil, nil
	}
	err = o.gate.view(ctx, func(v *view) error {
		v.lenient, runs = true, nil
		rows, err := v.Ended(since, v.now.Wall, text, h.Limit)
		if err != nil {
			return err
		}
		for _, row := range rows {
			runs = append(runs, publicRun(row, v.now))
		}
		// A run whose processes are not known to be gone is kept with the live ones.
		return v.Runs(v.now.Wall, func(row *store.Run) error {
			if over(row, v.now) != "" && endedAt(row, v.now) >= since && strings.Contains(strings.ToLower(row.Name+" "+row.ID), text) {
				runs = append(runs, publicRun(row, v.now))
			}
			return nil
		})
	})
	runs = slices.DeleteFunc(runs, Run.Live)
	slices.SortStableFunc(runs, func(a, b Run) int { return b.EndedAt.Compare(a.EndedAt) })
	return runs[:min(len(runs), h.Limit)], err
}
