package admission_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // the tests read as the rules do
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

func TestDestinations(t *testing.T) {
	f := setup(t)
	f.root("a", Policy{Dest: list("*.example.com", "Kite.test"), OfflineTools: list("fs.*")})
	f.root("any", Policy{Dest: list("*")})
	for dest, want := range map[string]bool{
		"a.example.com": true, "A.b-c.EXAMPLE.com": true, "kITE.test": true,
		"example.com": false, ".example.com": false, "notexample.com": false, "other.test/.example.com": false,
		"a..example.com": false, "-a.example.com": false, "u@a.example.com": false, "a.example.com.": false,
		"a.example.com:443": false, "*.example.com": false, "é.example.com": false, "a\x00.example.com": false,
		"\u212aite.test": false, "a.kite.test": false, "": false, strings.Repeat("a", 64) + ".example.com": false,
	} {
		if d := must(f.Admit(t.Context(), Request{Run: "a", Tool: "fs.read", Dest: &dest})); d.Allowed != want {
			t.Errorf("%q: %+v", dest, d)
		}
		f.decides(Request{Run: "any", Tool: "get", Dest: &dest}, allow)
	}
	f.admits("a", "fs.read", allow)
	f.admits("a", "get", CodePurposeExceeded)
	f.admits("any", "get", CodePurposeExceeded)
}

func TestPolicyValues(t *testing.T) {
	p := Policy{Tools: list(), Dest: list("*.a.test"), SpendCap: new(Money(0)), MaxCalls: new(int64(0)), Prices: map[string]Money{"x*": 1}}
	var back Policy
	if err := json.Unmarshal(must(json.Marshal(p)), &back); err != nil || !reflect.DeepEqual(p, back) {
		t.Errorf("through JSON: %+v, %v", back, err)
	}
	f := setup(t)
	f.root("a", p)
	if got := f.restart().run("a").Policy; !reflect.DeepEqual(p, got) {
		t.Errorf("through the store: %+v", got)
	}
	for _, bad := range []Policy{
		{Tools: list("a*b")}, {Tools: list("**")}, {Irreversible: list("")}, {Dest: list("*a.test")}, {Dest: list("a.*")}, {Dest: list("*.")},
		{SpendCap: new(Money(-1))}, {MaxCalls: new(int64(-1))}, {Prices: map[string]Money{"x": -1}}, {Prices: map[string]Money{"a|b": 1}},
	} {
		if bad.Validate() == nil {
			t.Errorf("%+v is accepted", bad)
		}
	}
}

func TestMoney(t *testing.T) {
	for text, want := range map[string]string{
		"2": "2", " 1.50 ": "1.5", "0": "0", "-0": "0", "10": "10", "1e-3": "0.001", "0.30000000000000004": "0.3", "1e-12": "0.000001",
		"123456789.123456": "123456789.123456", "1e12": "1000000000000",
		"": "", "-1": "", "NaN": "", "inf": "", "0x10": "", "1_0": "", "$1": "", "1,5": "", "1e13": "", "1e999": "", `"1"`: "",
	} {
		if m, err := ParseMoney(text); (err != nil) != (want == "") || err == nil && m.String() != want {
			t.Errorf("ParseMoney(%q) = %v, %v; want %q", text, m, err, want)
		}
	}
}

func TestPrintable(t *testing.T) {
	const text, want = "é ok\x1b[2J\n\u202e\u200b\u3164\ufe0f\u00a0\U000e0041\xff", `é ok\u001b[2J\u000a\u202e\u200b\u3164\ufe0f\u00a0\udb40\udc41\xff`
	if got := Printable(text); got != want {
		t.Errorf("got %s", got)
	}
}

