package admission

import (
	"context"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Pruned is what a Prune dropped.
type Pruned struct {
	Runs    int64 `json:"runs"` // root runs, each with its descendants
	Records int64 `json:"records"`
}

// pruneStep is the most records that one commit drops, so that no admission or
// kill waits long for a Prune.
const pruneStep = 2000

// Prune drops the records, in the store and in the mirror, of each tree of runs
// whose root ended before the given time. It spares a tree that may still have
// processes, and the store-wide records. The runs stay, so no id is freed, and
// the remaining evidence still verifies. A Prune that is cut short can be
// repeated.
func (g *Gate) Prune(ctx context.Context, before time.Time) (Pruned, error) {
	var pruned Pruned
	p := &pruner{before: before.UnixMilli()}
	for !p.done {
		var step Pruned
		start := *p
		err := g.update(ctx, store.Routine, func(t *txn) (err error) {
			*p = start
			step, err = p.step(t)
			return err
		})
		if err != nil {
			return pruned, err
		}
		pruned.Runs, pruned.Records = pruned.Runs+step.Runs, pruned.Records+step.Records
	}
	// The mirror may lose a record only once the database's loss of it is safe.
	err := g.update(ctx, store.Routine, func(t *txn) error {
		t.changes.Sync = true
		return t.sweepInbox()
	})
	if err != nil || g.mirror == nil {
		return pruned, err
	}
	return pruned, unavailable(g.mirror.DropPruned(ctx))
}

type pruner struct {
	before int64
	after  string // the last root that is finished
	done   bool
}

func (p *pruner) step(t *txn) (step Pruned, err error) {
	roots, err := t.Roots(p.after, pageLength)
	if err != nil {
		return step, err
	}
	p.done = len(roots) == 0
	for _, root := range roots {
		root, due, err := t.lockPrunable(root, p.before)
		if err != nil {
			return step, err
		}
		if due {
			dropped, err := t.drop(root, pruneStep-step.Records)
			if err != nil {
				return step, err
			}
			if step.Records += dropped; root.Pruned != root.Chain {
				break
			}
			step.Runs++
		}
		if p.after = root.ID; step.Records == pruneStep {
			break
		}
	}
	if step.Records > 0 {
		t.record(nil, "prune", fields{"before": p.before / 1000, "records": step.Records, "runs": step.Runs})
	}
	return step, nil
}

// lockPrunable reports whether a listed root is due, and if so returns it
// locked. A run that is not due does not wait for a Prune.
func (t *txn) lockPrunable(listed *store.Run, before int64) (root *store.Run, due bool, err error) {
	old := func(root *store.Run) bool {
		return root.Pruned != root.Chain && over(root, t.now) != "" && endedAt(root, t.now) < before
	}
	if !old(listed) {
		return listed, false, nil
	}
	if _, err = t.ledger(); err != nil {
		return nil, false, err
	}
	if root, err = t.existing(listed.ID); err != nil || !old(root) {
		return root, false, err
	}
	due, err = t.accountedFor(root)
	return root, due, err
}

// accountedFor reports whether no run of the tree may still have processes.
func (t *txn) accountedFor(root *store.Run) (bool, error) {
	// The outcome of a nested run may never come, if it was stopped together
	// with its parent. That of the root speaks for the whole tree.
	if root.Outcome != nil {
		return !root.Survivors, nil
	}
	tree, err := t.subtree(root, 0)
	for _, run := range tree {
		if unsettled(run) {
			return false, nil
		}
	}
	return err == nil, err
}

// drop removes up to limit records from the start of root's chain. It refuses
// a broken chain, as that would destroy the trace of the break.
func (t *txn) drop(root *store.Run, limit int64) (dropped int64, err error) {
	err = t.Records(store.Query{Chain: &root.ID, After: root.Pruned.Seq, Through: store.Forever, Limit: int(limit)}, func(r *store.Record) error {
		dropped++
		if !extend(&root.Pruned, r) {
			return broken("the chain of run %s breaks at record %d, so it is not pruned; run 'deadbolt verify'", root.ID, r.Seq)
		}
		return nil
	})
	if err == nil && dropped < limit && root.Pruned != root.Chain {
		err = broken("the chain of run %s lacks its last records, so it is not pruned; run 'deadbolt verify'", root.ID)
	}
	t.lapse(root)
	t.save(root)
	t.changes.DropRecords = append(t.changes.DropRecords, store.Prefix{Chain: root.ID, Through: root.Pruned.Seq})
	return dropped, err
}
