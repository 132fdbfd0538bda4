package admission

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/mirror"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/sqlite"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Pruned is what a Prune dropped.
type Pruned struct {
	Runs    int64 `json:"runs"` // root runs, each with its descendants
	Records int64 `json:"records"`
}

// The most records that one commit drops. No admission or kill waits long for
// that many, and the smaller step fits the room that is kept on a full disk.
const (
	pruneStep      = 10_000
	smallPruneStep = 50
)

// Prune drops the records, in the store and in the mirror, of each tree of runs
// whose root ended before the given time, and the denials of unknown runs. It spares
// a tree that may still have processes, and the store-wide records. The runs stay, so no id is freed, and
// the remaining evidence still verifies. It works on a full disk. A Prune that
// is cut short can be repeated. An SQLite file shrinks when the Gate is closed,
// if nobody else has it open then.
func (o Operator) Prune(ctx context.Context, before time.Time) (Pruned, error) {
	var pruned Pruned
	err := o.gate.pruneStore(ctx, before.UnixMilli(), store.Routine, pruneStep, &pruned)
	if o.gate.mirror == nil {
		return pruned, err
	}
	if err == nil {
		err = o.gate.mirror.DropPruned(ctx)
	}
	local, ok := o.gate.store.(*sqlite.Store)
	if ok && store.IsFull(err) {
		err = o.gate.mirror.Lend(ctx, func() error {
			// Before a commit can use up the room that is lent, and before the mirror needs it back.
			local.EmptyLog()
			defer local.EmptyLog()
			return o.gate.pruneStore(ctx, before.UnixMilli(), store.Urgent, smallPruneStep, &pruned)
		})
	}
	if ok {
		local.Reclaim()
	}
	if errors.As(err, new(mirror.Mismatch)) {
		err = broken("the disk is full, and %v; move the mirror to another disk to make room", err)
	}
	return pruned, unavailable(err)
}

// pruneStore drops up to limit records in each commit, and adds them to pruned.
func (g *Gate) pruneStore(ctx context.Context, before int64, p store.Priority, limit int64, pruned *Pruned) error {
	due, err := g.listPrunable(ctx, before)
	if err != nil {
		return err
	}
	for len(due) > 0 {
		var step Pruned
		var finished int
		err := g.update(ctx, p, func(t *txn) (err error) {
			step, finished, err = t.pruneSome(due[:min(len(due), 4*pageLength)], before, limit)
			return err
		})
		if err != nil {
			return err
		}
		due = due[finished:]
		pruned.Runs += step.Runs
		pruned.Records += step.Records
	}
	// The mirror may lose a record only once the database's loss of it is safe.
	return g.update(ctx, p, func(t *txn) error {
		t.changes.Sync = true
		return t.sweepInbox()
	})
}

// A candidate is a root run that was old enough when it was listed.
type candidate struct {
	id       string
	firstSeq int64
}

func prunable(root *store.Run, now store.Time, before int64) bool {
	ended := endedAt(root, now)
	if standsForUnknown(root) {
		ended = root.Killed
	}
	return root.Damage == nil && root.Pruned != root.Chain && over(root, now) != "" && ended < before
}

// listPrunable takes no lock, so a run that is not due does not wait for it. It
// lists the oldest first: their records lie together, and each page of the
// store is then rewritten about once.
func (g *Gate) listPrunable(ctx context.Context, before int64) (due []candidate, err error) {
	for after, more := "", true; more && err == nil; {
		err = g.view(ctx, func(v *view) error {
			roots, err := v.Roots(after, pageLength)
			for _, root := range roots {
				after = root.ID
				if prunable(root, v.now, before) {
					due = append(due, candidate{root.ID, root.FirstSeq})
				}
			}
			more = len(roots) == pageLength
			return err
		})
	}
	slices.SortFunc(due, func(a, b candidate) int { return cmp.Compare(a.firstSeq, b.firstSeq) })
	return due, err
}

// pruneSome drops up to limit records, and counts the candidates that it is done with.
func (t *txn) pruneSome(due []candidate, before, limit int64) (step Pruned, finished int, err error) {
	if _, err := t.ledger(); err != nil {
		return step, 0, err
	}
	for ; finished < len(due) && step.Records < limit; finished++ {
		root, err := t.lookup(due[finished].id)
		if root == nil {
			return step, 0, cmp.Or(err, errNoRun(due[finished].id))
		}
		accounted, err := t.accountedFor(root)
		if err != nil {
			return step, 0, err
		}
		if !accounted || !prunable(root, t.now, before) {
			continue
		}
		dropped, err := t.drop(root, limit-step.Records)
		if err != nil {
			return step, 0, err
		}
		step.Records += dropped
		if root.Pruned != root.Chain {
			break
		}
		if !standsForUnknown(root) {
			step.Runs++
		}
	}
	if step.Records > 0 {
		t.record(nil, evidence.Prune, payload{Before: before / 1000, Records: step.Records, Runs: new(step.Runs)})
	}
	return step, finished, nil
}

// accountedFor reports whether no run of the tree may still have processes.
func (t *txn) accountedFor(root *store.Run) (bool, error) {
	// The outcome of a nested run may never come, if it was stopped together
	// with its parent. That of the root speaks for the whole tree.
	if root.Outcome != nil {
		return !root.Survivors, nil
	}
	damaged := len(t.damaged)
	tree, err := t.subtree(root, 0)
	return err == nil && len(t.damaged) == damaged && !slices.ContainsFunc(tree, mayStillRun), err
}

// drop removes up to limit records from the start of root's chain. It refuses
// a broken chain, as that would destroy the trace of the break.
func (t *txn) drop(root *store.Run, limit int64) (dropped int64, err error) {
	tallied := map[string]bool{root.ID: true}
	oldest := store.Query{Chain: &root.ID, After: root.Pruned.Seq, Through: store.Forever, Limit: int(limit)}
	err = t.Records(oldest, func(r *store.Record) error {
		dropped++
		if !standsForUnknown(root) { // whose records name runs that may have been made since
			tallied[r.Run] = true
		}
		if !extend(&root.Pruned, r) {
			return broken("the chain of run %s breaks at record %d, so it is not pruned; run 'deadbolt verify'", root.ID, r.Seq)
		}
		return nil
	})
	if err == nil && dropped < limit && root.Pruned != root.Chain {
		err = broken("the chain of run %s lacks its last records, so it is not pruned; run 'deadbolt verify'", root.ID)
	}
	t.changes.DropTallies = slices.AppendSeq(t.changes.DropTallies, maps.Keys(tallied))
	t.lapse(root)
	t.save(root)
	t.changes.DropRecords = append(t.changes.DropRecords, store.Prefix{Chain: root.ID, Through: root.Pruned.Seq})
	return dropped, err
}
