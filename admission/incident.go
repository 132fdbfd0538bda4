package admission

import (
	"context"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Incident sums up a run and its descendants, or returns ErrNotFound.
func (o Operator) Incident(ctx context.Context, id string) (in evidence.Incident, err error) {
	err = o.gate.view(ctx, func(v *view) error {
		top, err := v.existing(id)
		if err != nil {
			return err
		}
		tree, err := v.subtree(top, 0)
		if err != nil {
			return err
		}
		var killedAt int64
		for _, run := range tree {
			killedAt = max(killedAt, run.Killed)
		}
		r, p := publicRun(top, v.now), top.Policy.Clone()
		in = evidence.Incident{
			Run: id, Children: idsOf(tree[1:]), FirstSeen: top.Created / 1000, KilledAt: evidence.OrNull(killedAt / 1000),
			Deadline: evidence.OrNull(Seconds(r.Deadline)), SupervisionRoot: evidence.OrNull(r.SupervisionRoot),
			Reason: evidence.OrNull(r.Reason),
			Limits: evidence.Limits{
				Deny: p.Deny, Ask: p.Ask,
				Tools: p.Tools, Dest: p.Dest, OfflineTools: p.OfflineTools, Irreversible: p.Irreversible, Prices: p.Prices,
				SpendCap: p.SpendCap, OwnSpend: r.OwnSpend, Spend: r.Spend, MaxCalls: p.MaxCalls, Calls: r.Calls,
			},
		}
		in.LastSeq, err = v.LastSeq()
		if err != nil {
			return err
		}
		// The run may have been denied before it was made.
		return v.Records(store.Query{Unknown: true, Run: id, Through: top.FirstSeq, Limit: 1}, func(r *store.Record) error {
			in.FirstSeen = r.Time / 1000
			return nil
		})
	})
	return in, err
}
