package admission_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // as in the other tests
	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
)

func (f *fixture) tryReserve(ctx context.Context, run string, cost Money) (Decision, error) {
	return f.Supervision().Unless(context.Background()).Reserve(ctx, run, expect(cost, 0))
}

func expect(cost, headroom Money) func() Estimate {
	return func() Estimate { return Estimate{Usage: Usage{Model: "m", Cost: cost}, Headroom: headroom} }
}

func (f *fixture) reserves(run string, cost Money, want Code) Decision {
	f.t.Helper()
	d := must(f.tryReserve(f.t.Context(), run, cost))
	f.same("the code of a reservation", d.Code, want)
	return d
}

func (f *fixture) settles(run string, d Decision, used Usage) {
	f.t.Helper()
	f.ok(f.Supervision().Settle(f.t.Context(), run, d.CallID, used))
}

func (f *fixture) bill(run string) Bill {
	return must(f.Operator().BillsOf(f.t.Context(), list(run)))[run]
}

func TestSettlingReplacesTheEstimateOnce(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{SpendCap: dollars(10), Tools: list("none"), MaxCalls: new(int64(0))})
	f.child("a", "b")
	d := f.reserves("b", 4*Dollar, "")
	f.same("the parent's spend", f.run("a").Spend, 4*Dollar)
	used := Usage{Cost: Dollar, Tokens: Tokens{Input: 1, Output: 2, CacheRead: 3, CacheWrite: 4}, ListPrice: true}
	f.settles("b", d, used)
	f.settles("b", d, Usage{Cost: 9 * Dollar})
	f.settles("b", f.reserves("b", Dollar, ""), Usage{})
	used.Model = "m"
	f.same("the bill", f.bill("b"), Bill{Metered: true, Models: []ModelSpend{{Usage: used, Requests: 1}}})
	f.same("the parent's spend", f.run("a").Spend, Dollar)
	f.same("the parent's bill", f.bill("a"), Bill{})
	f.verify("")
}

func TestReservationOutlastsACrashAsAnEstimate(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{})
	f.reserves("a", Dollar, "")
	f = f.restart()
	want := ModelSpend{Usage: Usage{Model: "m", Cost: Dollar, Estimated: true}, Requests: 1, EstimatedCost: Dollar}
	f.same("the models", f.bill("a").Models, []ModelSpend{want})
	f.same("the spend", f.run("a").Spend, Dollar)
}

func TestRaisingTheCapLetsAModelUserGoOn(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{SpendCap: dollars(2)})
	f.settles("a", f.reserves("a", Dollar, ""), Usage{Cost: 3 * Dollar})
	note := f.reserves("a", Dollar, CodeSpendCap).Note
	f.same(note, strings.Contains(note, "has spent $3 of its cap of $2") && strings.Contains(note, "policy a --spend-cap"), true)
	f.admits("a", "tool", CodeSpendCap)
	f.ok(f.SetPolicy(t.Context(), "a", Policy{SpendCap: dollars(5)}))
	f.admits("a", "tool", "")
	f.reserves("a", Dollar, "")
	f.ok(f.Pause(t.Context(), "a"))
	f.reserves("a", Dollar, CodePaused)
}

func TestRequestWaitsOnlyForReservationsThatMayBeSettled(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{SpendCap: dollars(5)})
	f.child("a", "b")
	f.child("a", "c")
	first := f.reserves("b", 3*Dollar, "")
	f.reserves("c", 6*Dollar, CodeSpendCap)

	impatient, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := f.tryReserve(impatient, "c", 3*Dollar)
	f.fails(err, CodeUnavailable)

	var waiting sync.WaitGroup
	waiting.Go(func() { f.reserves("c", 3*Dollar, "") })
	f.another().settles("b", first, Usage{Cost: Dollar})
	waiting.Wait()

	must(f.Kill(t.Context(), "c"))
	f.reserves("b", 3*Dollar, CodeSpendCap)
}

func TestBillNamesABoundedNumberOfModels(t *testing.T) {
	t.Parallel()
	var bill Bill
	for i := range 2 * MaxBilledModels {
		bill = bill.Add(Bill{Models: []ModelSpend{{Usage: Usage{Model: fmt.Sprint(i), Cost: 1}}}})
	}
	if len(bill.Models) != MaxBilledModels+1 || bill.Models[0].Model != OtherModels || bill.Models[0].Cost != MaxBilledModels {
		t.Errorf("got %d models, the dearest being %+v", len(bill.Models), bill.Models[0])
	}
}

