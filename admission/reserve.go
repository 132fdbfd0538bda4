package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

const (
	// reservationLife is how long a reservation is expected to be settled, and so is waited for.
	reservationLife = 15 * time.Minute
	// retryEvery is short beside a model's reply, which is what a reservation waits for.
	retryEvery = 50 * time.Millisecond
)

// Estimate is what a request to a model is expected to cost.
type Estimate struct {
	// Usage has the cost that must fit under every cap.
	Usage
	// Headroom is how much more the request could cost. It is reserved too, which
	// keeps it from parallel requests. Only a request that is alone makes do with less.
	Headroom Money
}

// Reserve decides a request to a model, and charges an allowed one its estimate
// until [Supervision.Settle] is given the [Decision.CallID]. If that never
// happens, the estimate stands. A denial's Note is a sentence for the agent's user.
//
// A request that would fit under the caps but for other reservations waits for
// those to be settled, or for ctx to end, and calls estimate anew for each try.
// A cap that denies a request pauses no run.
func (c Caller) Reserve(ctx context.Context, run string, estimate func() Estimate) (Decision, error) {
	a := c.prepare(Request{Run: run, Kind: policy.ModelRequest, Tool: modelName(estimate().Model)})
	if a.malformed != nil {
		return failed(a.malformed), a.malformed
	}
	for {
		var d Decision
		var crowded bool
		err := c.gate.update(store.About(ctx, run), store.Routine, func(t *txn) (err error) {
			e := estimate() // inside the commit, so that it knows of every reply that has been settled
			e.Model, e.Tokens, e.Estimated = a.Tool, Tokens{}, true
			err = cmp.Or(e.Cost.Check("cost"), e.Headroom.Check("headroom"))
			if err == nil {
				crowded, err = t.crowdedOut(a, e)
			}
			if err == nil && !crowded {
				d, err = t.reserve(a, e)
			}
			return err
		})
		switch {
		case err != nil:
			return failed(err), err
		case d.Allowed && a.stopped():
			c.gate.withhold(ctx, a, d)
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopPatience)
			_ = c.gate.Supervision().Settle(ctx, run, d.CallID, Usage{}) // otherwise the estimate stands
			cancel()
			return Decision{Code: CodeKilled, CallID: d.CallID, Note: "run " + run + " is being stopped"}, nil
		case !crowded:
			return d, nil
		}
		pause(ctx, retryEvery)
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func modelName(name string) string {
	if policy.ValidTool(name) {
		return name
	}
	return "(unnamed)"
}

// crowdedOut reports whether a request lacks room under a cap while reservations
// are open that may yet be settled for less, and could fit once they are.
func (t *txn) crowdedOut(a *attempt, e Estimate) (crowded bool, err error) {
	a.Cost = e.Cost
	f, _, err := t.gather(a)
	if err != nil {
		return false, err
	}
	v := decide(a, f)
	if v.code != "" && v.rule != RuleSpendCap {
		return false, nil
	}
	for _, run := range f.line {
		left := *cmp.Or(run.Policy.SpendCap, new(MaxMoney)) - Money(run.Spent)
		if left > 0 && e.Cost+e.Headroom <= left {
			continue
		}
		held, err := t.reservedUnder(run)
		if err != nil || left+held <= 0 || e.Cost > left+held {
			return false, err
		}
		crowded = crowded || held > 0
	}
	return crowded, nil
}

// reservedUnder adds up the reservations of a run and its descendants that are expected to be settled.
func (t *txn) reservedUnder(top *store.Run) (held Money, err error) {
	tree, err := t.subtree(top, t.now.Wall)
	if err != nil {
		return 0, err
	}
	bills, err := t.Bills(idsOf(slices.DeleteFunc(tree, func(run *store.Run) bool { return over(run, t.now) != "" })))
	for _, bill := range bills {
		for _, r := range bill.Open {
			if t.now.Wall-r.Made < reservationLife.Milliseconds() {
				held += r.Estimate.Cost
			}
		}
	}
	return held, err
}

func (t *txn) reserve(a *attempt, e Estimate) (Decision, error) {
	line, err := t.ancestry(t.lookup(a.Run))
	if err != nil {
		return Decision{}, err
	}
	for _, run := range line {
		// The last millionth stays free, since a cap that looks reached denies free tools too.
		room := *cmp.Or(run.Policy.SpendCap, new(MaxMoney)) - Money(run.Spent) - e.Cost - 1
		e.Headroom = max(0, min(e.Headroom, room))
	}
	e.Cost += e.Headroom
	a.Cost = e.Cost
	d, v, err := t.admit(a)
	if err != nil || !d.Allowed {
		d.Note = v.refusal(a)
		return d, err
	}
	bill, err := t.editBill(line[0])
	bill.Metered = true
	bill.Open = append(slices.Clip(bill.Open), store.Reservation{Call: a.ID, Made: t.now.Wall, Estimate: e.Usage})
	return d, err
}

// refusal says why a model request is denied, and what lets it go on.
func (v verdict) refusal(a *attempt) string {
	switch {
	case v.rule == RuleSpendCap && v.by.Policy.SpendCap != nil:
		return fmt.Sprintf("run %s has spent $%v of its cap of $%v, and this request may cost $%v; "+
			"to go on, an operator can raise the cap with 'deadbolt policy %[1]s --spend-cap USD'",
			v.by.ID, Money(v.by.Spent), *v.by.Policy.SpendCap, a.Cost)
	case v.rule == RulePause:
		return v.detail + "; an operator can let it go on with 'deadbolt resume " + v.by.ID + "'"
	}
	return v.detail
}

// Settle replaces the estimate of a reserved request with what it used, in full,
// even past a cap or after the run's end. The zero Usage takes the charge back.
// A request is settled once: another try, or an unknown call, changes nothing.
// So Settle itself tries again, for up to [MaxOutage], while the store is away.
func (s Supervision) Settle(ctx context.Context, run, callID string, used Usage) error {
	if err := used.Cost.Check("cost"); err != nil {
		return err
	}
	for giveUp := time.Now().Add(MaxOutage); ; pause(ctx, retryEvery) {
		err := s.gate.updateRun(store.About(ctx, run), store.Routine, run, func(t *txn, run *store.Run) error {
			return t.settle(run, callID, used)
		})
		if !errors.Is(err, ErrUnavailable) || ctx.Err() != nil || time.Now().After(giveUp) {
			return err
		}
	}
}

func (t *txn) settle(run *store.Run, callID string, used Usage) error {
	line, err := t.lineage(run)
	if err != nil {
		return err
	}
	bill, err := t.editBill(run)
	at := slices.IndexFunc(bill.Open, func(r store.Reservation) bool { return r.Call == callID })
	if at < 0 {
		t.changes.Bills = nil
		return err
	}
	estimate := bill.Open[at].Estimate
	bill.Open = slices.Delete(slices.Clone(bill.Open), at, at+1)
	refund := used == Usage{}
	used.Model = modelName(cmp.Or(used.Model, estimate.Model))
	used.Cost = min(used.Cost, MaxMoney-Money(line[len(line)-1].Spent)+estimate.Cost)
	if !refund {
		bill.Models = addSpend(bill.Models, oneRequest(used))
	}
	t.charge(line, used.Cost-estimate.Cost, 0)
	t.write(run, evidence.Settle, payload{Tool: estimate.Model, Usage: &used}, store.Record{Note: callNote(callID, "")})
	return nil
}
