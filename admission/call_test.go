package admission_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // as in the other tests
	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

func TestUnreadPartDeniesOnlyWhereALimitDependsOnIt(t *testing.T) {
	t.Parallel()
	const why = "the key x is unclear"
	free := map[string]Money{"t": 0}
	f := setup(t)
	for i, c := range []struct {
		policy Policy
		unread policy.Unread
		want   Code
	}{
		{Policy{}, policy.Unread{Dest: why, Cost: why, Arguments: why}, allow},
		{Policy{}, policy.Unread{Call: why}, CodeBadRequest},
		{Policy{Dest: list("*")}, policy.Unread{Dest: why}, allow},
		{Policy{Dest: list("a.test"), OfflineTools: list("t")}, policy.Unread{Dest: why}, CodeBadRequest},
		{Policy{SpendCap: dollars(1)}, policy.Unread{Cost: why}, CodeBadRequest},
		{Policy{SpendCap: dollars(1), Prices: free}, policy.Unread{Cost: why}, allow},
		{Policy{Irreversible: list("t")}, policy.Unread{Arguments: why}, CodeNeedsHuman},
	} {
		id := fmt.Sprint("run", i)
		f.root(id, c.policy)
		d := f.decides(Request{Run: id, Tool: "t", Unread: c.unread}, c.want)
		f.same(id+" is told why", strings.Contains(d.Note, why), !d.Allowed)
		f.same(id+" is recorded", f.events(EventFilter{Run: id, Last: 1})[0].CallID, d.CallID)
	}
}

func TestGuessCountsOnlyUnderACap(t *testing.T) {
	t.Parallel()
	f, free := setup(t), map[string]Money{"scroll": 0}
	scroll := func(run string, want Code) { f.decides(Request{Run: run, Tool: "scroll", Guess: 600 * Dollar}, want) }
	f.root("open", Policy{})
	scroll("open", allow)
	f.root("free", Policy{SpendCap: dollars(5), Prices: free})
	scroll("free", allow)
	f.same("spent", f.run("open").Spend+f.run("free").Spend, Money(0))
	f.decides(Request{Run: "free", Tool: "scroll", Cost: 600 * Dollar}, CodeSpendCap)

	f.root("capped", Policy{SpendCap: dollars(5)})
	f.child("capped", "kid")
	f.ok(f.SetPolicy(t.Context(), "kid", Policy{Prices: free}))
	scroll("kid", CodeSpendCap)
}

func TestMCPToolSpeltOtherwiseIsStillLimited(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{Tools: list("*"), Irreversible: list("write-file"), SpendCap: dollars(1), Prices: map[string]Money{"Pay": 2 * Dollar}})
	f.decides(Request{Run: "a", Tool: "write_file", MCP: true}, CodeNeedsHuman)
	f.decides(Request{Run: "a", Tool: "pay", MCP: true}, CodeSpendCap)
	f.decides(Request{Run: "a", Tool: "write_files", MCP: true}, allow)
}

func TestRecordsOfACallShareItsID(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{Tools: list("rm"), Irreversible: list("rm")})
	for _, tool := range list("rm", "other") {
		after := must(f.Operator().Info(t.Context())).LastSeq
		d := must(f.Admit(t.Context(), Request{Run: "a", Tool: tool}))
		records := f.events(EventFilter{After: after})
		f.same("records", len(records), 3)
		for _, r := range records {
			f.same("id of "+string(r.Kind), r.CallID, d.CallID)
		}
		f.same("a token", ValidToken(d.CallID), true)
	}
}

func TestMalformedCallIsDeniedAndRecorded(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{})
	for _, req := range []Request{
		{}, {Run: "a"}, {Run: "a", Tool: "secret\n"}, {Run: "secret\n", Tool: "t"}, {Run: "a", Tool: "t", Cost: -1},
		{Run: "a", Tool: "t", ID: "secret\n"}, {Action: &Action{Run: "a", Tool: "t", Arguments: []byte(`"secret"`)}},
	} {
		d, _ := f.Admit(t.Context(), req)
		last := f.events(EventFilter{Last: 1})[0]
		if d.Allowed || last.CallID != d.CallID || must(last.Fields()).Code != d.Code || strings.Contains(last.String(), "secret") {
			t.Errorf("%+v is decided as %+v, and recorded as %v", req, d, last)
		}
	}
	f.verify("")
}

func (f *fixture) tallies(id string) map[Code]int64 {
	counts := map[Code]int64{}
	for _, tally := range must(f.Operator().TalliesOf(f.t.Context(), list(id)))[id] {
		counts[tally.Code] += tally.Count
	}
	return counts
}

func TestStopIsRecordedWhereverItFalls(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{Irreversible: list("rm")})
	stop, cancel := context.WithCancel(t.Context())
	caller := f.Supervision().Unless(stop)
	held := make(chan Decision)
	go func() { held <- must(caller.Await(t.Context(), Request{Run: "a", Tool: "rm"}, nil)) }()
	eventually(t, "the call is held", func() bool { return must(f.Supervision().Standing(t.Context(), "a")).Held })
	cancel()
	f.same("the held call", (<-held).Code, CodeKilled)
	f.same("held", must(f.Supervision().Standing(t.Context(), "a")).Held, false)
	f.same("a later call", must(caller.Admit(t.Context(), Request{Run: "a", Tool: "read"})).Code, CodeKilled)
	f.same("tallies", f.tallies("a"), map[Code]int64{CodeKilled: 2})
}

// overtaken is a context that ends between a decision's commit and its use.
type overtaken struct {
	context.Context
	f *fixture
}

func (c overtaken) Err() error {
	if c.f.run("a").Calls > 0 {
		return context.Canceled
	}
	return nil
}

func TestAllowThatIsNotPassedOnIsWithheld(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{})
	f.fails(f.Dispatch(overtaken{t.Context(), f.another()}, Request{ID: "c1", Run: "a", Tool: "rm"}, nil), CodeUnavailable)
	f.ok(f.Supervision().Withhold(t.Context(), "a", "rm", "c2")) // there is no second allow to withhold
	last := f.events(EventFilter{Last: 1})[0]
	f.same("record", []any{last.Kind, last.CallID}, []any{evidence.Withheld, "c1"})
	f.same("tallies", f.tallies("a"), map[Code]int64{allow: 1, CodeWithheld: 1})
}

func TestDenialsPastTheLimitAreCounted(t *testing.T) {
	t.Parallel()
	const calls = 5 * MaxStoredDenials
	f := setup(t)
	f.root("a", Policy{Tools: list("read")})
	inParallel(calls, func(i int) { must(f.Admit(t.Context(), Request{Run: "a", Tool: fmt.Sprint("tool", i)})) })
	f.admits("a", "read", allow)
	must(f.Kill(t.Context(), "a"))
	f.admits("a", "read", CodeKilled)
	stored := map[Code]int{}
	for _, r := range f.events(EventFilter{}) {
		stored[must(r.Fields()).Code]++
	}
	f.same("stored", []int{stored["ok"], stored[CodePurposeExceeded], stored[CodeKilled]}, []int{1, MaxStoredDenials + 2, 1})
	f.same("counted", f.tallies("a"), map[Code]int64{allow: 1, CodePurposeExceeded: calls, CodeKilled: 1})
	f.same("tallies", len(must(f.Operator().TalliesOf(t.Context(), list("a")))["a"]), MaxDeniedTallies+3)
	f.verify("")
}
