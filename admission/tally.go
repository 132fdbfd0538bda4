package admission

import (
	"context"
	"sort"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Tally counts a run's own decisions on one tool with one result.
type Tally struct {
	Tool  string    `json:"tool"`
	Code  Code      `json:"code,omitzero"` // empty for allows
	Count int64     `json:"count"`
	Last  time.Time `json:"last"`
}

// TalliesOf returns the counts of each run's own decisions, by tool and code, read
// at one moment. They are kept as decisions are made, so the number of records
// does not matter.
func (g *Gate) TalliesOf(ctx context.Context, ids []string) (map[string][]Tally, error) {
	tallies := make(map[string][]Tally, len(ids))
	err := g.view(ctx, func(v *view) error {
		for _, id := range ids {
			rows, err := v.Tallies(id)
			if err != nil {
				return err
			}
			for _, row := range rows {
				tallies[id] = append(tallies[id], Tally{Tool: row.Tool, Code: Code(row.Code), Count: row.Count, Last: timeOf(row.Last)})
			}
		}
		return nil
	})
	return tallies, err
}

// Latest returns the newest decision that one of a run's tallies counts, which
// says why. It finds the record by its time, so it reads few others, and
// returns the zero Record if the clock has been set back across it.
func (g *Gate) Latest(ctx context.Context, id string, tally Tally) (latest Record, err error) {
	err = g.view(ctx, func(v *view) error {
		run, err := v.existing(id)
		if err != nil {
			return err
		}
		at := tally.Last.UnixMilli()
		q := store.Query{Chain: &run.Root, Run: id, After: run.FirstSeq - 1, Backward: true}
		if q.Through, err = v.seqAt(run, at); err != nil {
			return err
		}
		// Few at first: only records of the same millisecond can come between.
		for q.Limit = 16; latest.Seq == 0 && err == nil && q.Limit <= 4096; q.Limit *= 16 {
			err = v.Records(q, func(r *store.Record) error {
				if r.Kind == "decision" && r.Time == at && latest.Seq == 0 && decides(r, tally) {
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

func decides(r *store.Record, tally Tally) bool {
	var decision struct {
		Tool string `json:"tool"`
		Code Code   `json:"code"`
	}
	return json.Unmarshal(r.Payload, &decision) == nil && decision.Tool == tally.Tool &&
		(decision.Code == tally.Code || decision.Code == "ok" && tally.Code == "")
}
