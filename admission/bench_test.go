package admission_test

import (
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // as in the tests
	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
)

func benchGate(b *testing.B) *fixture {
	f := open(b, Options{Paths: newStore(b), TTL: time.Hour})
	f.root("0", Policy{Tools: list("read", "write")})
	return f
}

// latencies runs op, after an untimed prepare, and reports its median and its tail.
func latencies(b *testing.B, prepare, op func(i int)) {
	var all []time.Duration
	for i := 0; b.Loop(); i++ {
		prepare(i)
		start := time.Now()
		op(i)
		all = append(all, time.Since(start))
	}
	slices.Sort(all)
	b.ReportMetric(float64(all[len(all)/2].Nanoseconds())/1000, "p50-µs")
	b.ReportMetric(float64(all[len(all)*99/100].Nanoseconds())/1000, "p99-µs")
}

func nothing(int) {}

func (f *fixture) benchAdmit(b *testing.B, req Request) {
	latencies(b, nothing, func(int) { f.ok(must(f.Admit(b.Context(), req)).Err()) })
}

func (f *fixture) benchKill(b *testing.B) {
	latencies(b, func(i int) { f.root(fmt.Sprint("victim", i), Policy{}) }, func(i int) { must(f.Kill(b.Context(), fmt.Sprint("victim", i))) })
}

func BenchmarkAdmit(b *testing.B) {
	b.Run("plain", func(b *testing.B) { benchGate(b).benchAdmit(b, Request{Run: "0", Tool: "read"}) })
	b.Run("synced", func(b *testing.B) { benchGate(b).benchAdmit(b, Request{Run: "0", Tool: "read", Cost: 1}) })
	b.Run("32 callers", func(b *testing.B) {
		f := benchGate(b)
		b.ResetTimer()
		f.admitMany("0", b.N)
	})
	b.Run("64 deep", func(b *testing.B) {
		f := benchGate(b)
		for i := range MaxDepth {
			f.child(fmt.Sprint(i), fmt.Sprint(i+1))
		}
		f.benchAdmit(b, Request{Run: "64", Tool: "read"})
	})
}

func BenchmarkKill(b *testing.B) {
	b.Run("quiet", func(b *testing.B) { benchGate(b).benchKill(b) })
	b.Run("8 processes admit", func(b *testing.B) {
		f := benchGate(b)
		for _, w := range startWorkers(b, f.Paths(), 8) {
			w.send(order{Op: "admit", Run: "0", Tool: "read"})
			w.reply()
			w.send(order{Op: "flood", Run: "0", Tool: "read"})
		}
		f.benchKill(b)
	})
}

func BenchmarkTenThousandChildren(b *testing.B) {
	f := benchGate(b)
	inParallel(10_000, func(i int) { must(f.RegisterChild(b.Context(), "0", fmt.Sprint("child", i), "")) })
	b.Run("admit", func(b *testing.B) { f.benchAdmit(b, Request{Run: "0", Tool: "read"}) })
	b.Run("renew", func(b *testing.B) {
		f.claim(Claim{ID: "0", TTL: MaxTTL})
		latencies(b, nothing, func(int) { f.ok(f.Supervision().Keep(b.Context(), "0")) })
	})
}

// BenchmarkLargeStore has 100,000 ended runs and a million records.
func BenchmarkLargeStore(b *testing.B) {
	f := benchGate(b)
	inParallel(100_000, func(i int) { must(f.Issue(b.Context(), fmt.Sprint("ended", i), Lease{TTL: time.Millisecond})) })
	f.admitMany("0", 450_000)
	f = f.restart()
	for _, c := range []struct {
		name string
		op   func(int)
	}{
		{"export", func(int) { f.ok(evidence.Export(b.Context(), io.Discard, f, "0", evidence.ExportOptions{})) }},
		{"verify", func(int) { f.verify("") }},
		{"live runs", func(int) { must(f.Runs(b.Context(), Filter{Live: true})) }},
		{"latest records", func(int) { f.events(EventFilter{Run: "0", Last: 50}) }},
	} {
		b.Run(c.name, func(b *testing.B) { latencies(b, nothing, c.op) })
	}
	b.Run("admit", func(b *testing.B) { f.benchAdmit(b, Request{Run: "0", Tool: "read"}) })
	b.Run("kill", f.benchKill)
}

// BenchmarkShortRun is what the gate adds to the run of a command that does nothing.
func BenchmarkShortRun(b *testing.B) {
	f := benchGate(b)
	f.ok(f.Close())
	latencies(b, nothing, func(int) {
		g := must(Open(b.Context(), f.options))
		run := must(g.Supervision().Claim(b.Context(), Claim{})).Run
		must(g.Supervision().End(b.Context(), run.ID, Ending{Reason: ReasonCompleted, Outcome: []byte("{}")}))
		f.ok(g.Close())
	})
}

func BenchmarkIdleSupervisor(b *testing.B) {
	f := benchGate(b)
	id := f.claim(Claim{}).Run.ID
	b.Run("Standing", func(b *testing.B) { latencies(b, nothing, func(int) { f.standing(id) }) })
	b.Run("Keep", func(b *testing.B) { latencies(b, nothing, func(int) { f.ok(f.Supervision().Keep(b.Context(), id)) }) })
}

// BenchmarkRelease times a held call from the start of its approval.
func BenchmarkRelease(b *testing.B) {
	f := benchGate(b)
	f.ok(f.SetPolicy(b.Context(), "0", Policy{Irreversible: list("write")}))
	operator, asked, answered, id := f.another(), make(chan string), make(chan Decision), ""
	latencies(b, func(int) {
		go func() {
			answered <- must(f.Await(b.Context(), Request{Run: "0", Tool: "write", Arguments: []byte("{}")}, func(d Decision) { asked <- d.RequestID }))
		}()
		id = <-asked
	}, func(int) {
		must(operator.ApproveRequest(b.Context(), id))
		f.ok((<-answered).Err())
	})
}

// BenchmarkCascade kills a parent of 10,000 children, from a gate that has just been opened.
func BenchmarkCascade(b *testing.B) {
	f := benchGate(b)
	latencies(b, func(n int) {
		parent := fmt.Sprint("parent", n)
		f.root(parent, Policy{})
		inParallel(10_000, func(i int) { must(f.RegisterChild(b.Context(), parent, fmt.Sprint(parent, "-", i), "")) })
		f = f.restart()
	}, func(n int) { must(f.Kill(b.Context(), fmt.Sprint("parent", n))) })
}
