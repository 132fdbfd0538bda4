package admission_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // the tests read as the rules do
)

type labels = map[string]string

func TestSelectByHostAndLabel(t *testing.T) {
	f, ctx := setup(t), t.Context()
	f.claim(Claim{ID: "a1", Host: "one", Labels: labels{"team": "a", "note": `it's \ "é" ?`}})
	f.claim(Claim{ID: "a2", Host: "two", Labels: labels{"team": "a", "tier": ""}})
	f.claim(Claim{ID: "b1", Host: "one", Labels: labels{"team": "b"}})
	f.claim(Claim{ID: "lent", Parent: "a1", Labels: labels{"team": "b"}})
	f.child("a2", "kid")
	if kid := f.another().run("kid"); kid.Host != "two" || !maps.Equal(kid.Labels, labels{"team": "a", "tier": ""}) {
		t.Errorf("a child has %q, %v", kid.Host, kid.Labels)
	}
	for want, filter := range map[string]Filter{
		"a1 a2 kid":  {Labels: labels{"team": "a"}},
		"a1 b1 lent": {Host: "one"},
		"b1 lent":    {Host: "one", Labels: labels{"team": "b"}},
		"a2 kid":     {Labels: labels{"team": "a", "tier": ""}},
		"a1 lent":    {Labels: labels{"note": `it's \ "é" ?`}},
		"":           {Host: "two", Labels: labels{"team": "b"}},
	} {
		var got []string
		for _, run := range must(f.Runs(ctx, filter)) {
			got = append(got, run.ID)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%+v gave %v, want %s", filter, got, want)
		}
	}

	f.clock.pass(10 * time.Second)
	f.ok(f.Supervision().Keep(ctx, "a1"))
	killed := must(f.KillWhere(ctx, Filter{Labels: labels{"team": "a"}}))
	if !slices.Equal(killed.IDs, list("a1", "lent", "a2", "kid")) || len(killed.Owned) != 3 {
		t.Fatalf("%+v", killed)
	}
	if renewed, other := killed.Owned[0].LeaseEnd, killed.Owned[2].LeaseEnd; !renewed.Equal(f.clock.in(time.Minute)) || !other.Equal(f.clock.in(50*time.Second)) {
		t.Errorf("the leases end at %v and %v", renewed, other)
	}
	f.admits("b1", "x", allow)
	if none := must(f.KillWhere(ctx, Filter{Host: "three"})); none.IDs != nil {
		t.Errorf("%+v", none)
	}
}

func TestLabelLimits(t *testing.T) {
	f, full := setup(t), labels{}
	for i := range MaxLabels {
		full[fmt.Sprint("k", i)] = strings.Repeat("v", MaxLabelSize)
	}
	f.claim(Claim{ID: "full", Labels: full})
	for _, c := range []Claim{
		{Parent: "full", Labels: labels{"one": "more"}},
		{Labels: labels{"": "v"}},
		{Labels: labels{"a b": "v"}},
		{Labels: labels{"k": "\x1b[2J"}},
		{Labels: labels{"k": strings.Repeat("v", MaxLabelSize+1)}},
		{Host: "two\nlines"},
	} {
		f.fails(errOf(f.Supervision().Claim(t.Context(), c)), CodeBadRequest)
	}
	if runs := must(f.Runs(t.Context(), Filter{})); len(runs) != 1 {
		t.Errorf("the refusals left %d runs", len(runs)-1)
	}
}

func TestAnyTextIsStoredAsItIs(t *testing.T) {
	f, ctx := setup(t), t.Context()
	const odd = "'; -- \\' $1 ? \x00 \\x00 \U0001F512"
	f.root("a", Policy{Irreversible: list("rm")})
	id := f.decides(Request{Run: "a", Tool: "rm", Dest: new(odd), Arguments: []byte(`{"q":"'\\?"}`)}, CodeNeedsHuman).RequestID
	if r := must(f.another().InboxRequest(ctx, id)); *r.Dest != odd || string(r.Arguments) != `{"q":"'\\?"}` {
		t.Errorf("%+v", r)
	}
	if s := must(f.Supervision().Standing(ctx, odd+"\xff")); s.Over != CodeNoLease {
		t.Errorf("%+v", s)
	}
	must(f.Halt(ctx, odd))
	records := f.events(EventFilter{})
	if *records[2].Dest != odd || records[len(records)-1].Note != odd || must(f.Operator().Info(ctx)).HaltReason != odd {
		t.Errorf("%+v", records)
	}
	f.verify("")
}
