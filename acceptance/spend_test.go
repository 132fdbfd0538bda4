package acceptance_test

import (
	"context"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func TestJobReportsItsOwnSpend(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("run", "--name", "job", "--spend-cap", "1", "--", "sh", "-c", `
		deadbolt spend 0.25 && deadbolt admit tool && env -i "$(command -v deadbolt)" spend 2 && deadbolt spend 0.5 &&
		! deadbolt admit tool`).StdoutIs("").StderrHas("spend_cap")
	w.OK("report", "job").StdoutHas("$2.75")
	w.Run("spend", "1").Exits(1).StderrHas("not inside a run")
	w.Run("spend", "$1").Exits(2).StderrHas("is not an amount")
}

func TestSpendCountsWhileTheJobIsStopped(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	job := w.Start("run", "--name", "job", "--grace", "1m", "--", "sh", "-c",
		`trap 'deadbolt spend 3; exit' TERM; echo ready; for i in $(seq 600); do sleep 0.1; done`).Await("ready")
	w.OK("kill", "job")
	job.Wait()
	w.OK("report", "job").StdoutHas("$3")
}

func TestListingsGiveSpendByModel(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("run", "--name", "plain", "--", "true")
	w.OK("report").StdoutHas("spend not metered.")
	w.OK("ps", "--all").StdoutHas("not metered")

	gate, err := admission.Open(t.Context(), admission.Options{Paths: admission.Paths{DB: w.DB, Events: w.Events}})
	if err != nil {
		t.Fatal(err)
	}
	defer gate.Close()
	_, err = gate.Supervision().Claim(t.Context(), admission.Claim{ID: "agent", Policy: admission.Policy{SpendCap: new(admission.Dollar)}})
	if err != nil {
		t.Fatal(err)
	}
	for _, used := range []admission.Usage{
		{Model: "known", Cost: 500_000, ListPrice: true, Tokens: admission.Tokens{Input: 1200, CacheRead: 3_000_000, Output: 45_000}},
		{Model: "novel", Cost: 250_000, UnknownModel: true, Estimated: true},
		{Model: "known", Cost: 500_000},
	} {
		estimate := func() admission.Estimate { return admission.Estimate{Usage: used} }
		d, err := gate.Supervision().Unless(context.Background()).Reserve(t.Context(), "agent", estimate)
		if err == nil {
			err = gate.Supervision().Settle(t.Context(), "agent", d.CallID, used)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	w.OK("ps").StdoutHas("$0.75/1", "known: 3.0M tokens in, 45K out, $0.5 (list price under a subscription)")
	w.OK("ps", "--json").StdoutHas(`"metered":true`, `"cache_read":3000000`)
	w.OK("report").StdoutHas("$0.75 spent, with 1 run's models not metered.", "1200   3.0M",
		"$0.25 ($0.25 estimated; unknown model, priced high)", "high price for novel", "refused at a spend cap",
		"0 calls allowed, 1 denied", "the call costs $0.5, and run agent has $0.25 left")
}
