package admission

import (
	"cmp"
	"context"
	"sort"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Tally counts a run's own calls of one tool with one result. A call that waits for an
// operator is counted as needs_human until it has another.
type Tally struct {
	Tool  string    `json:"tool"`
	Code  Code      `json:"code,omitzero"` // empty for allows
	Count int64     `json:"count"`
	Last  time.Time `json:"last"`
}

// TalliesOf returns the counts of each run's own decisions, by tool and code, read
// at one moment. They are kept as decisions are made, so the number of records
// does not matter.
func (o Operator) TalliesOf(ctx context.Context, ids []string) (map[string][]Tally, error) {
	tallies := make(map[string][]Tally, len(ids))
	err := o.gate.view(ctx, func(v *view) error {
		for _, id := range ids {
			rows, err := v.Tallies(id)
			if err != nil {
				return err
			}
			for _, row := range rows {
				if row.Count == 0 { // its calls were all approved in the end
					continue
				}
				tallies[id] = append(tallies[id], Tally{Tool: row.Tool, Code: Code(row.Code), Count: row.Count, Last: timeOf(row.Last)})
			}
		}
		return nil
	})
	return tallies, err
}

// Latest returns the newest stored decision that one of a run's tallies counts, which
// says why. It finds the record by its time, so it reads few others, and
// returns the zero Record if it is not among them.
func (o Operator) Latest(ctx context.Context, id string, tally Tally) (latest Record, err error) {
	err = o.gate.view(ctx, func(v *view) error {
		run, err := v.existing(id)
		if err != nil {
			return err
		}
		at := tally.Last.UnixMilli()
		q := store.Query{Chain: &run.Root, Run: id, After: run.FirstSeq - 1, Backward: true}
		q.Through, err = v.seqAt(run, at)
		if err != nil {
			return err
		}
		// Few at first: unless later denials were only counted, it is among the last.
		for q.Limit = 16; latest.Seq == 0 && err == nil && q.Limit <= 4096; q.Limit *= 16 {
			err = v.Records(q, func(r *store.Record) error {
				if r.Kind == string(evidence.Decision) && latest.Seq == 0 && decides(publicRecord(r), tally) {
					latest = publicRecord(r)
				}
				return nil
			})
		}
		return err
	})
	return latest, err
}

// seqAt returns the number after which the records of run are later than at.
func (v *view) seqAt(run *store.Run, at int64) (seq int64, err error) {
	n := sort.Search(int(run.LastSeq-run.FirstSeq+1), func(i int) bool {
		later := true
		q := store.Query{Chain: &run.Root, After: run.FirstSeq + int64(i) - 1, Through: store.Forever, Limit: 1}
		if err == nil {
			err = v.Records(q, func(r *store.Record) error {
				later = r.Time > at
				return nil
			})
		}
		return later
	})
	return run.FirstSeq + int64(n) - 1, err
}

func decides(r Record, tally Tally) bool {
	p, err := r.Fields()
	call := attempt{Request: Request{Tool: p.Tool, Kind: p.CallKind}}
	return err == nil && (call.tallied() == tally.Tool || tally.Tool == OtherTools) && p.Code == cmp.Or(tally.Code, "ok")
}
