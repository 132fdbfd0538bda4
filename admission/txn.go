package admission

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// view reads one state of the store. It loads each run once, so that every
// part of an operation sees the changes of the others.
type view struct {
	store.Reader
	now  store.Time
	runs map[string]*store.Run
	// lenient is for listing and ending runs, which one bad row must not prevent.
	// Otherwise it is an error to look up a run with Damage.
	lenient bool
	damaged []*store.Damage // of the runs met so far
}

// txn gathers the changes of one operation.
type txn struct {
	view
	tx      store.Tx
	changes store.Changes
	dirty   map[*store.Run]bool // true if more than the meter changed
	touched []*store.Run        // the same runs in order, as rows that are listed together lie together
	err     error               // the first failure to write a record
	refusal error               // what update returns once the changes are committed
}

type payload = evidence.Payload

func (g *Gate) view(ctx context.Context, read func(*view) error) error {
	return unavailable(g.store.View(ctx, func(r store.Reader) error {
		return read(&view{Reader: r, now: r.Now(), runs: map[string]*store.Run{}})
	}))
}

// update commits what change does, and then tells the mirror and the watchers.
// change may be called more than once, and only its last call counts.
func (g *Gate) update(ctx context.Context, p store.Priority, change func(*txn) error) error {
	t := &txn{}
	err := g.store.Update(ctx, p, func(tx store.Tx) (*store.Changes, error) {
		*t = txn{view: view{Reader: tx, now: tx.Now(), runs: map[string]*store.Run{}}, tx: tx, dirty: map[*store.Run]bool{}}
		if err := change(t); err != nil {
			return nil, err
		}
		for _, run := range t.touched {
			if t.dirty[run] {
				run.Until = until(run)
				t.changes.Runs = append(t.changes.Runs, run)
			} else {
				t.changes.Meters = append(t.changes.Meters, run)
			}
		}
		for _, r := range t.changes.Records {
			t.changes.Sync = t.changes.Sync || alwaysSynced(evidence.Kind(r.Kind))
		}
		return &t.changes, t.err
	})
	if g.paths.Shared() {
		return cmp.Or(unavailable(err), t.refusal)
	}
	// A commit that failed to sync is in force all the same, so watchers are
	// told whatever the result.
	if len(t.changes.Wake) > 0 {
		g.notices.Post(t.changes.Wake)
	}
	if n := len(t.changes.Records); n > 0 && err == nil {
		g.mirror.Follow(t.changes.Records[n-1].Seq)
	}
	return cmp.Or(unavailable(err), t.refusal)
}

// updateRun is update for a change to a run that must exist, in whatever state.
func (g *Gate) updateRun(ctx context.Context, p store.Priority, id string, change func(*txn, *store.Run) error) error {
	return g.update(ctx, p, func(t *txn) error {
		run, err := t.existing(id)
		if err != nil {
			return err
		}
		return change(t, run)
	})
}

// alter changes the authority of a run that exists and is not killed.
func (g *Gate) alter(ctx context.Context, id string, change func(*txn, *store.Run) error) error {
	return g.updateRun(ctx, store.Urgent, id, func(t *txn, run *store.Run) error {
		if run.Killed != 0 {
			return errOver(CodeKilled, id, CodeKilled)
		}
		t.changes.Sync = true
		t.announce(run)
		return change(t, run)
	})
}

// lookup returns nil if there is no such run.
func (v *view) lookup(id string) (*store.Run, error) {
	run, ok := v.runs[id]
	if !ok {
		loaded, err := v.Run(id)
		v.now = v.Now() // loading may have waited for a lock
		if loaded == nil {
			return nil, err
		}
		run = v.keep(loaded)
	}
	if run.Damage != nil && !v.lenient {
		return nil, run.Damage
	}
	return run, nil
}

// illegible reports whether nothing is known of run but its id and its counts.
func illegible(run *store.Run) bool { return run.Damage != nil && run.Damage.Total }

// keep returns the view's one copy of a loaded run.
func (v *view) keep(run *store.Run) *store.Run {
	if kept, ok := v.runs[run.ID]; ok {
		return kept
	}
	v.runs[run.ID] = run
	if run.Damage != nil {
		v.damaged = append(v.damaged, run.Damage)
	}
	return run
}

func (v *view) existing(id string) (*store.Run, error) {
	if err := checkToken("run id", id); err != nil {
		return nil, err
	}
	run, err := v.lookup(id)
	if run == nil && err == nil {
		err = errNoRun(id)
	}
	return run, err
}

func (v *view) unkilled(id string) (*store.Run, error) {
	run, err := v.existing(id)
	if err == nil && run.Killed != 0 {
		return nil, errOver(CodeKilled, id, CodeKilled)
	}
	return run, err
}

// lineage returns run and its ancestors, nearest first.
func (v *view) lineage(run *store.Run) ([]*store.Run, error) {
	line := append(make([]*store.Run, 0, run.Depth+1), run)
	for run.ID != run.Root {
		parent, err := v.lookup(run.Parent)
		if err != nil {
			return nil, err
		}
		if parent == nil || !isChild(run, parent) {
			return nil, fmt.Errorf("the store is damaged: run %s has lost its parent %s", run.ID, run.Parent)
		}
		line, run = append(line, parent), parent
	}
	return line, nil
}

