package sqlite

import (
	"errors"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// maxCached bounds the rows that a connection keeps between transactions.
const maxCached = 1024

// cache is what a connection knows from its own writes. It holds until another
// connection commits.
type cache struct {
	dataVersion int64
	lastSeq     int64
	ledger      *store.Ledger
	runs        map[string]*cachedRun
	credentials map[string]*store.Credential // by hash
}

type cachedRun struct {
	store.Run
	rowID int64
	stale bool // the row lacks the latest Meter
}

// writer implements store.Tx for each job of one transaction in turn. What all
// admissions of a run change is written once, by flush.
type writer struct {
	reader
	seq     int64
	stale   []*cachedRun
	tallies map[string][]store.Tally // by run; still to be added
	begun   bool                     // a part of the job is written
	erased  bool                     // the log now holds something that was deleted
}

func newWriter(c *conn, path string) (*writer, error) {
	w := &writer{reader: reader{c: c, cache: &c.cache}, tallies: map[string][]store.Tally{}}
	version, err := c.integer("PRAGMA data_version")
	current := c.cache.runs != nil && version == c.cache.dataVersion
	if err != nil || current && len(c.cache.runs)+len(c.cache.credentials) <= maxCached {
		return w, err
	}
	c.cache = cache{dataVersion: version, runs: map[string]*cachedRun{}, credentials: map[string]*store.Credential{}}
	// The other writer may have been a newer release.
	if err := checkVersionInLog(c, path); err != nil {
		return nil, err
	}
	c.cache.lastSeq, err = w.LastSeq()
	return w, err
}

func (w *writer) NextSeq() (int64, error) {
	w.seq++
	return w.seq, nil
}

func (w *writer) Tallies(run string) ([]store.Tally, error) {
	tallies, err := w.reader.Tallies(run)
	for _, more := range w.tallies[run] {
		tallies = store.AddTally(tallies, more)
	}
	return tallies, err
}

// A writer holds the whole database, so it needs no other lock.

func (w *writer) Lock([]string) error                { return nil }
func (w *writer) LockLedger() (*store.Ledger, error) { return w.Ledger() }

func (w *writer) Write(part *store.Changes) error {
	w.begun = true
	if err := w.apply(part); err != nil {
		return err
	}
	return w.flush()
}

// run does one job. Its error is that of the whole transaction.
func (w *writer) run(j *job, now store.Time) error {
	j.err = j.ctx.Err()
	if j.err != nil {
		return nil
	}
	w.now, w.seq = now, w.cache.lastSeq
	changes, err := j.change(w)
	if err != nil {
		j.err = err
		if w.begun || !w.c.inTransaction() { // some failures make SQLite roll back by itself
			return err
		}
		return nil
	}
	j.sync, w.cache.lastSeq = changes.Sync, w.seq
	return w.apply(changes)
}

func (w *writer) apply(changes *store.Changes) error {
	var err error
	// After a failure nothing more may run: the transaction may be gone, and
	// each statement would be a commit of its own.
	exec := func(sql string, args ...any) {
		if err == nil {
			err = w.c.exec(sql, args...)
		}
	}
	encode := func(row any) string {
		doc, encodeErr := store.Encode(row)
		err = errors.Join(err, encodeErr)
		return string(doc)
	}

	for _, p := range changes.DropRecords {
		exec("DELETE FROM records WHERE chain=? AND seq<=?", p.Chain, p.Through)
		exec("DELETE FROM detail_keys WHERE chain=?1 AND NOT EXISTS(SELECT 1 FROM records WHERE chain=?1)", p.Chain)
	}
	for _, run := range changes.DropTallies {
		delete(w.tallies, run)
		exec("DELETE FROM tallies WHERE run=?", run)
	}
	for _, run := range changes.Runs {
		cached := w.cache.runs[run.ID]
		if cached == nil {
			exec("INSERT INTO runs VALUES(?,?,?,?,?,?,?,?,?,?,?,?,?)", run.ID, orNull(run.Parent), orNull(run.Name), run.Until,
				run.Calls, run.Spent, run.OwnSpent, run.FirstSeq, run.LastSeq, run.Chain.Len, run.Chain.Seq, run.Chain.Link[:], encode(run))
			w.cache.runs[run.ID] = &cachedRun{Run: *run, rowID: w.c.lastRowID()}
			continue
		}
		exec("UPDATE runs SET name=?,until=?,doc=? WHERE rowid=?", orNull(run.Name), run.Until, encode(run), cached.rowID)
		w.setMeter(cached, run.Meter)
		cached.Run = *run
	}
	for _, run := range changes.Meters {
		w.setMeter(w.cache.runs[run.ID], run.Meter)
	}
	if changes.Ledger != nil {
		exec("UPDATE ledger SET doc=?", encode(changes.Ledger))
		w.cache.ledger = new(*changes.Ledger)
	}
	for _, r := range changes.Records {
		exec("INSERT INTO records VALUES(?,?,?,?,?,?,CAST(? AS TEXT),?,?,?,?)",
			r.Seq, r.Chain, r.Run, r.Time, r.Class, r.Kind, r.Payload, r.Premises, r.Dest, r.Note, r.Link[:])
		if r.Detail != nil && err == nil {
			err = w.addDetail(r)
		}
	}
	for _, tally := range changes.Tallies {
		w.tallies[tally.Run] = store.AddTally(w.tallies[tally.Run], tally)
	}
	for _, b := range changes.Bills {
		exec("REPLACE INTO bills VALUES(?,?)", b.Run, encode(b))
	}
	for _, c := range changes.Credentials {
		delete(w.cache.credentials, c.Hash)
		exec("INSERT INTO credentials VALUES(?,?,?) ON CONFLICT(hash) DO UPDATE SET doc=excluded.doc", c.Hash, c.ID, encode(c))
	}
	for _, g := range changes.Grants {
		exec("REPLACE INTO grants VALUES(?,?,?)", g.Run, g.Nonce, encode(g))
	}

	// noteErasure must come before the row is changed.
	noteErasure := func(id string) {
		if err == nil {
			err = w.c.query("SELECT 1 FROM requests WHERE id=? AND arguments NOT NULL", func(row) error {
				w.erased = true
				return nil
			}, id)
		}
	}
	for _, id := range changes.DropRequests {
		noteErasure(id)
		exec("DELETE FROM requests WHERE id=?", id)
	}
	for _, r := range changes.Requests {
		noteErasure(r.ID)
		pad := int64(min(len(r.Arguments), 1) * pageSize)
		exec("REPLACE INTO requests VALUES(?,?,?,zeroblob(?),?)", r.ID, r.Run, encode(r), pad, r.Arguments)
	}
	return err
}

func (w *writer) setMeter(cached *cachedRun, meter store.Meter) {
	if cached.Meter != meter && !cached.stale {
		cached.stale, w.stale = true, append(w.stale, cached)
	}
	cached.Meter = meter
}

func (w *writer) flush() error {
	for _, run := range w.stale {
		run.stale = false
		err := w.c.exec("UPDATE runs SET calls=?,spent=?,own_spent=?,first_seq=?,last_seq=?,chain_len=?,chain_seq=?,link=? WHERE rowid=?",
			run.Calls, run.Spent, run.OwnSpent, run.FirstSeq, run.LastSeq, run.Chain.Len, run.Chain.Seq, run.Chain.Link[:], run.rowID)
		if err != nil {
			return err
		}
	}
	const add = "INSERT INTO tallies VALUES(?,?,?,?,?) ON CONFLICT DO UPDATE SET count=count+excluded.count,last=excluded.last"
	for _, tallies := range w.tallies {
		for _, t := range tallies {
			if err := w.c.exec(add, t.Run, t.Tool, t.Code, t.Count, t.Last); err != nil {
				return err
			}
		}
	}
	w.stale = nil
	clear(w.tallies)
	return nil
}

func orNull(s string) any {
	if s == "" {
		return nil
	}
	return s
}
