package admission

import (
	"context"
	"strings"
	"time"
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
	if h.Text != "" && !ValidToken("a"+h.Text) { // so no name or id holds it
		return nil, nil
	}
	err = o.gate.view(ctx, func(v *view) error {
		v.lenient = true
		rows, err := v.Ended(max(0, h.Since.UnixMilli()), v.now.Wall, strings.ToLower(h.Text), h.Limit)
		for _, row := range rows {
			if run := publicRun(row, v.now); !run.Live() {
				runs = append(runs, run)
			}
		}
		return err
	})
	return runs, err
}
