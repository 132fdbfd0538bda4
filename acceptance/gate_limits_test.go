package acceptance_test

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func TestLimitThatNamesNoToolIsRefusedByEveryRoute(t *testing.T) {
	t.Parallel()
	w, s := serveRunA(t)
	w.OK("policy", "a", "--tools", "deploy")
	for _, flags := range []string{"--irreversible Deploy", "--price Deploy=1", "--dest a.test --offline-tools deplyo"} {
		refused := func(r harness.Result) {
			t.Helper()
			r.Check(!w.Exists("ran"), "the command ran").StderrHas(`the nearest is "deploy"`)
		}
		refused(w.Sh("deadbolt run --tools deploy " + flags + " -- touch ran").Exits(2))
		refused(w.Sh("deadbolt run --tools deploy -- deadbolt run " + flags + " -- touch ran").Exits(125))
		refused(w.Sh("deadbolt policy a " + flags).Exits(1))
	}
	gateWant(t, "over HTTP", s.post("/policy", `{"agent_id":"a","irreversible":["Deploy"]}`), `200 {"code":"bad_request","ok":false}`)
	w.Run("run", "--tools", "*,-WebFetch", "--", "true").Exits(2).StderrHas("-WebFetch")
}

func TestEveryPolicyFieldIsServed(t *testing.T) {
	t.Parallel()
	w, s := serveRunA(t)
	want := admission.Policy{
		Tools: []string{"Create Share", "搜索"}, Dest: []string{"a.test"}, OfflineTools: []string{"搜索"}, Irreversible: []string{"Create *"},
		SpendCap: new(admission.Dollar), MaxCalls: new(int64(3)), Prices: map[string]admission.Money{"搜索": 1},
		Deny: []string{"git push"}, Ask: []string{"send(to=*)"}, CommandCheck: "hook", Record: true,
	}
	for field, value := range reflect.ValueOf(want).Fields() {
		if value.IsZero() {
			t.Errorf("this test must set %s", field.Name)
		}
	}
	body, err := json.Marshal(want)
	gateMust(t, err)
	gateWant(t, "policy", s.post("/policy", `{"agent_id":"a",`+string(body[1:])), `200 {"ok":true}`)
	run, err := openWorldGate(t, w, nil).Run(t.Context(), "a")
	if err != nil || !reflect.DeepEqual(run.Policy, want) {
		t.Errorf("the run has %+v (%v), want %+v", run.Policy, err, want)
	}
	gateWant(t, "a tool in another script", s.admit("a", "搜索"), "allow")
	w.OK("verify")
}

func TestLoopOfDenialsStopsGrowingTheEvidence(t *testing.T) {
	t.Parallel()
	w, s := serveRunA(t)
	w.OK("policy", "a", "--tools", "read")
	// Each round is as long as all before it, and no two calls are alike.
	round := func(first, last int) (size int64) {
		var callers sync.WaitGroup
		for caller := range 8 {
			callers.Go(func() {
				for i := first + caller; i < last; i += 8 {
					if got := gateVerdict(s.admit("a", fmt.Sprint("tool", i))); got != "purpose_exceeded" {
						t.Errorf("call %d: %s", i, got)
					}
					if got := gateVerdict(s.admit(fmt.Sprint("unknown", i), "read")); got != "no_lease" {
						t.Errorf("unknown run %d: %s", i, got)
					}
				}
			})
		}
		callers.Wait()
		w.OK("pause", "a") // a writer that ends brings the mirror up to date
		w.OK("resume", "a")
		info, err := os.Stat(w.Events)
		gateMust(t, err)
		return info.Size()
	}
	first := round(0, 600)
	if grown := round(600, 1200) - first; grown > 20_000 {
		t.Errorf("the mirror grew by %d bytes after its first %d", grown, first)
	}
	gateWant(t, "an allow", s.admit("a", "read"), "allow")
	w.OK("events", "a", "--last", "1").StdoutHas("decision allow read")
	w.OK("report", "--json").StdoutHas("1200")
	w.OK("verify")
}

func TestMalformedToolNameReachesTheEvidence(t *testing.T) {
	t.Parallel()
	w, s := serveRunA(t)
	gateWant(t, "a long name", s.admit("a", strings.Repeat("x", 129)), "no_lease")
	w.OK("events", "a").StdoutHas("decision deny (unreadable)")
}

func TestIrreversibleListWithoutCommasStillBinds(t *testing.T) {
	t.Parallel()
	w, s := serveRunA(t)
	w.OK("policy", "a", "--irreversible", "rm deploy,Create *")
	for tool, want := range map[string]string{"rm": "needs_human", "deploy": "needs_human", "Create Share": "needs_human", "read": "allow"} {
		if got := gateVerdict(s.admit("a", tool)); got != want {
			t.Errorf("%s: got %s, want %s", tool, got, want)
		}
	}
}
