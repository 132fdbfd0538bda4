package sqlite

import (
	"bytes"
	"cmp"
	"crypto/cipher"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// reader implements store.Reader on a connection that is in a transaction.
type reader struct {
	c     *conn
	now   store.Time
	cache *cache // only of a writer
}

func (r *reader) Now() store.Time { return r.now }

// collect returns what read makes of each row.
func collect[T any](c *conn, read func(row) (T, error), sql string, args ...any) (all []T, err error) {
	err = c.query(sql, func(r row) error {
		item, err := read(r)
		all = append(all, item)
		return err
	}, args...)
	if err != nil {
		return nil, err
	}
	return all, nil
}

// document reads a row that starts with a JSON document.
func document[T any](r row) (*T, error) {
	doc := new(T)
	if err := store.Decode(r.bytes(0), doc); err != nil {
		return nil, damaged("a row cannot be read (%v)", err)
	}
	return doc, nil
}

func (r *reader) Ledger() (*store.Ledger, error) {
	if r.cache != nil && r.cache.ledger != nil {
		return new(*r.cache.ledger), nil
	}
	ledger, err := store.First(collect(r.c, document[store.Ledger], "SELECT doc FROM ledger"))
	if ledger == nil || ledger.ID == "" {
		return nil, cmp.Or(err, damaged("its ledger is missing"))
	}
	if r.cache != nil {
		r.cache.ledger = new(*ledger)
	}
	return ledger, nil
}

func (r *reader) LastSeq() (int64, error) { return r.c.integer("SELECT max(seq) FROM records") }

func (r *reader) RecordCount() (int64, error) { return r.c.integer("SELECT count(*) FROM records") }

const selectRuns = "SELECT rowid,* FROM runs "

func (r *reader) scanRun(row row) *store.Run {
	if r.cache != nil {
		// The cache may be ahead of the row, until the writer flushes it.
		if cached, ok := r.cache.runs[string(row.bytes(1))]; ok {
			return new(cached.Run)
		}
	}
	run := &store.Run{ID: row.text(1), Parent: row.text(2), Name: row.text(3), Until: row.integer(4), Meter: store.Meter{
		Calls: row.integer(5), Spent: row.integer(6), OwnSpent: row.integer(7), FirstSeq: row.integer(8), LastSeq: row.integer(9),
		Chain: store.Chain{Len: row.integer(10), Seq: row.integer(11)},
	}}
	copy(run.Chain.Link[:], row.bytes(12))
	run.Load(row.bytes(13), "")
	if r.cache != nil {
		r.cache.runs[run.ID] = &cachedRun{Run: *run, rowID: row.integer(0)}
	}
	return run
}

func (r *reader) runs(sql string, args ...any) ([]*store.Run, error) {
	return collect(r.c, func(row row) (*store.Run, error) { return r.scanRun(row), nil }, sql, args...)
}

func (r *reader) Run(id string) (*store.Run, error) {
	if r.cache != nil {
		if cached, ok := r.cache.runs[id]; ok {
			return new(cached.Run), nil
		}
	}
	return store.First(r.runs(selectRuns+"WHERE id=?", id))
}

func (r *reader) Runs(after int64, each func(*store.Run) error) error {
	scan := func(row row) error { return each(r.scanRun(row)) }
	if after <= 0 {
		return r.c.query(selectRuns+"ORDER BY id", scan)
	}
	return r.c.query(selectRuns+"INDEXED BY runs_until WHERE until>? ORDER BY id", scan, after)
}

func (r *reader) Roots(after string, limit int) ([]*store.Run, error) {
	return r.runs(selectRuns+"WHERE id>? AND chain_len>0 ORDER BY id LIMIT ?+0", after, int64(limit))
}

func (r *reader) Children(parent string, after int64) ([]*store.Run, error) {
	return r.runs(selectRuns+"INDEXED BY runs_parent WHERE parent=? AND until>? ORDER BY id", parent, after)
}

func (r *reader) Named(name string, after int64, limit int) ([]*store.Run, error) {
	return r.runs(selectRuns+"WHERE name=? AND until>? ORDER BY until DESC,rowid DESC LIMIT ?+0", name, after, int64(limit))
}

func (r *reader) Ended(since, until int64, text string, limit int) ([]*store.Run, error) {
	const sql = selectRuns + "INDEXED BY runs_until WHERE until BETWEEN ? AND ? AND instr(lower(concat(name,' ',id)),?) " +
		"ORDER BY until DESC,rowid DESC LIMIT ?+0"
	return r.runs(sql, since, until, text, int64(limit))
}

func (r *reader) Tallies(run string) ([]store.Tally, error) {
	return collect(r.c, func(row row) (store.Tally, error) {
		return store.Tally{Run: run, Tool: row.text(0), Code: row.text(1), Count: row.integer(2), Last: row.integer(3)}, nil
	}, "SELECT tool,code,count,last FROM tallies WHERE run=? ORDER BY tool,code", run)
}

func (r *reader) Bills(runs []string) ([]*store.Bill, error) {
	var bills []*store.Bill
	for _, run := range runs {
		found, err := collect(r.c, document[store.Bill], "SELECT doc FROM bills WHERE run=?", run)
		if err != nil {
			return nil, err
		}
		bills = append(bills, found...)
	}
	return bills, nil
}

func (r *reader) Credential(id string) (*store.Credential, error) {
	return store.First(collect(r.c, document[store.Credential], "SELECT doc FROM credentials WHERE id=?", id))
}

func (r *reader) CredentialByHash(hash string) (*store.Credential, error) {
	if r.cache != nil && r.cache.credentials[hash] != nil {
		return new(*r.cache.credentials[hash]), nil
	}
	credential, err := store.First(collect(r.c, document[store.Credential], "SELECT doc FROM credentials WHERE hash=?", hash))
	if r.cache != nil && credential != nil {
		r.cache.credentials[hash] = new(*credential)
	}
	return credential, err
}

func (r *reader) Credentials() ([]*store.Credential, error) {
	return collect(r.c, document[store.Credential], "SELECT doc FROM credentials ORDER BY id")
}

func (r *reader) Grant(run, nonce string) (*store.Grant, error) {
	return store.First(collect(r.c, document[store.Grant], "SELECT doc FROM grants WHERE run=? AND nonce=?", run, nonce))
}

func (r *reader) Request(id string) (*store.Request, error) {
	return store.First(collect(r.c, func(row row) (*store.Request, error) {
		request, err := document[store.Request](row)
		if err == nil {
			request.Arguments = bytes.Clone(row.bytes(1))
		}
		return request, err
	}, "SELECT doc,arguments FROM requests WHERE id=?", id))
}

func (r *reader) Requests(run string) ([]*store.Request, error) {
	listed := func(row row) (*store.Request, error) {
		return store.ListedRequest(row.text(0), row.text(1), row.bytes(2)), nil
	}
	if run == "" {
		return collect(r.c, listed, "SELECT id,run,doc FROM requests ORDER BY rowid")
	}
	return collect(r.c, listed, "SELECT id,run,doc FROM requests WHERE run=? ORDER BY rowid", run)
}

func (r *reader) Records(q store.Query, each func(*store.Record) error) error {
	sql, args := "SELECT * FROM records WHERE seq>? AND seq<=?", []any{q.After, q.Through}
	if q.Unknown {
		sql = "SELECT * FROM records INDEXED BY records_chain WHERE chain<')' AND seq>? AND seq<=?"
	}
	var key cipher.Block
	if q.Details {
		var err error
		key, err = r.detailKey(*q.Chain)
		if err != nil {
			return err
		}
	}
	if key != nil {
		sql = "SELECT * FROM records LEFT JOIN details USING(seq) WHERE seq>? AND seq<=?"
	}
	if q.Except != "" {
		sql, args = sql+" AND kind<>?", append(args, q.Except)
	}
	if q.Chain != nil {
		sql, args = sql+" AND chain=?", append(args, *q.Chain)
	}
	if q.Run != "" {
		sql, args = sql+" AND run=?", append(args, q.Run)
	}
	sql += " ORDER BY seq"
	if q.Backward {
		sql += " DESC"
	}
	// SQLite plans a statement anew for each value of a bare LIMIT parameter.
	sql, args = sql+" LIMIT ?+0", append(args, int64(cmp.Or(q.Limit, -1)))

	var record store.Record
	// Neighbouring records mostly have the same names, which need no new strings.
	reuse := func(s *string, b []byte) {
		if *s != string(b) {
			*s = string(b)
		}
	}
	return r.c.query(sql, func(row row) error {
		record.Seq, record.Time = row.integer(0), row.integer(3)
		reuse(&record.Chain, row.bytes(1))
		reuse(&record.Run, row.bytes(2))
		reuse(&record.Class, row.bytes(4))
		reuse(&record.Kind, row.bytes(5))
		record.Payload = append(record.Payload[:0], row.bytes(6)...)
		record.Premises, record.Dest, record.Note, record.Link = row.text(7), nil, row.text(9), [32]byte{}
		if !row.null(8) {
			record.Dest = new(row.text(8))
		}
		copy(record.Link[:], row.bytes(10))
		if key != nil {
			record.Detail = crypt(key, record.Seq, row.bytes(11))
		}
		return each(&record)
	}, args...)
}
