package admission

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Entry is a record that has been decoded, with its [Detail].
type Entry struct {
	Time   time.Time // of a start, a little before that of its record
	Run    string
	Kind   evidence.Kind
	CallID string
	Note   string
	Dest   *string
	// Fields may be shared between entries. It lacks DetailHash.
	Fields *evidence.Payload
	Detail Detail
}

// Entries calls each for the records of a run and its descendants, oldest first
// and as of one moment. It leaves out attempts, which their decisions repeat. It
// is the only way to read what [Policy.Record] has kept. The Entry is reused.
func (o Operator) Entries(ctx context.Context, id string, each func(*Entry)) error {
	return o.gate.view(ctx, func(v *view) error {
		v.lenient = true
		c := &cursor{EventFilter: EventFilter{Run: id, Children: true}}
		if err := c.start(v); err != nil {
			return err
		}
		q := c.query(false)
		q.Limit, q.Details, q.Except = 0, true, string(evidence.Attempt)
		decoder := entryDecoder{payloads: map[string]*evidence.Payload{}}
		return v.Records(q, func(r *store.Record) error {
			selected, err := c.selects(v, r)
			if !selected {
				return err
			}
			if err := decoder.decode(r); err != nil {
				return fmt.Errorf("record %d is damaged; run 'deadbolt verify'", r.Seq)
			}
			each(&decoder.entry)
			return ctx.Err()
		})
	})
}

// entryDecoder decodes each distinct payload once: but for their hashes, a
// night's calls have only a few.
type entryDecoder struct {
	entry    Entry
	detail   storedDetail
	payloads map[string]*evidence.Payload
	key      []byte
}

func (d *entryDecoder) decode(r *store.Record) error {
	d.key = append(d.key[:0], r.Payload...)
	if r.Detail != nil {
		before, rest, _ := bytes.Cut(r.Payload, []byte(detailMember))
		_, after, _ := bytes.Cut(rest, []byte(`"`))
		d.key = append(d.key[:len(before)], after...)
	}
	fields := d.payloads[string(d.key)]
	if fields == nil {
		p, err := Record{Payload: r.Payload}.Fields()
		if err != nil {
			return err
		}
		p.DetailHash = ""
		fields = &p
		d.payloads[string(d.key)] = fields
	}
	d.entry = Entry{Time: timeOf(r.Time), Run: r.Run, Kind: evidence.Kind(r.Kind), Dest: r.Dest, Fields: fields}
	d.entry.CallID, d.entry.Note = splitNote(r)
	if r.Detail == nil {
		return nil
	}
	d.detail = storedDetail{}
	err := json.Unmarshal(r.Detail[min(saltSize, len(r.Detail)):], &d.detail, anyText)
	d.entry.Detail, d.entry.Time = d.detail.Detail, timeOf(r.Time-d.detail.Lag)
	return err
}
