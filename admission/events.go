package admission

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Record is one record of the evidence, as [Gate.Events] gives it.
type Record = evidence.Record

// EventFilter selects records for [Gate.Events].
type EventFilter = evidence.Filter

// callNote is the note of a call's record. The id goes there because the chain
// covers the note, while payloads stay as DeadBolt 2.0 has them.
func callNote(callID, why string) string { return "[" + callID + "]" + why }

func publicRecord(r *store.Record) Record {
	record := Record{
		Seq: r.Seq, Time: timeOf(r.Time), Run: r.Run, Class: r.Class, Kind: evidence.Kind(r.Kind), Payload: slices.Clone(r.Payload),
		Dest: r.Dest, CID: contentID(r), Link: chain.Digest(r.Link).String(),
	}
	if r.Premises != "" {
		record.Premises = strings.Split(r.Premises, ",")
	}
	record.CallID, record.Note = splitNote(r)
	return record
}

// splitNote undoes callNote.
func splitNote(r *store.Record) (callID, why string) {
	if isImported(r) { // its note is a number, and no reason
		return "", ""
	}
	// An operator's reason may begin with anything.
	if !strings.HasPrefix(r.Note, "[") || r.Kind == string(evidence.Halt) || r.Kind == string(evidence.RequestDeny) {
		return "", r.Note
	}
	callID, why, _ = strings.Cut(r.Note[1:], "]")
	return callID, why
}

const (
	pageLength = 512
	// Admissions send no notices, which would slow each of them.
	followEvery = 100 * time.Millisecond
)

// Events calls each for the selected records, oldest first, and stops at its
// first error. It holds no lock while it waits for each, and only one page of
// records. With Follow it rides out a short outage of the store, and returns the
// context's error.
func (g *Gate) Events(ctx context.Context, f EventFilter, each func(Record) error) error {
	c := &cursor{EventFilter: f}
	if err := g.view(ctx, c.start); err != nil {
		return err
	}
	var away outage
	for {
		page, err := g.readPage(ctx, c)
		retry := away.ridesOut(err) && f.Follow
		if err != nil && !retry {
			return cmp.Or(ctx.Err(), err)
		}
		for _, record := range page {
			if err := each(record); err != nil {
				return err
			}
		}
		if !c.atEnd && !retry {
			continue
		}
		if !f.Follow {
			return nil
		}
		select {
		case <-time.After(followEvery):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// readPage moves the cursor only if it succeeds, so that a retry skips nothing.
func (g *Gate) readPage(ctx context.Context, c *cursor) (page []Record, err error) {
	moved := *c
	if err := moved.findHorizon(ctx, g.store); err != nil {
		return nil, unavailable(err)
	}
	err = g.view(ctx, func(v *view) (err error) {
		page, err = moved.next(v)
		return err
	})
	if err != nil {
		return nil, err
	}
	*c = moved
	return page, nil
}

// cursor pages through the records of a filter. After moves as it goes.
type cursor struct {
	EventFilter
	top     *store.Run // nil for the whole store
	through int64
	horizon int64           // no record up to this is still to come
	early   bool            // it is still among the denials from before the run was made
	members map[string]bool // whether each run met so far is below top
	atEnd   bool
}

func (c *cursor) start(v *view) (err error) {
	c.through, err = v.LastSeq()
	if err != nil {
		return err
	}
	if c.Run != "" {
		c.top, err = v.existing(c.Run)
		if errors.Is(err, ErrNotFound) {
			err = c.startUnknown(v, err)
		}
		if err != nil {
			return err
		}
		if !c.Children {
			c.through = c.top.LastSeq
		}
		c.early, c.members = c.After < c.top.FirstSeq, map[string]bool{}
	}
	if c.Last > 0 {
		err = c.rewind(v)
	}
	if c.Follow {
		c.through = store.Forever
	}
	return err
}

// startUnknown selects the denials of an id that has no run. If there are none,
// it returns notFound.
func (c *cursor) startUnknown(v *view, notFound error) error {
	err := v.Records(store.Query{Unknown: true, Run: c.Run, Through: store.Forever, Limit: 1}, func(*store.Record) error {
		c.top, notFound = &store.Run{ID: c.Run, Root: c.Run, Meter: store.Meter{FirstSeq: store.Forever}}, nil
		return nil
	})
	return cmp.Or(err, notFound)
}

// findHorizon keeps a cursor over all chains from passing a record that has its
// number but is not committed yet. One chain is always committed in order.
func (c *cursor) findHorizon(ctx context.Context, s store.Store) (err error) {
	if c.top != nil {
		c.horizon = store.Forever
	} else if c.horizon == 0 || c.atEnd {
		c.horizon, err = s.Settled(ctx)
	}
	return err
}

// rewind moves After to just before the last c.Last records.
func (c *cursor) rewind(v *view) error {
	q, wanted := c.query(false), c.Last
	for q.Backward = true; wanted > 0; {
		q.Limit = min(wanted, pageLength)
		before := q.Through
		err := v.Records(q, func(r *store.Record) error {
			selected, err := c.selects(v, r)
			q.Through = r.Seq - 1
			if selected {
				wanted--
			}
			return err
		})
		if err != nil || q.Through == before {
			c.early = false
			return err
		}
	}
	c.After, c.early = q.Through, false
	return nil
}

func (c *cursor) query(early bool) store.Query {
	q := store.Query{After: c.After, Through: c.through, Limit: pageLength}
	switch {
	case c.top == nil:
	case early:
		q.Unknown, q.Run, q.Through = true, c.Run, c.top.FirstSeq
	default:
		q.Chain, q.After = &c.top.Root, max(c.After, c.top.FirstSeq-1)
		if !c.Children {
			q.Run = c.Run
		}
	}
	return q
}

func (c *cursor) next(v *view) (page []Record, err error) {
	read, q := 0, c.query(c.early)
	q.Through = min(q.Through, c.horizon)
	err = v.Records(q, func(r *store.Record) error {
		selected, err := c.selects(v, r)
		if selected {
			page = append(page, publicRecord(r))
		}
		c.After = r.Seq
		read++
		return err
	})
	c.atEnd = read < pageLength && !c.early
	c.early = c.early && read == pageLength
	return page, err
}

func (c *cursor) selects(v *view, r *store.Record) (bool, error) {
	if c.top == nil || r.Run == c.Run || c.top.ID == c.top.Root {
		return true, nil
	}
	member, known := c.members[r.Run]
	if !known {
		line, err := v.ancestry(v.existing(r.Run))
		if err != nil {
			return false, err
		}
		member = slices.Contains(idsOf(line), c.Run)
		c.members[r.Run] = member
	}
	return member, nil
}
