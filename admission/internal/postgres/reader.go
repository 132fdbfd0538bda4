package postgres

import (
	"cmp"
	"context"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// recordPage is the most records that one query loads.
const recordPage = 4096

// reader implements store.Reader. Its transaction begins with the first query,
// in the same round trip.
type reader struct {
	ctx    context.Context
	s      *Store
	c      *conn
	begin  string // until it is sent
	unsent script // the writes of a tx, which go before its next query
	now    int64
	loads  int                   // queries answered
	line   map[string]*store.Run // the ancestors that came with a run
}

func (s *Store) newReader(ctx context.Context, c *conn, mode string, hold time.Duration) (*reader, error) {
	lockWait := max(min(lockLimit, s.cfg.LockWait).Milliseconds(), 1)
	r := &reader{ctx: ctx, s: s, c: c, now: s.clock()}
	r.begin = bind("BEGIN ISOLATION LEVEL "+mode+";SELECT deadbolt.enter_1('?','?');", lockWait, hold.Milliseconds())
	if r.now != 0 {
		return r, nil
	}
	_, err := r.query(answerLimit, "")
	return r, err
}

func (r *reader) query(limit time.Duration, sql string, args ...any) ([]row, error) {
	begin, writes := r.begin, r.unsent
	r.begin, r.unsent = "", script{err: writes.err}
	rows, err := r.c.query(r.ctx, limit, begin+string(appendBound(writes.sql, sql, args...)))
	if err != nil && len(writes.sql) > 0 {
		r.unsent.err = err // even if the caller goes on, the writes are lost
	}
	if err != nil {
		return nil, err
	}
	r.loads++
	if begin != "" {
		r.now, rows = rows[0].integer(0), rows[1:]
		r.s.setClock(r.now)
	}
	return rows[writes.rows:], nil
}

func (r *reader) Now() store.Time {
	if r.s.cfg.Now != nil {
		return store.Time{Wall: r.s.cfg.Now().Wall}
	}
	return store.Time{Wall: r.now}
}

// documents decodes rows that start with a JSON document.
func documents[T any](rows []row, err error) ([]*T, error) {
	all := make([]*T, len(rows))
	for i, row := range rows {
		all[i] = new(T)
		if err := store.Decode(row[0], all[i]); err != nil {
			return nil, damaged("a row cannot be read (%v)", err)
		}
	}
	return all, err
}

const selectLedger = "SELECT doc FROM deadbolt.ledger"

func (r *reader) Ledger() (*store.Ledger, error) { return ledgerOf(r.query(answerLimit, selectLedger)) }

func ledgerOf(rows []row, err error) (*store.Ledger, error) {
	ledger, err := store.First(documents[store.Ledger](rows, err))
	if ledger == nil || ledger.ID == "" {
		return nil, cmp.Or(err, damaged("its ledger is missing"))
	}
	return ledger, nil
}

func (r *reader) LastSeq() (int64, error) {
	return r.integer(answerLimit, "SELECT deadbolt.newest('')")
}

func (r *reader) RecordCount() (int64, error) {
	return r.integer(bulkLimit, "SELECT count(*) FROM deadbolt.records")
}

func (r *reader) integer(limit time.Duration, sql string) (int64, error) {
	rows, err := r.query(limit, sql)
	if err != nil {
		return 0, err
	}
	return rows[0].integer(0), nil
}

const selectRuns = "SELECT * FROM deadbolt.runs "

func runsOf(rows []row, err error) ([]*store.Run, error) {
	runs := make([]*store.Run, len(rows))
	for i, row := range rows {
		run := &store.Run{ID: row.text(0), Parent: row.text(2), Name: row.text(3), Until: row.integer(4), Meter: store.Meter{
			Calls: row.integer(5), Spent: row.integer(6), OwnSpent: row.integer(7), FirstSeq: row.integer(8), LastSeq: row.integer(9),
			Chain: store.Chain{Len: row.integer(10), Seq: row.integer(11)},
		}}
		copy(run.Chain.Link[:], row.bytes(12))
		run.Load(row[13], row.text(1))
		runs[i] = run
	}
	return runs, err
}

func (r *reader) Run(id string) (*store.Run, error) {
	if run := r.line[id]; run != nil {
		return new(*run), nil
	}
	line, err := runsOf(r.query(answerLimit, "SELECT * FROM deadbolt.lineage(?,false)", id))
	if len(line) > 1 {
		r.line = map[string]*store.Run{}
		for _, run := range line[1:] {
			r.line[run.ID] = run
		}
	}
	return store.First(line, err)
}

func (r *reader) Runs(after int64, each func(*store.Run) error) error {
	runs, err := runsOf(r.query(bulkLimit, selectRuns+"WHERE until>? ORDER BY id", after))
	for i := 0; i < len(runs) && err == nil; i++ {
		err = each(runs[i])
	}
	return err
}

func (r *reader) Roots(after string, limit int) ([]*store.Run, error) {
	return runsOf(r.query(bulkLimit, selectRuns+"WHERE id>? AND chain_len>0 ORDER BY id LIMIT ?", after, int64(limit)))
}

func (r *reader) Children(parent string, after int64) ([]*store.Run, error) {
	return runsOf(r.query(answerLimit, selectRuns+"WHERE parent=? AND until>? ORDER BY id", parent, after))
}

func (r *reader) Named(name string, after int64, limit int) ([]*store.Run, error) {
	const sql = selectRuns + "WHERE name=? AND until>? ORDER BY until DESC,first_seq DESC LIMIT ?"
	return runsOf(r.query(answerLimit, sql, name, after, int64(limit)))
}

func (r *reader) Ended(since, until int64, text string, limit int) ([]*store.Run, error) {
	const sql = selectRuns + "WHERE until BETWEEN ? AND ? AND strpos(lower(name||' '||id),?)>0 ORDER BY until DESC,first_seq DESC LIMIT ?"
	return runsOf(r.query(bulkLimit, sql, since, until, text, int64(limit)))
}

func (r *reader) Tallies(run string) (tallies []store.Tally, err error) {
	rows, err := r.query(answerLimit, "SELECT tool,code,count,last FROM deadbolt.tallies WHERE run=? ORDER BY tool,code", run)
	for _, row := range rows {
		tallies = append(tallies, store.Tally{Run: run, Tool: row.text(0), Code: row.text(1), Count: row.integer(2), Last: row.integer(3)})
	}
	return tallies, err
}

func (r *reader) Bills(runs []string) ([]*store.Bill, error) {
	if len(runs) == 0 {
		return nil, nil
	}
	return documents[store.Bill](r.query(bulkLimit, "SELECT doc FROM deadbolt.bills WHERE run=ANY(?)", runs))
}

func (r *reader) Credential(id string) (*store.Credential, error) {
	return store.First(documents[store.Credential](r.query(answerLimit, "SELECT doc FROM deadbolt.credentials WHERE id=?", id)))
}

func (r *reader) CredentialByHash(hash string) (*store.Credential, error) {
	return store.First(documents[store.Credential](r.query(answerLimit, "SELECT doc FROM deadbolt.credentials WHERE hash=?", hash)))
}

func (r *reader) Credentials() ([]*store.Credential, error) {
	return documents[store.Credential](r.query(bulkLimit, "SELECT doc FROM deadbolt.credentials ORDER BY id"))
}

func (r *reader) Grant(run, nonce string) (*store.Grant, error) {
	return store.First(documents[store.Grant](r.query(answerLimit, "SELECT doc FROM deadbolt.grants WHERE run=? AND nonce=?", run, nonce)))
}

func (r *reader) Request(id string) (*store.Request, error) {
	rows, err := r.query(answerLimit, "SELECT doc,arguments FROM deadbolt.requests WHERE id=?", id)
	request, err := store.First(documents[store.Request](rows, err))
	if request != nil {
		request.Arguments = rows[0].bytes(1)
	}
	return request, err
}

func (r *reader) Requests(run string) (requests []*store.Request, err error) {
	var rows []row
	if run == "" {
		rows, err = r.query(bulkLimit, "SELECT id,run,doc FROM deadbolt.requests ORDER BY place")
	} else {
		rows, err = r.query(answerLimit, "SELECT id,run,doc FROM deadbolt.requests WHERE run=? ORDER BY place", run)
	}
	for _, row := range rows {
		requests = append(requests, store.ListedRequest(row.text(0), row.text(1), row[2]))
	}
	return requests, err
}

func (r *reader) Records(q store.Query, each func(*store.Record) error) error {
	// each may query too, so the rows cannot be streamed.
	for left := cmp.Or(int64(q.Limit), store.Forever); left > 0; left -= recordPage {
		rows, err := r.recordPage(q, min(left, recordPage))
		if err != nil {
			return err
		}
		for _, row := range rows {
			record := store.Record{
				Seq: row.integer(0), Chain: row.text(1), Run: row.text(2), Time: row.integer(3), Class: row.text(4), Kind: row.text(5),
				Payload: row[6], Premises: row.text(7), Note: string(row.bytes(9)),
			}
			if !row.null(8) {
				record.Dest = new(string(row.bytes(8)))
			}
			copy(record.Link[:], row.bytes(10))
			if q.Details {
				record.Detail = row.bytes(11)
			}
			if q.Backward {
				q.Through = record.Seq - 1
			} else {
				q.After = record.Seq
			}
			if err := each(&record); err != nil {
				return err
			}
		}
		if len(rows) < recordPage {
			break
		}
	}
	return nil
}

func (r *reader) recordPage(q store.Query, limit int64) ([]row, error) {
	sql, args := "SELECT * FROM deadbolt.records WHERE seq>? AND seq<=?", []any{q.After, q.Through}
	if q.Details {
		sql = "SELECT *,(SELECT detail FROM deadbolt.details d WHERE d.seq=r.seq) FROM deadbolt.records r WHERE seq>? AND seq<=?"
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
	if q.Unknown {
		sql += " AND chain<')' ORDER BY seq+0" // the sum keeps the planner from scanning every record in order
	} else {
		sql += " ORDER BY seq"
	}
	if q.Backward {
		sql += " DESC"
	}
	return r.query(bulkLimit, sql+" LIMIT ?", append(args, limit)...)
}
