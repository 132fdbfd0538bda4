package admission_test

import (
	"reflect"
	"testing"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // as in the other tests
)

// policyFields has a row for each field of Policy: a policy that denies the call,
// and a change to that field alone which allows it.
var policyFields = map[string]struct {
	strict, loose Policy
	call          Request
}{
	"Tools":        {Policy{Tools: list("a")}, Policy{Tools: list("*")}, Request{Tool: "b"}},
	"Dest":         {Policy{Dest: list("a.test")}, Policy{Dest: list("*.test")}, Request{Tool: "b", Dest: new("b.test")}},
	"OfflineTools": {Policy{Dest: list(), OfflineTools: list("a")}, Policy{OfflineTools: list("b")}, Request{Tool: "b"}},
	"Irreversible": {Policy{Irreversible: list("b")}, Policy{Irreversible: list()}, Request{Tool: "b"}},
	"Deny":         {Policy{Deny: list("b")}, Policy{Deny: list("c")}, Request{Tool: "b"}},
	"Ask":          {Policy{Ask: list("b")}, Policy{Ask: list()}, Request{Tool: "b"}},
	"SpendCap":     {Policy{SpendCap: dollars(1)}, Policy{SpendCap: dollars(9)}, Request{Tool: "b", Cost: 2 * Dollar}},
	"MaxCalls":     {Policy{MaxCalls: new(int64(0))}, Policy{MaxCalls: new(int64(9))}, Request{Tool: "b"}},
	"Prices": {
		Policy{SpendCap: dollars(1), Prices: map[string]Money{"b": 2 * Dollar}}, Policy{Prices: map[string]Money{"b": 1}}, Request{Tool: "b"},
	},
}

func TestEveryPolicyFieldIsMergedNarrowedStoredAndBinds(t *testing.T) {
	t.Parallel()
	for field := range reflect.TypeFor[Policy]().Fields() {
		if field.Name == "Record" || field.Name == "CommandCheck" { // they deny nothing, and have tests of their own
			continue
		}
		t.Run(field.Name, func(t *testing.T) {
			row, f, ctx := policyFields[field.Name], setup(t), t.Context()
			of := func(p Policy) reflect.Value { return reflect.ValueOf(p).FieldByName(field.Name) }
			if of(row.strict).IsZero() || of(row.loose).IsZero() {
				t.Fatal("policyFields lacks a row that sets this field")
			}
			f.same("zero", row.loose.IsZero(), false)
			f.same("kept", row.strict.Replace(Policy{}), row.strict)
			f.same("replaced", of(row.strict.Replace(row.loose)).Interface(), of(row.loose).Interface())
			f.same("added to nothing", Policy{}.Add(row.strict), row.strict)
			f.same("with nothing added", row.strict.Add(Policy{}), row.strict)
			f.same("memory shared with a clone", of(row.strict.Clone()).UnsafePointer() == of(row.strict).UnsafePointer(), false)
			f.same("widened by itself", row.strict.Widened(row.strict), "")

			f.root("top", Policy{})
			f.child("top", "a")
			f.ok(f.SetPolicy(ctx, "a", row.strict))
			f.child("a", "below")
			f = f.restart()
			f.same("stored", f.run("a").Policy, row.strict)
			f.same("recorded", must(f.events(EventFilter{Run: "a", Last: 1})[0].Fields()).Policy, row.strict)
			f.fails(errOf(f.Supervision().Claim(ctx, Claim{ID: "a", Parent: "top", Policy: row.loose})), CodeBadRequest)

			row.call.Run = "below"
			f.ok(f.SetPolicy(ctx, "below", Policy{Tools: list("*")}))
			f.same("allowed below the strict policy", must(f.Admit(ctx, row.call)).Allowed, false)
			f.ok(f.SetPolicy(ctx, "a", row.loose))
			f.decides(row.call, allow)
		})
	}
}

func TestPolicyFromANewerReleaseAllowsNothing(t *testing.T) {
	t.Parallel()
	onlySQLite(t)
	f := setup(t)
	f.root("a", Policy{Tools: list("read")})
	f.admits("a", "read", allow)
	execSQL(t, f.Paths().DB, `UPDATE runs SET doc = replace(doc, '"policy":{', '"policy":{"unheard_of":["read"],')`)
	d, err := f.Admit(t.Context(), Request{Run: "a", Tool: "read"})
	f.fails(err, CodeUnavailable)
	f.same("allowed", d.Allowed, false)
}

func TestLimitThatNamesNoToolIsRefused(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), t.Context()
	f.root("top", Policy{Tools: list("deploy", "fs.*")})
	f.child("top", "kid")
	for _, p := range []Policy{{Irreversible: list("Deploy")}, {OfflineTools: list("Dep*")}, {Prices: map[string]Money{"deplyo": 1}}} {
		f.fails(f.SetPolicy(ctx, "top", p), CodeBadRequest)
		f.fails(f.SetPolicy(ctx, "kid", p), CodeBadRequest)
		f.fails(errOf(f.Supervision().Claim(ctx, Claim{Parent: "kid", Policy: p})), CodeBadRequest)
		f.fails(errOf(f.Supervision().Claim(ctx, Claim{ID: "kid", Policy: p})), CodeBadRequest)
	}
	f.fails(f.Clip(ctx, "top", "Deploy"), CodeBadRequest)
	f.fails(f.Operator().RequireExact(ctx, "top", "Deploy", true), CodeBadRequest)
	f.same("policy after refusals", f.run("kid").Policy, Policy{})
	f.ok(f.SetPolicy(ctx, "kid", Policy{Irreversible: list("deploy", "fs.remove", "f*")}))
	f.ok(f.SetPolicy(ctx, "kid", Policy{Tools: list("fs.read")})) // taking a tool away is never refused

	f.root("early", Policy{Irreversible: list("Deploy")})
	f.fails(f.SetPolicy(ctx, "early", Policy{Tools: list("deploy")}), CodeBadRequest)
}