func TestBudgets(t *testing.T) {
	f, ctx := setup(t), t.Context()
	f.root("top", Policy{SpendCap: dollars(10), Prices: map[string]Money{"llm.*": 3 * Dollar}})
	f.child("top", "kid")
	f.ok(f.SetPolicy(ctx, "kid", Policy{Prices: map[string]Money{"llm.*": 0}, Irreversible: list("pay")}))
	f.decides(Request{Run: "kid", Tool: "llm.ask", Cost: Dollar}, allow)
	f.decides(Request{Run: "kid", Tool: "llm.ask", Cost: 4 * Dollar}, allow)
	f.decides(Request{Run: "kid", Tool: "x", Unread: policy.Unread{Cost: "it is negative"}}, CodeBadRequest)

	f.ok(f.Operator().Approve(ctx, "kid", "pay"))
	tooDear := Request{Run: "kid", Tool: "pay", Cost: 3*Dollar + 1}
	f.decides(tooDear, CodeSpendCap)
	if e := must(f.Explain(ctx, tooDear)); e.Run != "top" || e.Rule != RuleSpendCap {
		t.Errorf("%+v", e)
	}
	f.decides(Request{Run: "kid", Tool: "pay", Cost: 3 * Dollar}, allow)
	f.admits("kid", "free", CodeSpendCap)
	if top := f.run("top"); top.State != StatePaused || top.Spend != 10*Dollar || top.OwnSpend != 0 || top.Calls != 3 {
		t.Errorf("%+v", top)
	}
	want := []Tally{{"free", CodeSpendCap, 1, f.clock.in(0).UTC()}, {"llm.ask", "", 2, f.clock.in(0).UTC()}}
	if got := must(f.Operator().TalliesOf(ctx, list("kid")))["kid"]; len(got) != 5 || !slices.Equal(got[:2], want) {
		t.Errorf("%+v", got)
	}
	f.fails(errOf(f.Admit(ctx, Request{Run: "kid", Tool: "x", Cost: -1})), CodeBadRequest)
	f.fails(errOf(f.Spend(ctx, "kid", MaxMoney)), CodeBadRequest)
}

func TestHalt(t *testing.T) {
	f, ctx := setup(t), t.Context()
	f.root("z", Policy{})
	f.child("z", "a")
	f.claim(Claim{ID: "lost", TTL: time.Second})
	f.clock.pass(time.Second)
	if killed := must(f.Halt(ctx, "bad\x1bday")); !slices.Equal(killed.IDs, list("lost", "z", "a")) || len(killed.Owned) != 1 {
		t.Errorf("%+v", killed)
	}
	f = f.restart()
	if err := errOf(f.Supervision().Claim(ctx, Claim{})); !errors.Is(err, ErrHalted) || !strings.Contains(err.Error(), `bad\u001bday`) {
		t.Errorf("a job started after the halt: %v", err)
	}
	f.fails(errOf(f.Ensure(ctx, "new", Lease{})), CodeHalted)
	if must(f.RegisterChild(ctx, "z", "late", "")) || f.run("a").Reason != ReasonHalted || f.run("lost").Reason != "lease_expired" ||
		!must(f.Operator().Info(ctx)).Halted {
		t.Error("the halt did not hold")
	}
	f.ok(f.Operator().Rearm(ctx))
	f.claim(Claim{ID: "new"})
	f.admits("z", "x", CodeKilled)
}

func TestTreeShapes(t *testing.T) {
	f, ctx := setup(t), t.Context()
	f.root("0", Policy{Tools: list("read")})
	for i := range MaxDepth {
		f.child(fmt.Sprint(i), fmt.Sprint(i+1))
	}
	f.fails(errOf(f.RegisterChild(ctx, "64", "65", "")), CodeBadRequest)
	f.admits("64", "rm", CodePurposeExceeded)
	if n := len(must(f.Supervision().Lineage(ctx, "64"))); n != 65 || len(must(f.Runs(ctx, Filter{Under: "60"}))) != 5 {
		t.Errorf("a lineage of %d", n)
	}

	// Two runs that name each other as parents are no endless tree.
	must(f.RegisterChild(ctx, "hen", "egg", ""))
	must(f.RegisterChild(ctx, "egg", "hen", "task"))
	if killed := must(f.Kill(ctx, "egg")); !slices.Equal(killed.IDs, list("egg", "hen")) || killed.Swarm != 1 {
		t.Errorf("%+v", killed)
	}
	f.verify("")
}

func TestRunsByTime(t *testing.T) {
	f, ctx := setup(t), t.Context()
	f.root("live", Policy{})
	must(f.Ensure(ctx, "expired-early", Lease{}))
	f.clock.pass(time.Hour)
	since := f.clock.in(0)
	must(f.Ensure(ctx, "expired-late", Lease{}))
	f.root("killed", Policy{})
	must(f.Kill(ctx, "killed"))
	f.clock.pass(time.Hour)
	for want, filter := range map[string]Filter{
		"expired-early expired-late killed live ": {}, "live ": {Live: true}, "expired-late killed live ": {Since: since},
	} {
		got := ""
		for _, run := range must(f.Runs(ctx, filter)) {
			got += run.ID + " "
		}
		if got != want {
			t.Errorf("%+v gave %q", filter, got)
		}
	}
}

