package digest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// late reports whether the calls were denied only because their run had ended.
func (d Denial) late() bool {
	return d.Code == admission.CodeKilled || d.Code == admission.CodeDeadlineExceeded || d.Code == admission.CodeLeaseExpired
}

func (d Denial) limited() bool { return d.Code == admission.CodeSpendCap && !isModel(d.Tally) }

// blocked is true of the denials that no finding of an end, a pause or a limit accounts for.
func (d Denial) blocked() bool {
	return !d.late() && d.Code != admission.CodePaused && d.Code != admission.CodeSpendCap
}

// what names the calls.
func (d Denial) what() string {
	name, kind := splitTallied(d.Tool)
	switch {
	case kind == policy.Connection && d.Dest != nil && d.Count == 1:
		return "a connection to " + *d.Dest
	case kind == policy.Connection && d.Dest != nil:
		return fmt.Sprintf("%d connections, the last to %s", d.Count, *d.Dest)
	case kind == policy.Connection:
		return Count(int(d.Count), "connection", "connections")
	case d.Count > 1:
		name = fmt.Sprintf("%s ×%d", name, d.Count)
	}
	if d.Dest != nil && d.Count == 1 {
		name += " to " + *d.Dest
	}
	return name + inBrackets(d.Why)
}

// describeDenials sums up those of a run's denials that are wanted, which have the commonest first.
func describeDenials(r Run, denials []Denial, wanted func(Denial) bool) string {
	const mostNamed = 3
	var total, unnamed int64
	var named []string
	for _, denial := range denials {
		if !wanted(denial) {
			continue
		}
		total += denial.Count
		if len(named) < mostNamed {
			named = append(named, denial.what())
		} else {
			unnamed += denial.Count
		}
	}
	if total == 0 {
		return ""
	}
	if unnamed > 0 {
		named = append(named, fmt.Sprintf("and %d more", unnamed))
	}
	text := "had " + Count(int(total), "call", "calls") + " denied"
	if r.Calls == 0 && total > 1 {
		text += ", and none allowed"
	}
	return text + ": " + strings.Join(named, "; ")
}

// limitReached says which limit of the gate the run has met, if any.
func limitReached(r Run, run admission.Run, denials []Denial, modelRefused bool) string {
	var refused int64
	for _, denial := range denials {
		if denial.limited() {
			refused += denial.Count
		}
	}
	var text []string
	switch {
	case r.HeldBy != nil || r.Limit == "":
		if refused > 0 {
			text = append(text, "met a limit, and "+describeDenials(r, denials, Denial.limited))
		}
		refused = 0
	// A limit of nothing is reached only by asking for something.
	case r.Limit == control.SpendCap && (run.Spend > 0 || refused > 0):
		text = append(text, fmt.Sprintf("reached its spend cap of $%v", *run.Policy.SpendCap))
	case r.Limit == control.MaxCalls && (run.Calls > 0 || refused > 0):
		text = append(text, "reached its limit of "+Count(int(*run.Policy.MaxCalls), "call", "calls"))
	}
	if refused > 0 {
		text[0] += ", and then had " + Count(int(refused), "call", "calls") + " denied"
	}
	if modelRefused {
		text = append(text, "its last model request was refused at a spend cap")
	}
	return strings.Join(text, "; ")
}

// limitStops are the reasons for a stop that mean a limit was reached.
var limitStops = []outcome.Reason{outcome.DeadlinePassed, outcome.Idle, outcome.MemoryLimit, outcome.ProcessLimit}

// Failure says which of the digest's runs reached a limit, if limit is set, or else had
// a call denied, if denied is. It is for runs that are ending, so a call that still waits counts as denied.
func (d *Digest) Failure(denied, limit bool) string {
	for _, r := range d.Runs {
		name := cmp.Or(r.Name, r.ID)
		switch {
		case limit && r.limited != "":
			return admission.Printable(name + " " + r.limited)
		case limit && r.EndedBy == nil && slices.Contains(limitStops, outcome.Reason(r.Reason)):
			return name + " " + r.Condition.Text
		case denied && r.Denied > 0:
			text := describeDenials(r, d.Denials, func(denial Denial) bool { return denial.Run == r.ID && !denial.late() })
			if text != "" {
				return admission.Printable(name + " " + text)
			}
		}
	}
	if denied && len(d.Waiting) > 0 {
		return "a call of " + d.Waiting[0].Tool + " was never approved"
	}
	return ""
}
