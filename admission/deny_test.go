package admission_test

import (
	"strings"
	"testing"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // as in the other tests
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

func shellCall(run, line string) Request {
	return Request{Run: run, Tool: "Bash", Dir: "/work", Arguments: []byte(`{"command":"` + line + `"}`)}
}

func TestDenialOutranksAQuestionAnywhereInTheLine(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), t.Context()
	f.root("top", Policy{Deny: list("a"), Ask: list("b", "c")})
	f.child("top", "kid")
	f.ok(f.SetPolicy(ctx, "kid", Policy{Deny: list("b"), Ask: list("a")}))
	for _, tool := range list("a", "b") {
		d := must(f.Admit(ctx, Request{Run: "kid", Tool: tool}))
		f.same("denial", []any{d.Code, d.Rule, d.RequestID}, []any{CodePurposeExceeded, tool, ""})
	}
	f.ok(f.SetPolicy(ctx, "kid", Policy{Deny: list(), Ask: list()}))
	f.admits("kid", "a", CodePurposeExceeded)
	f.admits("kid", "c", CodeNeedsHuman)
	f.admits("kid", "d", allow)
}

func TestOneApprovalServesOneStartInOneFolder(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), t.Context()
	must(f.Supervision().Claim(ctx, Claim{ID: "a", Policy: Policy{Ask: list("git push", "git()"), CommandCheck: policy.CheckKernel}}))
	push := Request{Run: "a", Kind: policy.Start, Dir: "/a", Program: &policy.Program{Names: list("/bin/git"), Words: list("push")}}
	asked := must(f.Admit(ctx, push))
	f.same("waits", []any{asked.Waiting(), asked.Rule}, []any{true, "git push"})
	shown := must(f.InboxRequest(ctx, asked.RequestID)).Arguments
	f.same("shown", string(shown), `{"command":["git","push"],"dir":"/a"}`)
	must(f.ApproveRequest(ctx, asked.RequestID))

	elsewhere := push
	elsewhere.Dir = "/b"
	f.decides(elsewhere, CodeNeedsHuman)
	f.decides(Request{Run: "a", Tool: "git", Dir: "/a", Arguments: shown}, CodeNeedsHuman)
	f.decides(push, allow)
	f.decides(push, CodeNeedsHuman)
}

func TestRuleOnAProgramBindsOrIsRefused(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), t.Context()
	f.root("a", Policy{})
	for _, p := range []Policy{{Deny: list("git push")}, {Ask: list("git push")}, {CommandCheck: "kernel"}, {CommandCheck: "x"}} {
		f.fails(f.SetPolicy(ctx, "a", p), CodeBadRequest)
	}
	f.fails(errOf(f.Supervision().Claim(ctx, Claim{Policy: Policy{Deny: list("git push")}})), CodeBadRequest)
	f.same("policy after refusals", f.run("a").Policy, Policy{})

	f.ok(f.SetPolicy(ctx, "a", Policy{Deny: list("git push"), Ask: list("rm"), CommandCheck: policy.CheckHook}))
	f.child("a", "kid")
	f.decides(shellCall("kid", "git stash push"), allow)
	f.decides(shellCall("kid", "ls; rm x"), CodeNeedsHuman)
	f.decides(shellCall("kid", "rm x; git push hunter2"), CodePurposeExceeded)
	unread := must(f.Admit(ctx, shellCall("kid", "$hunter2")))
	f.same("cause", unread.Note, "the rule 'git push' may forbid a command in this call of Bash: a program's name is known only when it runs; "+
		"a command that is written out plainly can be checked")
	for _, record := range f.events(EventFilter{}) {
		f.same("argument in the evidence", strings.Contains(record.String(), "hunter2"), false)
	}
}

func TestRuleThatThisReleaseCannotReadAllowsNothing(t *testing.T) {
	t.Parallel()
	onlySQLite(t)
	f := setup(t)
	f.root("a", Policy{Deny: list("later")})
	execSQL(t, f.Paths().DB, `UPDATE runs SET doc = replace(doc, '"later"', '"a | b"')`)
	d, err := f.Admit(t.Context(), Request{Run: "a", Tool: "read"})
	f.fails(err, CodeUnavailable)
	f.same("allowed", d.Allowed, false)
}