func TestCredentials(t *testing.T) {
	f, ctx := setup(t), t.Context()
	must(f.Issue(ctx, "a", Lease{}))
	must(f.Issue(ctx, "busy", Lease{Activity: true}))
	f.child("a", "kid")
	issue := func(role Role, run, id string) (string, error) {
		_, secret, err := f.IssueCredential(ctx, role, run, id, 100*time.Second)
		return secret, err
	}
	worker, keeper := must(issue(RoleAdmission, "a", "w")), must(issue(RoleSupervisor, "a", "s"))
	f.fails(errOf(issue(RoleSupervisor, "a", "w")), CodeBadRequest)
	f.fails(errOf(issue(RoleSupervisor, "kid", "x")), CodeBadRequest)
	f.fails(errOf(issue(RoleSupervisor, "busy", "x")), CodeBadRequest)
	f.fails(f.Operator().RevokeCredential(ctx, RoleAdmission, "s"), CodeNotFound)

	before := must(f.Operator().Info(ctx)).LastSeq
	for _, req := range []struct{ Run, Secret string }{
		{Run: "kid", Secret: worker}, {Run: "none", Secret: worker}, {Run: "a", Secret: keeper},
		{Run: "a", Secret: "dbw1-" + keeper[5:]}, {Run: "a", Secret: worker + "0"},
	} {
		f.fails(errOf(f.As(req.Secret).Admit(ctx, Request{Run: req.Run, Tool: "x"})), CodeUnauthorized)
	}
	f.fails(f.As(worker).Renew(ctx, "a"), CodeUnauthorized)
	f.fails(f.As("").Renew(ctx, "a"), CodeUnauthorized)
	f.fails(errOf(f.As("").Admit(ctx, Request{Run: "a", Tool: "x"})), CodeUnauthorized)
	if must(f.Operator().Info(ctx)).LastSeq != before {
		t.Error("a caller without a credential left a record")
	}
	f.fails(errOf(f.As(worker).Admit(ctx, Request{Run: "a", Tool: "no\ttool"})), CodeBadRequest)

	f.clock.pass(59 * time.Second)
	f.ok(f.As(keeper).Renew(ctx, "a"))
	f.clock.pass(40 * time.Second)
	f.admits("kid", "x", allow)
	f.ok(f.Operator().RevokeCredential(ctx, RoleSupervisor, "s"))
	f.fails(f.As(keeper).Renew(ctx, "a"), CodeUnauthorized)
	must(f.Kill(ctx, "a"))
	f.decidesAs(worker, Request{Run: "a", Tool: "x"}, CodeKilled)
	f.clock.pass(time.Second)
	f.fails(f.As(worker).Authenticate(ctx, RoleAdmission, "a"), CodeUnauthorized)
	if all := must(f.Operator().Credentials(ctx, RoleSupervisor)); len(all) != 1 || all[0].RevokedAt.IsZero() {
		t.Errorf("%+v", all)
	}
	if f.ok(f.Close()); server == "" && (f.onDisk(worker[5:]) || f.onDisk(keeper[5:])) {
		t.Error("a secret is on disk")
	}
}

func TestCredentialFile(t *testing.T) {
	f, ctx, path := setup(t), t.Context(), filepath.Join(t.TempDir(), "secret")
	f.fails(errOf(f.Operator().IssueCredentialFile(ctx, RoleAdmission, "a", "c", time.Hour, path)), CodeNotFound)
	f.root("a", Policy{})
	must(f.Operator().IssueCredentialFile(ctx, RoleAdmission, "a", "c", time.Hour, path))
	f.fails(errOf(f.Operator().IssueCredentialFile(ctx, RoleAdmission, "a", "d", time.Hour, path)), CodeCredentialFile)
	f.ok(f.As(contents(path)).Authenticate(ctx, RoleAdmission, "a"))
	if mode := must(os.Stat(path)).Mode(); mode != 0o600 {
		t.Errorf("mode %v", mode)
	}
}
