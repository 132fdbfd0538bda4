package postgres

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// tx implements store.Tx. Each statement sees all that is committed, so what it
// loads after taking a tree's lock stays true.
type tx struct {
	reader
	held    map[string]bool          // the roots that it has locked
	runs    map[string]*store.Run    // the rows of those trees, as loaded
	tallies map[string][]store.Tally // of those runs, once loaded
	numbers []int64                  // for records, drawn since the last lock was taken
	drawn   int

	wrote bool
	begun bool // a part of the job is written
	bulk  bool // the commit may take long
	wake  []string
}

// lock runs statements that take locks, and returns their rows.
func (t *tx) lock(limit time.Duration, sql string, args ...any) ([]row, error) {
	rows, err := t.query(limit, sql+";SELECT deadbolt.stamp()", args...)
	if err != nil {
		return nil, err
	}
	last := len(rows) - 1
	t.restamp(rows[last])
	return rows[:last], nil
}

// restamp takes the time and new numbers from the last column of r. After a
// wait for a lock the old ones will not do, as its holder may have had later ones.
func (t *tx) restamp(r row) {
	stamp := row(bytes.Fields(r[len(r)-1]))
	t.now, t.numbers = stamp.integer(0), appendBlock(t.numbers[:0], stamp.integer(1))
}

func appendBlock(numbers []int64, first int64) []int64 {
	for i := range int64(block) {
		numbers = append(numbers, first+i)
	}
	return numbers
}

func (t *tx) NextSeq() (int64, error) {
	if len(t.numbers) == 0 {
		rows, err := t.query(answerLimit, "SELECT nextval('deadbolt.numbers') FROM generate_series(0,?) ORDER BY 1", int64(t.drawn/block))
		if err != nil {
			return 0, err
		}
		for _, row := range rows {
			t.numbers = appendBlock(t.numbers, row.integer(0))
		}
	}
	seq := t.numbers[0]
	t.numbers, t.drawn = t.numbers[1:], t.drawn+1
	return seq, nil
}

// remember keeps those of the runs whose trees are locked.
func (t *tx) remember(runs []*store.Run, err error) ([]*store.Run, error) {
	for _, run := range runs {
		if t.held[run.Root] {
			t.runs[run.ID] = new(*run)
		}
	}
	return runs, err
}

func (t *tx) Run(id string) (*store.Run, error) {
	if run := t.runs[id]; run != nil {
		return new(*run), nil
	}
	rows, err := t.query(answerLimit, "SELECT *,deadbolt.stamp() FROM deadbolt.lineage(?,true)", id)
	line, err := runsOf(rows, err)
	if len(line) > 0 {
		t.restamp(rows[0])
		t.held[line[0].Root] = true
	}
	return store.First(t.remember(line, err))
}

func (t *tx) Children(parent string, after int64) ([]*store.Run, error) {
	return t.remember(t.reader.Children(parent, after))
}

func (t *tx) Tallies(run string) ([]store.Tally, error) {
	if loaded, ok := t.tallies[run]; ok {
		return slices.Clone(loaded), nil
	}
	tallies, err := t.reader.Tallies(run)
	if err == nil && t.runs[run] != nil {
		t.tallies[run] = slices.Clone(tallies)
	}
	return tallies, err
}

// Lock takes the locks in the order of the ids, so that two such calls do not
// deadlock.
func (t *tx) Lock(ids []string) error {
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return t.runs[id] != nil })
	if len(ids) == 0 {
		return nil
	}
	// Deciding about many runs takes a while, in which the server hears nothing.
	rows, err := t.lock(bulkLimit, "SET LOCAL idle_in_transaction_session_timeout=?;"+
		selectRuns+"WHERE id IN (SELECT root FROM deadbolt.runs WHERE id=ANY(?)) ORDER BY id FOR NO KEY UPDATE;"+
		selectRuns+"WHERE id=ANY(?) AND id<>root", pauseLimit.Milliseconds(), ids, ids)
	runs, err := runsOf(rows, err)
	for _, run := range runs {
		t.held[run.Root] = true
	}
	_, err = t.remember(runs, err)
	return err
}

func (t *tx) Write(part *store.Changes) error {
	t.write(part)
	t.begun, t.bulk = true, true
	_, err := t.query(bulkLimit, "SET LOCAL idle_in_transaction_session_timeout=?", pauseLimit.Milliseconds())
	return cmp.Or(err, t.unsent.err)
}

// Ledger shares its lock, so that runs are made side by side, but none during a halt.
func (t *tx) Ledger() (*store.Ledger, error) { return t.ledger("pg_advisory_xact_lock_shared") }

func (t *tx) LockLedger() (*store.Ledger, error) { return t.ledger("pg_advisory_xact_lock") }

// ledger uses an advisory lock, whose queue is fair. That of a row would let a
// stream of sharers keep a halt waiting.
func (t *tx) ledger(lock string) (*store.Ledger, error) {
	rows, err := t.lock(answerLimit, "SELECT "+lock+"("+ledgerLock+");"+selectLedger)
	if err != nil {
		return nil, err
	}
	return ledgerOf(rows[1:], nil)
}

// loadLocked loads a row that is found without its run, and again once that is locked.
func loadLocked[T any](t *tx, id string, load func(string) (*T, error), runOf func(*T) string) (*T, error) {
	found, err := load(id)
	if found == nil || t.runs[runOf(found)] != nil {
		return found, err
	}
	if _, err := t.Run(runOf(found)); err != nil {
		return nil, err
	}
	return load(id)
}

func (t *tx) Credential(id string) (*store.Credential, error) {
	return loadLocked(t, id, t.reader.Credential, func(c *store.Credential) string { return c.Run })
}

func (t *tx) Request(id string) (*store.Request, error) {
	return loadLocked(t, id, t.reader.Request, func(r *store.Request) string { return r.Run })
}

func (t *tx) Requests(run string) ([]*store.Request, error) {
	requests, err := t.reader.Requests(run)
	if run != "" || len(requests) == 0 {
		return requests, err
	}
	var ids []string
	for _, r := range requests {
		ids = append(ids, r.Run)
	}
	if err := t.Lock(ids); err != nil {
		return nil, err
	}
	requests, err = t.reader.Requests("")
	return slices.DeleteFunc(requests, func(r *store.Request) bool { return t.runs[r.Run] == nil }), err
}
