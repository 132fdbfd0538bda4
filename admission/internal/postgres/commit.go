package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// bulkSize is the length from which a commit may take longer than answerLimit.
const bulkSize = 64 << 10

// commit sends what is still to be written and ends the transaction, in one message.
func (t *tx) commit() error {
	if !t.wrote && len(t.wake) == 0 {
		return nil
	}
	if err := t.ctx.Err(); err != nil {
		return err
	}
	s := &t.unsent
	s.add("COMMIT;")
	// Notices follow in a transaction of their own. One that sends any holds a
	// lock of the whole server while it commits, and so while the disk works.
	if len(t.wake) > 0 {
		channels := []string{channelOf("")}
		for _, root := range t.wake {
			channels = append(channels, channelOf(root))
		}
		s.add("SELECT 'committed';SELECT count(pg_notify(c,'')) FROM unnest(?) c", channels)
	}
	limit := answerLimit
	if len(s.sql) > bulkSize || t.bulk {
		limit = bulkLimit
	}
	// To give up now would only leave the result unknown.
	rows, err := t.c.query(context.WithoutCancel(t.ctx), limit, t.begin+string(s.sql))
	for _, row := range rows {
		if row.text(0) == "committed" {
			return nil
		}
	}
	// Only an error that leaves the session alive proves that nothing was committed.
	if f := faultOf(err); f != nil && t.wrote {
		f.doubt = t.c.pg.IsClosed() && !f.conflict()
	}
	return err
}

// script is statements to be sent together.
type script struct {
	sql   []byte
	calls int // in the last statement
	rows  int // that the statements will return
	err   error
}

func (s *script) add(sql string, args ...any) { s.sql, s.calls = appendBound(s.sql, sql, args...), 0 }

// call adds a call of a function. Neighbours share a statement, which saves the
// server a good part of its work.
func (s *script) call(function string, args ...any) {
	const most = 64
	if s.calls%most == 0 {
		s.sql = append(s.sql, "SELECT "...)
		s.rows++
	} else {
		s.sql[len(s.sql)-1] = ','
	}
	s.sql, s.calls = append(appendBound(s.sql, function, args...), ';'), s.calls+1
}

func (s *script) encode(row any) string {
	doc, err := store.Encode(row)
	s.err = errors.Join(s.err, err)
	return string(doc)
}

// write queues the statements for changes. They go with the next message, so the
// later jobs of a transaction see them at no cost of a round trip.
func (t *tx) write(changes *store.Changes) {
	s := &t.unsent
	before := len(s.sql)
	t.writeRows(s, changes)
	for _, run := range slices.Concat(changes.Runs, changes.Meters) {
		t.runs[run.ID] = new(*run)
	}
	t.wrote = t.wrote || len(s.sql) > before
	t.bulk = t.bulk || len(changes.DropRecords) > 0
	t.wake = append(t.wake, changes.Wake...)
}

func (t *tx) writeRows(s *script, changes *store.Changes) {
	for _, p := range changes.DropRecords {
		s.add("DELETE FROM deadbolt.records WHERE chain=? AND seq<=?;", p.Chain, p.Through)
	}
	if len(changes.DropTallies) > 0 {
		clear(t.tallies)
		s.add("DELETE FROM deadbolt.tallies WHERE run=ANY(?);", changes.DropTallies)
	}
	for _, r := range changes.Runs {
		if t.runs[r.ID] != nil {
			s.call("deadbolt.put_run(?,?,?,?,?,?,?,?,?,?,?,?)",
				r.ID, r.Calls, r.Spent, r.OwnSpent, r.FirstSeq, r.LastSeq, r.Chain.Len, r.Chain.Seq, r.Chain.Link[:],
				r.Name, r.Until, s.encode(r))
			continue
		}
		// If another host makes a run of this id first, the change is decided anew.
		s.add("INSERT INTO deadbolt.runs VALUES(?,?,?,?,?,?,?,?,?,?,?,?,?,?);", r.ID, r.Root, r.Parent, r.Name, r.Until,
			r.Calls, r.Spent, r.OwnSpent, r.FirstSeq, r.LastSeq, r.Chain.Len, r.Chain.Seq, r.Chain.Link[:], s.encode(r))
	}
	for _, r := range changes.Meters {
		if t.runs[r.ID] == nil {
			s.err = fmt.Errorf("run %s was changed without its lock", r.ID)
		}
		s.call("deadbolt.put_meter(?,?,?,?,?,?,?,?,?)",
			r.ID, r.Calls, r.Spent, r.OwnSpent, r.FirstSeq, r.LastSeq, r.Chain.Len, r.Chain.Seq, r.Chain.Link[:])
	}
	if changes.Ledger != nil {
		s.add("UPDATE deadbolt.ledger SET doc=?;", s.encode(changes.Ledger))
	}
	for _, r := range changes.Records {
		var dest []byte
		if r.Dest != nil {
			dest = append([]byte{}, *r.Dest...)
		}
		s.call("deadbolt.add_record(?,?,?,?,?,?,?,?,?,?,?)",
			r.Seq, r.Chain, r.Run, r.Time, r.Class, r.Kind, string(r.Payload), r.Premises, dest, append([]byte{}, r.Note...), r.Link[:])
		if r.Detail != nil {
			s.call("deadbolt.add_detail(?,?)", r.Seq, r.Detail)
		}
	}
	for _, tally := range changes.Tallies {
		s.call("deadbolt.add_tally(?,?,?,?,?)", tally.Run, tally.Tool, tally.Code, tally.Count, tally.Last)
		if loaded, ok := t.tallies[tally.Run]; ok {
			t.tallies[tally.Run] = store.AddTally(loaded, tally)
		}
	}
	for _, b := range changes.Bills {
		s.add("INSERT INTO deadbolt.bills VALUES(?,?) ON CONFLICT(run) DO UPDATE SET doc=excluded.doc;", b.Run, s.encode(b))
	}
	for _, c := range changes.Credentials {
		s.add("INSERT INTO deadbolt.credentials VALUES(?,?,?) ON CONFLICT(hash) DO UPDATE SET doc=excluded.doc;", c.Hash, c.ID, s.encode(c))
	}
	for _, g := range changes.Grants {
		s.add("INSERT INTO deadbolt.grants VALUES(?,?,?) ON CONFLICT(run,nonce) DO UPDATE SET doc=excluded.doc;",
			g.Run, g.Nonce, s.encode(g))
	}
	if len(changes.DropRequests) > 0 {
		s.add("DELETE FROM deadbolt.requests WHERE id=ANY(?);", changes.DropRequests)
	}
	for _, r := range changes.Requests {
		s.add("INSERT INTO deadbolt.requests(id,run,doc,arguments) VALUES(?,?,?,?) "+
			"ON CONFLICT(id) DO UPDATE SET doc=excluded.doc,arguments=excluded.arguments;", r.ID, r.Run, s.encode(r), r.Arguments)
	}
}