// Each worker has a Gate of its own, like a supervisor on another host. A crash
// closes it with a request open, and another Gate may or may not settle that.
func TestRacingReservationsLoseAndDoubleNoCharge(t *testing.T) {
	t.Parallel()
	const workers, steps, limit = 4, 25, 70
	for seed := range uint64(3) {
		f := setup(t)
		f.root("top", Policy{SpendCap: new(Money(limit))})
		owed, estimated := make([]Money, workers), make([]Money, workers)
		inParallel(workers, func(w int) {
			random, run, g := rand.New(rand.NewPCG(seed, uint64(w))), fmt.Sprint("run", w), f.another()
			g.child("top", run)
			var helpers sync.WaitGroup
			defer helpers.Wait()
			for range steps {
				estimate := Money(1 + random.IntN(6))
				used := Usage{Cost: Money(1 + random.IntN(int(estimate)))}
				d := must(g.tryReserve(t.Context(), run, estimate))
				if !d.Allowed {
					continue
				}
				switch random.IntN(20) {
				case 0:
					g = g.restart()
					owed[w], estimated[w] = owed[w]+estimate, estimate
					must(g.Kill(t.Context(), run)) // as its guard would
					continue
				case 1, 2:
					g = g.restart()
				case 3:
					helpers.Go(func() { must(f.Kill(t.Context(), run)) })
				case 4, 5, 6, 7:
					helpers.Go(func() { f.settles(run, d, used) })
				}
				g.settles(run, d, used)
				owed[w] += used.Cost
			}
		})

		var total Money
		for w := range workers {
			run, billed := fmt.Sprint("run", w), ModelSpend{}
			for _, m := range f.bill(run).Models {
				billed = billed.Add(m)
			}
			got := []Money{f.run(run).OwnSpend, billed.Cost, f.chargedInEvidence(run), billed.EstimatedCost}
			f.same(fmt.Sprintf("seed %d: the spend, bill, evidence and estimates of %s", seed, run), got,
				[]Money{owed[w], owed[w], owed[w], estimated[w]})
			total += owed[w]
		}
		f.same("the tree's spend", f.run("top").Spend, total)
		f.same(fmt.Sprintf("seed %d: $%v is within the cap", seed, total), total <= limit, true)
		f.verify("")
	}
}

// chargedInEvidence adds up the latest cost that is recorded for each call.
func (f *fixture) chargedInEvidence(run string) (total Money) {
	costs := map[string]Money{}
	for _, r := range f.events(EventFilter{}) {
		p := must(r.Fields())
		switch {
		case p.Run != run:
		case r.Kind == evidence.Decision:
			costs[r.CallID] = p.Cost
		case r.Kind == evidence.Settle:
			costs[r.CallID] = p.Usage.Cost
		}
	}
	for _, cost := range costs {
		total += cost
	}
	return total
}

func TestStoppedCallerReservesNothing(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{})
	stop, cancel := context.WithCancel(t.Context())
	cancel()
	d, err := f.Supervision().Unless(stop).Reserve(t.Context(), "a", expect(Dollar, 0))
	f.ok(err)
	f.same("the denial", d.Code, CodeKilled)
	f.same("the spend", f.run("a").Spend, Money(0))
}

func TestHeadroomIsReservedAsFarAsItFits(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{SpendCap: dollars(5)})
	f.child("a", "b")
	caller := f.Supervision().Unless(t.Context())
	first := must(caller.Reserve(t.Context(), "b", expect(Dollar, 2*Dollar)))
	f.same("the spend", f.run("a").Spend, 3*Dollar)

	// The second would fit without its headroom, and waits all the same.
	var tries atomic.Int64
	second := make(chan Decision)
	go func() {
		second <- must(caller.Reserve(t.Context(), "b", func() Estimate {
			if tries.Add(1) == 3 {
				go f.settles("b", first, Usage{Cost: 3 * Dollar})
			}
			return expect(Dollar, 2*Dollar)()
		}))
	}()
	f.ok((<-second).Err())
	f.same("that it waited", tries.Load() > 3, true)
	f.same("the spend", f.run("a").Spend, 5*Dollar-1)
	f.admits("b", "free", "")
}
