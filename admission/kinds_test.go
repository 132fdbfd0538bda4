package admission_test

import (
	"testing"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // as in the other tests
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

func TestLimitsOnToolsIgnoreOtherKindsOfCall(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{
		Tools: list("*"), Irreversible: list("*"), Dest: list("a.test"), MaxCalls: new(int64(0)),
		SpendCap: dollars(2), Prices: map[string]Money{"*": 9 * Dollar},
	})
	start := Request{Run: "a", Kind: policy.Start, Program: &policy.Program{Names: list("/bin/g*t")}}
	f.decides(start, allow)
	last := must(f.events(EventFilter{Run: "a", Last: 1})[0].Fields())
	f.same("kind in the record", last.CallKind, policy.Start)
	f.decides(Request{Run: "a", Kind: policy.ModelRequest, Tool: "m", Dest: new("b.test"), Cost: Dollar}, allow)
	f.decides(Request{Run: "a", Kind: policy.ModelRequest, Tool: "m", Cost: 2 * Dollar}, CodeSpendCap)
	f.decides(Request{Run: "a", Kind: policy.Connection, Tool: "tcp", Dest: new("a.test")}, allow)
	f.decides(Request{Run: "a", Kind: policy.Connection, Tool: "tcp", Dest: new("b.test")}, CodePurposeExceeded)
	f.decides(Request{Run: "a", Kind: policy.Connection, Tool: "tcp"}, CodePurposeExceeded)
	f.same("calls counted", f.run("a").Calls, int64(0))
	f.fails(errOf(f.Admit(t.Context(), Request{Run: "a", Kind: "other", Tool: "m"})), CodeBadRequest)
	f.fails(errOf(f.Admit(t.Context(), Request{Run: "a", Kind: policy.Start, Tool: "m"})), CodeBadRequest)
	f.ok(f.Pause(t.Context(), "a"))
	f.decides(start, CodePaused)
}
