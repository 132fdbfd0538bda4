package admission

import (
	"cmp"
	"context"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// A bill names up to MaxBilledModels models, and adds up the rest as OtherModels.
const (
	MaxBilledModels = 64
	OtherModels     = "(other models)"

	maxGap = 1024
)

// Bill is what a run's own model requests have cost, which is part of its OwnSpend.
type Bill struct {
	// Metered is false if nothing counted the run's model requests. What they
	// cost is then unknown, and not zero.
	Metered bool `json:"metered"`
	// Gap says what is known to have gone round the meter.
	Gap string `json:"meter_gap,omitzero"`
	// Models has the dearest first. A request that is not settled counts as an
	// estimate, with no tokens.
	Models []ModelSpend `json:"models"`
}

// Add returns the bill of both b's and other's requests. It keeps b's Metered and Gap.
func (b Bill) Add(other Bill) Bill {
	for _, m := range other.Models {
		b.Models = addSpend(b.Models, m)
	}
	slices.SortStableFunc(b.Models, func(x, y ModelSpend) int { return cmp.Compare(y.Cost, x.Cost) })
	return b
}

// addSpend returns a copy of models with more added.
func addSpend(models []ModelSpend, more ModelSpend) []ModelSpend {
	models = slices.Clone(models)
	named := func(m ModelSpend) bool { return m.Model == more.Model }
	if len(models) >= MaxBilledModels && !slices.ContainsFunc(models, named) {
		more.Model = OtherModels
	}
	at := slices.IndexFunc(models, named)
	if at < 0 {
		at, models = len(models), append(models, ModelSpend{Usage: Usage{Model: more.Model}})
	}
	models[at] = models[at].Add(more)
	return models
}

func oneRequest(u Usage) ModelSpend {
	spend := ModelSpend{Usage: u, Requests: 1}
	if u.Estimated {
		spend.EstimatedCost = u.Cost
	}
	return spend
}

// BillsOf returns the bills of runs, read at one moment. A run that was not
// metered has the zero Bill.
func (o Operator) BillsOf(ctx context.Context, ids []string) (map[string]Bill, error) {
	bills := map[string]Bill{}
	err := o.gate.view(ctx, func(v *view) error {
		rows, err := v.Bills(ids)
		for _, row := range rows {
			all := slices.Clone(row.Models)
			for _, r := range row.Open {
				all = append(all, oneRequest(r.Estimate))
			}
			bills[row.Run] = Bill{Metered: row.Metered, Gap: row.Gap}.Add(Bill{Models: all})
		}
		return err
	})
	return bills, err
}

// Unmetered returns the live, supervised runs at or under id whose model requests no
// cap counts. A running job cannot be pointed at a meter.
func (o Operator) Unmetered(ctx context.Context, id string) (ids []string, err error) {
	runs, err := o.gate.Runs(ctx, Filter{Live: true, Under: id})
	if err != nil {
		return nil, err
	}
	for _, run := range runs {
		if run.Live() && run.Owner != nil {
			ids = append(ids, run.ID)
		}
	}
	bills, err := o.BillsOf(ctx, ids)
	return slices.DeleteFunc(ids, func(id string) bool { return bills[id].Metered }), err
}

// SetMetered records that a meter counts the run's model requests. A gap, unless
// empty, says what goes round it all the same; the first one is kept.
func (s Supervision) SetMetered(ctx context.Context, id, gap string) error {
	return s.gate.updateRun(ctx, store.Routine, id, func(t *txn, run *store.Run) error {
		bill, err := t.editBill(run)
		if err == nil {
			bill.Metered, bill.Gap = true, cmp.Or(bill.Gap, text.Shorten(Printable(gap), maxGap))
		}
		return err
	})
}

// editBill returns the run's bill, which will be written back. Call it once in an operation.
func (t *txn) editBill(run *store.Run) (*store.Bill, error) {
	bill, err := store.First(t.Bills([]string{run.ID}))
	bill = cmp.Or(bill, &store.Bill{Run: run.ID})
	t.changes.Bills = append(t.changes.Bills, bill)
	return bill, err
}

// usesModels reports whether any of the runs has asked a model.
func (v *view) usesModels(runs []*store.Run) (bool, error) {
	bills, err := v.Bills(idsOf(runs))
	return slices.ContainsFunc(bills, func(b *store.Bill) bool { return len(b.Models)+len(b.Open) > 0 }), err
}
