package digest

import (
	"cmp"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
)

// A Charge is a time at which spend rose, and the total by then.
type Charge struct {
	Time  time.Time       `json:"time"`
	Spend admission.Money `json:"spend_usd"`
}

// mostCharges is as many as a chart can show.
const mostCharges = 400

// Spending returns how the story's spend grew.
func (s *Story) Spending() []Charge {
	var amounts []Charge
	for _, step := range s.Steps {
		amounts = append(amounts, Charge{cmp.Or(step.allowed, step.Time), step.Cost + step.reported})
	}
	return accumulate(amounts)
}

// Spending returns how the digest's spend grew, with each run's counted at its end.
func (d *Digest) Spending() []Charge {
	var amounts []Charge
	for _, run := range d.Runs {
		amounts = append(amounts, Charge{cmp.Or(run.EndedAt, d.Until), run.Spend})
	}
	return accumulate(amounts)
}

func reportedIn(e *admission.Entry) admission.Money {
	if e.Kind != evidence.Spend || e.Fields.Amount == nil {
		return 0
	}
	return *e.Fields.Amount
}

// accumulate turns amounts into totals. Of many it keeps some, and always the last.
func accumulate(amounts []Charge) (totals []Charge) {
	amounts = slices.DeleteFunc(amounts, func(c Charge) bool { return c.Spend == 0 })
	slices.SortStableFunc(amounts, func(a, b Charge) int { return a.Time.Compare(b.Time) })
	var total admission.Money
	for group := range slices.Chunk(amounts, len(amounts)/mostCharges+1) {
		for _, c := range group {
			total = min(total+c.Spend, admission.MaxMoney)
		}
		totals = append(totals, Charge{group[len(group)-1].Time, total})
	}
	return totals
}
