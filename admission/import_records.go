package admission

import (
	"cmp"
	"fmt"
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
	err := m.old.Records(m.ctx, m.through, func(old *store.Record) error {
		p, err := Record{Payload: old.Payload}.Fields()
		if err != nil || !ValidToken(p.Run) || !slices.Contains(oldKinds, old.Kind) {
			return fmt.Errorf("record %d is of an unknown kind or form", old.Seq)
		}
		// What a descendant has spent there would be missing from the budget here.
		if live := m.liveAbove[p.Run]; live == p.Run || live != "" && old.Kind == string(evidence.Spend) {
			return errLiveInBoth(live)
		}
		// The page is full before this record, so that the commit has the last one for the mirror.
		if len(m.changes.Records) >= 4*pageLength {
			if err := cmp.Or(m.err, m.tx.Write(&store.Changes{Records: m.changes.Records})); err != nil {
				return unavailable(err)
			}
			m.changes.Records = nil
		}
		return unavailable(m.addRecord(*old, &p))
	})
	for _, tallies := range m.tallies {
		m.changes.Tallies = append(m.changes.Tallies, tallies...)
	}
	return err
}

func (m *importer) addRecord(r store.Record, p *payload) error {
	kind := evidence.Kind(r.Kind)
	if _, hasRow := m.liveAbove[p.Run]; !hasRow && (kind == evidence.Lease || kind == evidence.Kill) {
		// Its row is gone, but its id stays used.
		m.unknown = ""
		err := m.addRun(&store.Run{ID: p.Run, Root: p.Run, Created: r.Time, Killed: r.Time, Ended: r.Time, Reason: ReasonKilled})
		if err != nil {
			return err
		}
	}
	run, err := m.runOfRecord(p.Run)
	if run != nil && kind == evidence.Lease && run.Owner == nil && m.dirty[run] {
		run.Created = min(run.Created, r.Time)
	}
	if run != nil && kind == evidence.Decision {
		err = m.count(run, p, r.Time)
	}
	if err != nil {
		return err
	}
	m.through, m.added.Records = r.Seq, m.added.Records+1
	r.Run, r.Note = p.Run, oldNumber+strconv.FormatInt(r.Seq, 10)
	m.link(run, r)
	return nil
}

// runOfRecord is lookup, except that a streak of denials of one unknown id asks the store once.
func (m *importer) runOfRecord(id string) (*store.Run, error) {
	if id == m.unknown {
		return nil, nil
	}
	run, err := m.lookup(id)
	if run == nil {
		m.unknown = id
	}
	return run, err
}

// count adds an old decision to the calls and the tallies of run.
func (m *importer) count(run *store.Run, p *payload, at int64) error {
	tallies := m.tallies[run.ID]
	tally := store.Tally{Run: run.ID, Tool: p.Tool, Count: 1, Last: at}
	if p.Outcome == "allow" {
		line, err := m.lineage(run)
		if err != nil {
			return err
		}
		m.charge(line, 0, 1)
	} else {
		tally.Code = string(p.Code)
		tally.Tool, _, _ = placeDenial(tallies, p.Tool, p.Code)
	}
	m.tallies[run.ID] = store.AddTally(tallies, tally)
	return nil
}
