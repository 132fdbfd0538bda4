package admission_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // the tests read as the rules do
)

// The model keeps no totals, caches or latches, and works in whole seconds and
// dollars. It derives everything from the tree each time.
type model map[string]*modelRun

type modelRun struct {
	parent                   *modelRun
	killed, paused, activity bool
	expires, deadline        int64
	tools, dests, offline    []string
	irreversible, clips      []string
	approved, exact          map[string]bool
	spendCap, maxCalls       int64 // -1 is none
	priceOfB, spent, calls   int64
}

const modelTTL = 60

func newModelRun(parent *modelRun, activity bool, deadline, now int64) *modelRun {
	r := &modelRun{parent: parent, activity: activity, deadline: deadline, spendCap: -1, maxCalls: -1, approved: map[string]bool{}, exact: map[string]bool{}}
	r.expires = min(now+modelTTL, deadline)
	return r
}

func (r *modelRun) line() (line []*modelRun) {
	for ; r != nil; r = r.parent {
		line = append(line, r)
	}
	return line
}

func (r *modelRun) over(now int64) Code {
	switch {
	case r.killed:
		return CodeKilled
	case now >= r.deadline:
		return CodeDeadlineExceeded
	case now >= r.expires:
		return CodeLeaseExpired
	}
	return ""
}

func (m model) below(top *modelRun) (runs []*modelRun, spent, calls int64) {
	for _, r := range m {
		if slices.Contains(r.line(), top) {
			runs, spent, calls = append(runs, r), spent+r.spent, calls+r.calls
		}
	}
	return runs, spent, calls
}

func (m model) capped(r *modelRun) bool {
	_, spent, _ := m.below(r)
	return r.spendCap >= 0 && spent >= r.spendCap
}

func named(list []string, name string) bool {
	return slices.Contains(list, name) || slices.Contains(list, "*")
}

func (r *modelRun) forbids(tool, dest string) Code {
	switch {
	case named(r.clips, tool), r.tools != nil && !named(r.tools, tool):
	case r.dests != nil && dest != "" && !named(r.dests, dest), r.dests != nil && dest == "" && !named(r.offline, tool):
	case r.exact[tool]:
		return CodeNeedsHuman
	default:
		return ""
	}
	return CodePurposeExceeded
}

func (m model) admit(r *modelRun, tool, dest string, cost int64, mcp bool, now int64) Code {
	if r == nil {
		return CodeNoLease
	}
	if code := r.over(now); code != "" {
		return code
	}
	for _, a := range r.parent.line() {
		a.paused = a.paused || a.over(now) == "" && m.capped(a)
	}
	for _, a := range r.parent.line() {
		switch {
		case a.over(now) != "":
			return a.over(now)
		case m.capped(a):
			return CodeSpendCap
		case a.paused:
			return CodePaused
		}
	}
	if mcp && r.tools == nil {
		return CodePolicyRequired
	}
	if r.activity {
		r.expires = min(now+modelTTL, r.deadline)
	}
	for _, a := range r.parent.line() {
		if code := a.forbids(tool, dest); code != "" {
			return code
		}
	}
	switch {
	case m.capped(r):
		r.paused = true
		return CodeSpendCap
	case r.paused:
		return CodePaused
	case r.forbids(tool, dest) != "":
		return r.forbids(tool, dest)
	}
	irreversible := false
	for _, a := range r.line() {
		if irreversible = irreversible || named(a.irreversible, tool); tool == "b" {
			cost = max(cost, a.priceOfB)
		}
	}
	for _, a := range r.line() {
		if _, spent, calls := m.below(a); a.spendCap >= 0 && spent+cost > a.spendCap || a.maxCalls >= 0 && calls >= a.maxCalls {
			return CodeSpendCap
		}
	}
	if irreversible && !r.approved[tool] {
		return CodeNeedsHuman
	}
	r.approved[tool] = r.approved[tool] && !irreversible
	r.spent, r.calls = r.spent+cost, r.calls+1
	return allow
}

// trial plays random operations on the model and on a store.
type trial struct {
	*rand.Rand
	model
	gates []*fixture // two, so that each must notice the other's writes
	ids   []string
	seen  map[Code]int
}

func pick[T any](r *trial, from ...T) T { return from[r.IntN(len(from))] }

