package digest

import (
	"cmp"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// addBill counts r's models, and notes what makes its spend doubtful or cut its work short.
func (d *Digest) addBill(r Run, tallies []admission.Tally) {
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
	models := slices.DeleteFunc(slices.Clone(tallies), func(t admission.Tally) bool {
		return !strings.HasSuffix(t.Tool, " ("+string(policy.ModelRequest)+")")
	})
	if len(models) == 0 {
		return
	}
	last := slices.MaxFunc(models, func(a, b admission.Tally) int { return cmp.Or(a.Last.Compare(b.Last), cmp.Compare(a.Code, b.Code)) })
	if last.Code == admission.CodeSpendCap {
		d.note(Capped, r.ID, at, "its last model request was refused at a spend cap")
	}
}
