package admission

import (
	"fmt"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Limits of the evidence that denied calls can cause. They hold for each run,
// and for all unknown runs together on each day.
const (
	// MaxStoredDenials is how many denials are stored one by one. Of the later
	// ones, only those are that begin a new [Tally] or double the count.
	MaxStoredDenials = 256
	// MaxDeniedTallies is how many tallies of denials name their tool. Further
	// tools are counted together as OtherTools.
	MaxDeniedTallies = 32
	OtherTools       = "(other tools)"

	maxRecordedDest = 512
)

// recordDecision writes the evidence of an admission. run is nil for an unknown one.
func (t *txn) recordDecision(run *store.Run, req *attempt, v verdict) (err error) {
	if run == nil {
		run, err = t.unknownRun()
		if err != nil {
			return err
		}
	}
	decision := payload{Run: req.Run, Tool: req.Tool, CallKind: req.Kind, Outcome: "allow", Code: "ok", Cost: v.cost, ApprovalUsed: v.useApproval}
	note := v.detail
	if v.note != "" {
		note += ": " + v.note
	}
	if v.code == "" {
		t.tally(run.ID, req.tallied(), "", 1)
	} else {
		count, first, err := t.countDenial(run, req.tallied(), v.code)
		doubled := count&(count-1) == 0
		if err != nil || count > MaxStoredDenials && !first && !doubled {
			return err
		}
		decision.Outcome, decision.Code, decision.Cost = "deny", v.code, 0
		if count >= MaxStoredDenials {
			decision.Denials = count
			note = fmt.Sprintf("%s; past %d, most denials are only counted", note, MaxStoredDenials)
		}
	}
	var dest *string
	if req.Dest != nil {
		dest = new(text.Shorten(*req.Dest, maxRecordedDest))
	}
	attempt := payload{Run: req.Run, Tool: req.Tool, CallKind: req.Kind}
	premises := t.write(run, evidence.Attempt, attempt, store.Record{Dest: dest, Note: callNote(req.ID, "")})
	if v.code == CodePurposeExceeded {
		if clip := clipOf(run, req.Tool); clip != nil && clip.CID != "" && req.Kind == policy.ToolCall {
			premises = clip.CID + "," + premises
		}
		inferred := payload{Tool: req.Tool, Breaker: v.code}
		t.write(run, evidence.PurposeExceeded, inferred, store.Record{Premises: premises, Note: callNote(req.ID, "")})
	}
	r := store.Record{Dest: dest, Note: callNote(req.ID, note)}
	if req.recorded {
		r.Detail, decision.DetailHash = storedDetail{Detail: req.detail()}.seal()
	}
	t.write(run, evidence.Decision, decision, r)
	return nil
}

// recordAsked is recordDecision for a call that may have been before an operator, as q
// says. Such a call is decided more than once, and its run's tallies count only how it ends.
func (t *txn) recordAsked(run *store.Run, req *attempt, v verdict, q *question) error {
	known := q != nil && q.request != nil
	if known && v.askable && req.repeated && !req.waited && q.request.State != string(Approved) {
		return nil // the denial that it repeats is on record
	}
	// A caller's word is not enough to take a denial back, or an agent could undo them all.
	if req.waited || known && (v.useGrant || v.useApproval) {
		if err := t.retract(run, req.tallied()); err != nil {
			return err
		}
	}
	return t.recordDecision(run, req, v)
}

// retract takes back one of a tool's denials for want of an approval.
func (t *txn) retract(run *store.Run, tool string) error {
	tallies, err := t.Tallies(run.ID)
	for _, name := range []string{tool, OtherTools} {
		at := slices.IndexFunc(tallies, func(c store.Tally) bool { return c.Tool == name && Code(c.Code) == CodeNeedsHuman })
		if at >= 0 {
			back := tallies[at]
			back.Count = -min(1, back.Count)
			t.changes.Tallies = append(t.changes.Tallies, back)
			break
		}
	}
	return err
}

// countDenial tallies a denial. It returns how many the run has had, this one
// included, and whether it is the first of its tally.
func (t *txn) countDenial(run *store.Run, tool string, code Code) (count int64, first bool, err error) {
	tallies, err := t.Tallies(run.ID)
	tool, count, first = placeDenial(tallies, tool, code)
	t.tally(run.ID, tool, code, 1)
	return count, first, err
}

// placeDenial returns the name under which a denial joins a run's tallies, and what countDenial does.
func placeDenial(tallies []store.Tally, tool string, code Code) (name string, count int64, first bool) {
	rows, named, pooled := 0, false, false
	for _, tally := range tallies {
		if !isDenial(Code(tally.Code)) {
			continue
		}
		rows++
		count += tally.Count
		if Code(tally.Code) == code {
			named = named || tally.Tool == tool
			pooled = pooled || tally.Tool == OtherTools
		}
	}
	if !named && rows >= MaxDeniedTallies {
		tool, named = OtherTools, pooled
	}
	return tool, count + 1, !named
}

// isDenial reports whether a tally with this code counts denials.
func isDenial(code Code) bool {
	return code != "" && code != CodeOutcomeUnknown && code != CodeWithheld
}

func (t *txn) tally(run, tool string, code Code, count int64) {
	t.changes.Tallies = append(t.changes.Tallies, store.Tally{Run: run, Tool: tool, Code: string(code), Count: count, Last: t.now.Wall})
}
