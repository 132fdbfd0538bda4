package digest

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// addBill counts r's models, and notes what makes its spend doubtful.
func (d *Digest) addBill(r Run) {
	d.Models = admission.Bill{Models: d.Models}.Add(r.Bill).Models
	if !r.Metered || r.Gap != "" {
		d.Unmetered++
	}
	at := cmp.Or(r.EndedAt, r.CreatedAt)
	if r.Gap != "" {
		d.note(Unmetered, r.ID, at, "may have spent more than is shown: %s", r.Gap)
	}
	var unknown []string
	for _, m := range r.Models {
		if m.UnknownModel {
			unknown = append(unknown, m.Model)
		}
	}
	if len(unknown) > 0 {
		d.note(UnknownModel, r.ID, at, "was charged a high price for %s, which has no known one; give it with --model-prices",
			strings.Join(unknown, " and "))
	}
}

// refusedAtCap reports whether a cap refused a model request of r, and no model of its bill has been allowed since.
func refusedAtCap(r Run, tallies []admission.Tally) bool {
	var refused, allowed time.Time
	for _, t := range tallies {
		billed := slices.ContainsFunc(r.Models, func(m admission.ModelSpend) bool { return m.Model+modelSuffix == t.Tool })
		switch {
		case isModel(t) && t.Code == admission.CodeSpendCap && t.Last.After(refused):
			refused = t.Last
		case billed && t.Code == "" && t.Last.After(allowed):
			allowed = t.Last
		}
	}
	return !refused.IsZero() && !allowed.After(refused)
}

const modelSuffix = " (" + string(policy.ModelRequest) + ")"

func isModel(t admission.Tally) bool { return strings.HasSuffix(t.Tool, modelSuffix) }