// ancestry is lineage for the result of a lookup. It is empty if that found no run.
func (v *view) ancestry(run *store.Run, err error) ([]*store.Run, error) {
	if run == nil {
		return nil, err
	}
	return v.lineage(run)
}

// isChild is false for a run that named its parent before that one existed.
func isChild(run, parent *store.Run) bool {
	return run.Root == parent.Root && run.Depth == parent.Depth+1
}

// subtree returns run and its descendants, breadth first. It leaves out those
// that are known to have ended by the given time, with all below them.
func (v *view) subtree(run *store.Run, after int64) ([]*store.Run, error) {
	tree := []*store.Run{run}
	for i := 0; i < len(tree); i++ {
		if !tree[i].HasChildren {
			continue
		}
		children, err := v.Children(tree[i].ID, after)
		if err != nil {
			return nil, err
		}
		for _, child := range children {
			child = v.keep(child)
			if isChild(child, tree[i]) {
				tree = append(tree, child)
			}
		}
	}
	return tree, nil
}

// lock loads runs that a listing has named, to be changed.
func (t *txn) lock(ids []string) ([]*store.Run, error) {
	err := t.tx.Lock(ids)
	runs := make([]*store.Run, len(ids))
	for i := 0; i < len(ids) && err == nil; i++ {
		runs[i], err = t.existing(ids[i])
	}
	return runs, err
}

func (t *txn) save(run *store.Run) {
	t.saveMeter(run)
	t.dirty[run] = true
}

func (t *txn) saveMeter(run *store.Run) {
	if _, ok := t.dirty[run]; !ok {
		t.dirty[run], t.touched = false, append(t.touched, run)
	}
}

// announce wakes the watchers of run's tree after the commit.
func (t *txn) announce(run *store.Run) {
	if n := len(t.changes.Wake); n == 0 || t.changes.Wake[n-1] != run.Root {
		t.changes.Wake = append(t.changes.Wake, run.Root)
	}
}

// ledger returns the store's own row, which will be written back.
func (t *txn) ledger() (_ *store.Ledger, err error) {
	if t.changes.Ledger == nil {
		t.changes.Ledger, err = t.tx.LockLedger()
		t.now = t.Now()
	}
	return t.changes.Ledger, err
}

// record adds an observation about run, or about the store if run is nil, and
// returns its content id.
func (t *txn) record(run *store.Run, kind evidence.Kind, p payload) string {
	return t.write(run, kind, p, store.Record{})
}

// write completes r, which may have a destination, a note and premises, and links
// it to the chain of run's tree, or with a nil run to the store-wide chain. It
// returns the content id. A failure undoes the whole operation.
func (t *txn) write(run *store.Run, kind evidence.Kind, p payload, r store.Record) string {
	if run != nil {
		p.Run = cmp.Or(p.Run, run.ID)
	}
	if t.err == nil {
		r.Payload, t.err = p.Encode()
	}
	r.Run, r.Kind, r.Class = p.Run, string(kind), chain.Observed
	if r.Premises != "" {
		r.Class = chain.Inferred
	}
	return t.link(run, r)
}

// link numbers a record, dates it unless it has a time, and adds it to its chain.
func (t *txn) link(run *store.Run, r store.Record) string {
	var end *store.Chain
	if t.err == nil {
		end, t.err = t.chainOf(run)
	}
	if t.err == nil {
		r.Seq, t.err = t.tx.NextSeq()
	}
	if t.err != nil {
		return ""
	}
	r.Time = cmp.Or(r.Time, t.now.Wall)
	if run != nil {
		r.Chain, run.FirstSeq, run.LastSeq = run.Root, cmp.Or(run.FirstSeq, r.Seq), r.Seq
		t.saveMeter(run)
	}
	cid := chain.CID(&r)
	r.Link = chain.Link(end.Link, cid, &r)
	*end = store.Chain{Len: end.Len + 1, Seq: r.Seq, Link: r.Link}
	t.changes.Records = append(t.changes.Records, &r)
	return cid.String()
}

func (t *txn) chainOf(run *store.Run) (*store.Chain, error) {
	if run == nil {
		ledger, err := t.ledger()
		if err != nil {
			return nil, err
		}
		return &ledger.Chain, nil
	}
	root, err := t.lookup(run.Root)
	if err != nil {
		return nil, err
	}
	if root == nil {
		return nil, fmt.Errorf("the store is damaged: run %s has lost its root %s", run.ID, run.Root)
	}
	t.saveMeter(root)
	return &root.Chain, nil
}

// with and without edit a stored set. They copy it, as the store may share it.
func with(set []string, item string) []string {
	if slices.Contains(set, item) {
		return set
	}
	return append(slices.Clip(set), item)
}

func without(set []string, item string) []string {
	return slices.DeleteFunc(slices.Clone(set), func(s string) bool { return s == item })
}

func idsOf(runs []*store.Run) []string {
	ids := make([]string, len(runs))
	for i, run := range runs {
		ids[i] = run.ID
	}
	return ids
}
