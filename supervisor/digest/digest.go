// Package digest sums up what runs have done, with what needs an operator's
// attention first. It is the whole of deadbolt report and deadbolt show.
//
// [Make] reads runs and their tallies, so its cost does not grow with the evidence.
// [Tell] reads one run's records into a [Story], and [Story.Fold] fits that to a screen.
package digest

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A Digest covers the runs that were live at some time since a given one. Their
// counts are of their whole lives.
type Digest struct {
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until"`

	Calls  int64           `json:"calls"`
	Denied int64           `json:"denied"`
	Spend  admission.Money `json:"spend_usd"`
	// Models is the part of Spend that model requests cost, the dearest first.
	Models []admission.ModelSpend `json:"models"`
	// Unmetered counts the runs whose model spend Spend may leave out.
	Unmetered int `json:"unmetered_runs"`

	// Attention has the gravest findings first.
	Attention []Finding `json:"attention"`
	// Runs has those with findings first, and then the latest.
	Runs []Run `json:"runs"`
	// Denials has the most frequent first.
	Denials []Denial `json:"denials"`
	// Waiting has the requests that wait for an answer, without their arguments.
	Waiting []admission.InboxRequest `json:"waiting"`
}

// A Run is one run's part of a digest. Its counts leave out its descendants'.
type Run struct {
	ID     string          `json:"agent_id"`
	Name   string          `json:"name"`
	Host   string          `json:"host"`
	Parent string          `json:"parent_id"`
	State  admission.State `json:"state"`
	Reason string          `json:"reason"` // once it is over

	CreatedAt time.Time `json:"created_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
	Seconds   float64   `json:"seconds"` // that it ran, or has run so far; nothing if its row is unreadable

	Calls  int64           `json:"calls"`
	Denied int64           `json:"denied"`
	Spend  admission.Money `json:"spend_usd"`
	// Bill is the part of Spend that model requests cost.
	admission.Bill
	// Tools counts the allowed calls, the most used tool first.
	Tools []Use `json:"tools"`
	// Unknown counts the calls that a proxy saw begin and not end.
	Unknown []Use `json:"outcome_unknown"`
	// Withheld counts the allowed calls that a stop overtook, so that they never began.
	Withheld []Use `json:"withheld,omitzero"`
	// Report is set once the run's tree has been stopped.
	Report *supervisor.Report `json:"report,omitzero"`
}

// Use counts a run's calls of one tool.
type Use struct {
	Tool  string    `json:"tool"`
	Count int64     `json:"count"`
	Last  time.Time `json:"last"`
}

// A Denial counts one run's calls of one tool that were denied with one code.
type Denial struct {
	Run string `json:"agent_id"`
	admission.Tally
	// Why is the reason that the latest stored one was given, and Dest is where
	// that one reached. Only the first [Explained] denials have these.
	Why  string  `json:"why,omitzero"`
	Dest *string `json:"dest,omitzero"` // written by an agent
}

// Explained is how many of a digest's denials are looked up in the evidence.
const Explained = 20

// Make sums up the runs that filter selects.
func Make(ctx context.Context, gate *admission.Gate, filter admission.Filter) (*Digest, error) {
	d := &Digest{Since: filter.Since.UTC(), Until: time.Now().UTC()}
	runs, err := gate.Runs(ctx, filter)
	if err != nil {
		return nil, err
	}
	ids := make([]string, len(runs))
	for i, run := range runs {
		ids[i] = run.ID
	}
	tallies, err := gate.Operator().TalliesOf(ctx, ids)
	if err != nil {
		return nil, err
	}
	bills, err := gate.Operator().BillsOf(ctx, ids)
	if err != nil {
		return nil, err
	}
	for _, run := range runs {
		if lost(run) {
			// Its supervisor may have recorded the end, and left, since runs was read.
			run, err = gate.Run(ctx, run.ID)
			if err != nil {
				return nil, err
			}
			if run.Outcome == nil {
				run.State = control.StateLost
			}
		}
		d.add(run, tallies[run.ID], bills[run.ID])
	}

	info, err := gate.Operator().Info(ctx)
	if err != nil {
		return nil, err
	}
	d.Waiting, err = gate.Inbox(ctx, "")
	if err != nil {
		return nil, err
	}
	d.Waiting = slices.DeleteFunc(d.Waiting, func(r admission.InboxRequest) bool {
		_, selected := slices.BinarySearch(ids, r.Run)
		return !selected
	})
	d.examineGate(info)
	d.sort()
	return d, d.explain(ctx, gate)
}

// lost reports whether run's deadbolt processes died before they recorded its end.
func lost(run admission.Run) bool {
	if run.Owner == nil || run.Outcome != nil {
		return false
	}
	owner, err := registry.Decode(run.Owner)
	return err == nil && owner.Run == run.ID && owner.Lost()
}

func (d *Digest) add(run admission.Run, tallies []admission.Tally, bill admission.Bill) {
	r := Run{
		ID: run.ID, Name: run.Name, Host: run.Host, Parent: run.Parent, State: run.State, Reason: run.Reason,
		CreatedAt: run.CreatedAt, EndedAt: run.EndedAt, Spend: run.OwnSpend, Bill: bill,
	}
	if !run.CreatedAt.IsZero() {
		r.Seconds = max(0, cmp.Or(run.EndedAt, d.Until).Sub(run.CreatedAt).Truncate(time.Millisecond).Seconds())
	}
	if run.Outcome != nil {
		if report, err := outcome.DecodeReport(run.Outcome); err == nil && report.ID == run.ID {
			r.Report, r.Reason = &report, string(report.Reason)
		}
	}
	for _, t := range tallies {
		use := Use{t.Tool, t.Count, t.Last}
		switch t.Code {
		case "":
			if isModel(t) { // which the bill counts
				continue
			}
			r.Tools = append(r.Tools, use)
			r.Calls += t.Count
		case admission.CodeWithheld:
			r.Withheld = append(r.Withheld, use)
		case admission.CodeOutcomeUnknown:
			r.Unknown = append(r.Unknown, use)
		default:
			d.Denials = append(d.Denials, Denial{Run: run.ID, Tally: t})
			r.Denied += t.Count
		}
	}
	slices.SortStableFunc(r.Tools, func(a, b Use) int { return cmp.Compare(b.Count, a.Count) })
	d.Runs = append(d.Runs, r)
	d.Calls += r.Calls
	d.Denied += r.Denied
	d.Spend = min(d.Spend+r.Spend, admission.MaxMoney)
	d.examine(r, run)
	d.addBill(r, tallies)
}

func (d *Digest) sort() {
	slices.SortStableFunc(d.Attention, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Kind.rank(), b.Kind.rank()), b.at.Compare(a.at))
	})
	urgency := map[string]int{} // zero for a run without findings
	for _, f := range slices.Backward(d.Attention) {
		urgency[f.Run] = len(kinds) - f.Kind.rank()
	}
	slices.SortStableFunc(d.Runs, func(a, b Run) int {
		return cmp.Or(cmp.Compare(urgency[b.ID], urgency[a.ID]), b.CreatedAt.Compare(a.CreatedAt))
	})
	slices.SortStableFunc(d.Denials, func(a, b Denial) int { return cmp.Compare(b.Count, a.Count) })
}

func (d *Digest) explain(ctx context.Context, gate *admission.Gate) error {
	for i := range min(Explained, len(d.Denials)) {
		denial := &d.Denials[i]
		latest, err := gate.Operator().Latest(ctx, denial.Run, denial.Tally)
		if err != nil {
			return err
		}
		denial.Why, denial.Dest = latest.Note, latest.Dest
	}
	return nil
}
