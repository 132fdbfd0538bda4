package admission

import (
	"context"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// recentRecords is how far back an operator's reason is looked for.
const recentRecords = 4096

// LatestRefusal returns the newest of a run's recent records in which an operator refused
// a call of the tally's tool, or the zero Record. Its Note is the reason.
func (o Operator) LatestRefusal(ctx context.Context, id string, tally Tally) (latest Record, err error) {
	tool, _, _ := strings.Cut(tally.Tool, " (")
	err = o.gate.view(ctx, func(v *view) error {
		run, err := v.existing(id)
		if err != nil {
			return err
		}
		q := store.Query{Chain: &run.Root, Run: id, After: run.FirstSeq - 1, Through: run.LastSeq, Backward: true, Limit: recentRecords}
		return v.Records(q, func(r *store.Record) error {
			if r.Kind != string(evidence.RequestDeny) || latest.Seq != 0 {
				return nil
			}
			p, err := publicRecord(r).Fields()
			if err == nil && p.Tool == tool {
				latest = publicRecord(r)
			}
			return nil
		})
	})
	return latest, err
}

// Halts returns the records of recent halts, the oldest first. Each Note is the operator's reason.
func (o Operator) Halts(ctx context.Context) (halts []Record, err error) {
	err = o.gate.view(ctx, func(v *view) error {
		halts = nil
		return v.Records(store.Query{Chain: new(""), Through: store.Forever, Backward: true, Limit: recentRecords}, func(r *store.Record) error {
			if r.Kind == string(evidence.Halt) {
				halts = append(halts, publicRecord(r))
			}
			return nil
		})
	})
	slices.Reverse(halts)
	return halts, err
}
