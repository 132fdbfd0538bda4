package admission

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// oldNumber begins the note of an imported record, and is followed by the number
// that it had. Its content id, by which others name it, covers that number.
const oldNumber = "imported record "

// oldKinds are the kinds of records that DeadBolt 2.0 writes.
var oldKinds = strings.Fields(`lease tool_attempt purpose_exceeded decision kill pause resume clip approve policy spend supervisor_renew
	credential_issue supervisor_credential_issue credential_revoke supervisor_credential_revoke
	action_requirement action_approve action_consume action_revoke`)

func isImported(r *store.Record) bool {
	return strings.HasPrefix(r.Note, oldNumber) && slices.Contains(oldKinds, r.Kind) // none of which has a note from outside
}

// contentID returns the id that r was first given.
func contentID(r *store.Record) string {
	if isImported(r) {
		r = new(*r)
		r.Seq, _ = strconv.ParseInt(r.Note[len(oldNumber):], 10, 64)
	}
	return chain.CID(r).String()
}

// addRecords links the old evidence into the chains, a page at a time.
func (m *importer) addRecords() error {
	flush := func() error {
		err := m.tx.Write(&store.Changes{Records: m.changes.Records, Tallies: m.changes.Tallies})
		m.changes.Records, m.changes.Tallies = nil, nil
		return unavailable(cmp.Or(m.err, err))
	}
	return m.old.Records(m.ctx, m.through, func(old *store.Record) error {
		p, err := Record{Payload: old.Payload}.Fields()
		if err != nil || !ValidToken(p.Run) || !slices.Contains(oldKinds, old.Kind) {
			return errors.New("record " + strconv.FormatInt(old.Seq, 10) + " is of an unknown kind or form")
		}
		if m.present[p.Run] {
			return errLiveInBoth(p.Run)
		}
		// The page is full before this record, so that the commit has the last one for the mirror.
		if len(m.changes.Records) >= 4*pageLength {
			if err := flush(); err != nil {
				return err
			}
		}
		return unavailable(m.addRecord(*old, p))
	})
}

func (m *importer) addRecord(r store.Record, p payload) error {
	kind := evidence.Kind(r.Kind)
	run, err := m.lookup(p.Run)
	if err == nil && run == nil && (kind == evidence.Lease || kind == evidence.Kill) {
		// Its row is gone, but its id stays used.
		run = &store.Run{ID: p.Run, Root: p.Run, Created: r.Time, Killed: r.Time, Ended: r.Time, Reason: ReasonKilled}
		err = m.insert(run)
	}
	if err != nil {
		return err
	}
	if run != nil && kind == evidence.Lease && run.Owner == nil && m.dirty[run] {
		run.Created = min(run.Created, r.Time)
	}
	if run != nil && kind == evidence.Decision {
		tally := store.Tally{Run: run.ID, Tool: p.Tool, Code: string(p.Code), Count: 1, Last: r.Time}
		if p.Outcome == "allow" {
			line, err := m.lineage(run)
			if err != nil {
				return err
			}
			m.charge(line, 0, 1)
			tally.Code = ""
		}
		m.changes.Tallies = append(m.changes.Tallies, tally)
	}
	m.through, m.added.Records = r.Seq, m.added.Records+1
	r.Run, r.Note = p.Run, oldNumber+strconv.FormatInt(r.Seq, 10)
	m.link(run, r)
	return nil
}
