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
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A Digest covers the runs that were live at some time since a given one. Their
// counts are of their whole lives.
type Digest struct {
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until"`

	// Calls counts the allowed tool calls, and Denied the calls of any kind that were not
	// let through. One that was approved in the end, or still waits, is not among those.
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
	// Condition puts those into words.
	Condition Condition `json:"condition"`
	control.Circumstances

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
	Report *outcome.Report `json:"report,omitzero"`

	limited string // the limit that it reached, in words that follow its name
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
	runs, err := gate.Runs(ctx, filter)
	if err != nil {
		return nil, err
	}
	d, err := Of(ctx, gate, runs)
	if d != nil {
		d.Since = filter.Since.UTC()
	}
	return d, err
}

// Of sums up the given runs.
func Of(ctx context.Context, gate *admission.Gate, runs []admission.Run) (*Digest, error) {
	d := &Digest{Until: time.Now().UTC()}
	statuses, err := control.Describe(ctx, gate, runs)
	if err != nil {
		return nil, err
	}
	ids, selected := make([]string, len(runs)), make(map[string]bool, len(runs))
	for i, run := range runs {
		ids[i], selected[run.ID] = run.ID, true
	}
	tallies, err := gate.Operator().TalliesOf(ctx, ids)
	if err != nil {
		return nil, err
	}
	info, err := gate.Operator().Info(ctx)
	if err != nil {
		return nil, err
	}
	d.Waiting, err = gate.Inbox(ctx, "")
	if err != nil {
		return nil, err
	}
	d.Waiting = slices.DeleteFunc(d.Waiting, func(r admission.InboxRequest) bool { return !selected[r.Run] })
	for _, request := range d.Waiting {
		excuse(tallies[request.Run], request)
	}
	for i, run := range runs {
		d.add(run, statuses[i], tallies[run.ID])
		if !selected[run.Parent] { // the gate counts a call once, even if a hook and a nested proxy both ask
			d.Calls += run.Calls
		}
	}
	slices.SortStableFunc(d.Denials, func(a, b Denial) int { return cmp.Compare(b.Count, a.Count) })
	if err := cmp.Or(d.explain(ctx, gate), d.explainHalts(ctx, gate)); err != nil {
		return nil, err
	}
	denials := map[string][]Denial{}
	for _, denial := range d.Denials {
		denials[denial.Run] = append(denials[denial.Run], denial)
	}
	for i, run := range runs {
		d.examine(&d.Runs[i], run, denials[run.ID], refusedAtCap(d.Runs[i], tallies[run.ID]))
	}
	d.examineGate(info)
	d.sort()
	return d, nil
}

// excuse takes a call that waits for an answer out of its run's denials.
func excuse(tallies []admission.Tally, waiting admission.InboxRequest) {
	for i, t := range tallies {
		name, _ := splitTallied(t.Tool)
		if t.Code == admission.CodeNeedsHuman && t.Count > 0 && name == waiting.Tool {
			tallies[i].Count--
			return
		}
	}
}

// splitTallied splits the name under which a call is tallied, such as "git (start)".
func splitTallied(tallied string) (name string, kind policy.Kind) {
	name, rest, _ := strings.Cut(strings.TrimSuffix(tallied, ")"), " (")
	if rest == "" {
		return tallied, policy.ToolCall
	}
	return name, policy.Kind(rest)
}

func (d *Digest) add(run admission.Run, s control.Status, tallies []admission.Tally) {
	r := Run{
		ID: s.ID, Name: s.Name, Host: s.Host, Parent: s.Parent, State: run.State, Reason: s.Reason,
		Condition: ConditionOf(s), Circumstances: s.Circumstances,
		CreatedAt: s.CreatedAt, EndedAt: s.EndedAt, Spend: run.OwnSpend, Bill: s.Bill, Report: s.Report,
	}
	if s.State == control.StateLost {
		r.State = s.State
	}
	if !run.CreatedAt.IsZero() {
		r.Seconds = max(0, cmp.Or(run.EndedAt, d.Until).Sub(run.CreatedAt).Truncate(time.Millisecond).Seconds())
	}
	for _, t := range tallies {
		use := Use{t.Tool, t.Count, t.Last}
		switch _, kind := splitTallied(t.Tool); {
		case t.Count <= 0, t.Code == "" && kind != policy.ToolCall:
		case t.Code == "":
			r.Tools = append(r.Tools, use)
			r.Calls += t.Count
		case t.Code == admission.CodeWithheld:
			r.Withheld = append(r.Withheld, use)
		case t.Code == admission.CodeOutcomeUnknown:
			r.Unknown = append(r.Unknown, use)
		default:
			d.Denials = append(d.Denials, Denial{Run: run.ID, Tally: t})
			r.Denied += t.Count
		}
	}
	slices.SortStableFunc(r.Tools, func(a, b Use) int { return cmp.Compare(b.Count, a.Count) })
	d.Runs = append(d.Runs, r)
	d.Denied += r.Denied
	d.Spend = min(d.Spend+r.Spend, admission.MaxMoney)
	d.addBill(r)
}

// Labels calls each run by its name, with its id if another shares that.
func (d *Digest) Labels() map[string]string {
	labels, bearers := map[string]string{}, map[string]int{}
	for _, run := range d.Runs {
		bearers[run.Name]++
	}
	for _, run := range d.Runs {
		labels[run.ID] = cmp.Or(run.Name, run.ID)
		if run.Name != "" && bearers[run.Name] > 1 {
			labels[run.ID] += " (" + run.ID + ")"
		}
	}
	return labels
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
	labels := d.Labels()
	for i, f := range d.Attention {
		d.Attention[i].Name = labels[f.Run]
	}
}

func (d *Digest) explain(ctx context.Context, gate *admission.Gate) error {
	for i := range min(Explained, len(d.Denials)) {
		denial := &d.Denials[i]
		latest, err := gate.Operator().Latest(ctx, denial.Run, denial.Tally)
		if err != nil {
			return err
		}
		denial.Why, denial.Dest = strings.TrimPrefix(latest.Note, "run "+denial.Run+" denies it: "), latest.Dest
		if denial.Code == admission.CodeNeedsHuman {
			refusal, err := gate.Operator().LatestRefusal(ctx, denial.Run, denial.Tally)
			if err != nil {
				return err
			}
			if refusal.Seq != 0 {
				denial.Why = strings.TrimSuffix("an operator refused: "+refusal.Note, ": ")
			}
		}
		for _, run := range d.Runs {
			if run.Name != "" && strings.HasPrefix(run.ID, "run-") { // a generated id, which nobody knows it by
				denial.Why = strings.ReplaceAll(denial.Why, "run "+run.ID, run.Name)
			}
		}
	}
	return nil
}

// explainHalts adds the operator's reason to the runs that a halt ended.
func (d *Digest) explainHalts(ctx context.Context, gate *admission.Gate) error {
	halted := func(r Run) bool { return r.Reason == admission.ReasonHalted && r.Condition.Tone == Quiet }
	if !slices.ContainsFunc(d.Runs, halted) {
		return nil
	}
	halts, err := gate.Operator().Halts(ctx)
	for i, run := range d.Runs {
		// No run is live across a halt, so its own is the first since it began.
		at := slices.IndexFunc(halts, func(h admission.Record) bool { return !h.Time.Before(run.CreatedAt) })
		if at >= 0 && halted(run) {
			d.Runs[i].Condition.Text += inBrackets(admission.Printable(halts[at].Note))
		}
	}
	return err
}