func (tr *trial) step() (what string, got, want Code) {
	f := pick(tr, tr.gates...)
	ctx, now := f.t.Context(), f.clock.in(0).Unix()
	id, tool := pick(tr, tr.ids[max(0, len(tr.ids)-5):]...), pick(tr, "a", "b", "c")
	r := tr.model[id]
	// operate applies an operator's change to the model, if the run can take it.
	operate := func(what string, err error, change func() Code) (string, Code, Code) {
		switch {
		case r == nil:
			return what, codeOf(err), CodeNotFound
		case r.killed && what != "kill":
			return what, codeOf(err), CodeKilled
		}
		return what + " " + id, codeOf(err), change()
	}
	switch n := tr.IntN(100); {
	case n < 55:
		dest, cost, mcp := pick(tr, "", "x", "y"), pick[int64](tr, 0, 0, 0, 0, 0, 2), tr.IntN(10) == 0
		req := Request{Run: id, Tool: tool, Cost: Money(cost) * Dollar, MCP: mcp}
		if dest != "" {
			req.Dest = &dest
		}
		got = must(f.Admit(ctx, req)).Code
		tr.seen[got]++
		return fmt.Sprintf("admit %+v", req), got, tr.admit(r, tool, dest, cost, mcp, now)
	case n < 63:
		return tr.create(f, id, now)
	case n < 75:
		p, change := tr.policy()
		return operate("policy", f.SetPolicy(ctx, id, p), func() Code {
			if r.neverCalls(p) {
				return CodeBadRequest
			}
			change(r)
			return ""
		})
	case n < 76:
		return operate("kill", errOf(f.Kill(ctx, id)), func() Code {
			runs, _, _ := tr.below(r)
			for _, run := range runs {
				run.killed = true
			}
			return ""
		})
	case n < 78:
		return operate("pause", f.Pause(ctx, id), func() Code { r.paused = true; return "" })
	case n < 80:
		return operate("clip", f.Clip(ctx, id, tool), func() Code { r.clips = append(r.clips, tool); return "" })
	case n < 81:
		return operate("require", f.Operator().RequireExact(ctx, id, tool, true), func() Code { r.exact[tool] = true; return "" })
	case n < 86:
		return operate("resume", f.Resume(ctx, id), func() Code {
			if r.over(now) != "" {
				return CodeBadRequest
			}
			if r.paused, r.clips = false, nil; r.activity {
				r.expires = min(now+modelTTL, r.deadline)
			}
			return ""
		})
	case n < 91:
		return operate("approve", f.Operator().Approve(ctx, id, tool), func() Code {
			if slices.ContainsFunc(r.line(), func(a *modelRun) bool { return a.exact[tool] }) {
				return CodeBadRequest
			}
			r.approved[tool] = true
			return ""
		})
	case n < 94:
		return operate("spend", errOf(f.Spend(ctx, id, Dollar)), func() Code {
			r.spent++
			for _, a := range r.line() {
				a.paused = a.paused || tr.capped(a)
			}
			return ""
		})
	}
	f.clock.pass(pick[time.Duration](tr, 1, 5, 10, 20) * time.Second)
	return "wait", "", ""
}

func (tr *trial) create(f *fixture, parentID string, now int64) (what string, got, want Code) {
	id, parent := fmt.Sprint("r", len(tr.ids)), tr.model[parentID]
	tr.ids = append(tr.ids, id)
	if parent == nil || tr.IntN(3) == 0 {
		r := newModelRun(nil, tr.IntN(2) == 0, now+pick[int64](tr, 30, 1000, 1000), now)
		tr.model[id] = r
		return "issue " + id, codeOf(errOf(f.Issue(f.t.Context(), id, Lease{Deadline: time.Unix(r.deadline, 0), Activity: r.activity}))), ""
	}
	r := newModelRun(parent, parent.activity, parent.deadline, now)
	if r.killed = parent.paused || parent.over(now) != ""; !r.activity {
		r.expires = min(r.expires, parent.expires)
	}
	tr.model[id] = r
	return "register " + id, Code(fmt.Sprint(must(f.RegisterChild(f.t.Context(), parentID, id, "")))), Code(fmt.Sprint(!r.killed))
}

// neverCalls reports whether p limits the tool b, which a list above r lacks.
func (r *modelRun) neverCalls(p Policy) bool {
	limitsB := p.Prices != nil || slices.Contains(p.OfflineTools, "b") || slices.Contains(p.Irreversible, "b")
	return r != nil && (limitsB && slices.Equal(r.tools, list("a")) || r.parent.neverCalls(p))
}

func (tr *trial) policy() (Policy, func(*modelRun)) {
	tools, dests, n := pick(tr, list(), list("a"), list("a", "b"), list("*"), list("*")), pick(tr, list("x"), list("*")), tr.Int64N(6)
	switch tr.IntN(7) {
	case 0:
		return Policy{Tools: tools}, func(r *modelRun) { r.tools = tools }
	case 1:
		return Policy{Dest: dests}, func(r *modelRun) { r.dests = dests }
	case 2:
		return Policy{OfflineTools: tools}, func(r *modelRun) { r.offline = tools }
	case 3:
		return Policy{Irreversible: tools}, func(r *modelRun) { r.irreversible = tools }
	case 4:
		return Policy{SpendCap: dollars(Money(n))}, func(r *modelRun) { r.spendCap = n }
	case 5:
		return Policy{MaxCalls: new(2 * n)}, func(r *modelRun) { r.maxCalls = 2 * n }
	}
	return Policy{Prices: map[string]Money{"b": Money(n) * Dollar}}, func(r *modelRun) { r.priceOfB = n }
}

func TestAgainstModel(t *testing.T) {
	t.Parallel()
	seen := map[Code]int{}
	for seed := range uint64(4) {
		f := setup(t)
		tr := &trial{Rand: rand.New(rand.NewPCG(seed, 0)), model: model{}, gates: []*fixture{f, f, f, f.another()}, ids: list("unknown"), seen: seen}
		for i := range 700 {
			if what, got, want := tr.step(); got != want {
				t.Fatalf("seed %d, step %d: %s gave %q, and the model %q", seed, i, what, got, want)
			}
		}
		for id, r := range tr.model {
			_, spent, calls := tr.below(r)
			if run := f.run(id); run.Spend != Money(spent)*Dollar || run.Calls != calls || run.Live() != (r.over(f.clock.in(0).Unix()) == "") {
				t.Fatalf("seed %d: %+v, and in the model %+v", seed, run, r)
			}
		}
		f.verify("")
	}
	if len(seen) != 10 {
		t.Errorf("the trials must reach an allow and each of nine denials: %v", seen)
	}
}
