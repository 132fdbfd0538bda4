package admission_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func TestLatestFindsTheDecisionBehindATally(t *testing.T) {
	f := setup(t)
	f.root("a", admission.Policy{Tools: list("fetch"), Dest: list("ok.test")})
	f.root("neighbour", admission.Policy{})
	for i := range 3 {
		f.clock.pass(time.Second)
		f.decides(admission.Request{Run: "a", Tool: "fetch", Dest: new(fmt.Sprint("host", i))}, admission.CodePurposeExceeded)
	}
	for i := range 40 { // half of them in the millisecond of the last denial
		f.clock.pass(time.Duration(i/20) * time.Second)
		f.decides(admission.Request{Run: "a", Tool: "fetch", Dest: new("ok.test")}, allow)
		f.admits("neighbour", "fetch", allow)
	}

	tallies := must(f.Operator().TalliesOf(t.Context(), []string{"a", "neighbour"}))["a"]
	if len(tallies) != 2 || tallies[0].Count != 40 || tallies[1].Count != 3 {
		t.Fatalf("got %+v", tallies)
	}
	for i, want := range []string{"ok.test", "host2"} {
		if r := must(f.Operator().Latest(t.Context(), "a", tallies[i])); r.Dest == nil || *r.Dest != want || !r.Time.Equal(tallies[i].Last) {
			t.Errorf("%+v: got %v", tallies[i], r)
		}
	}
}
