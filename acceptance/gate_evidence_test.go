package acceptance_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// gateWithEvidence makes a store with an ended run "old" and a live run "a",
// and returns its head.
func gateWithEvidence(t *testing.T) (*harness.World, string) {
	t.Helper()
	w, s := serveRunA(t)
	s.post("/ensure", `{"agent_id":"old"}`)
	for _, run := range []string{"a", "old", "a"} {
		gateWant(t, "admit", s.admit(run, "read"), "allow")
	}
	s.stop()
	w.OK("kill", "old")
	_, head, _ := strings.Cut(w.OK("verify").StdoutHas("deadbolt verified records=9 ").Stdout, " head=")
	return w, strings.TrimSpace(head)
}

func TestGateVerifyFindsTampering(t *testing.T) {
	t.Parallel()
	for name, statement := range map[string]string{
		"an edited record":  `UPDATE records SET payload = replace(payload, 'read', 'reap') WHERE seq = 4`,
		"a removed record":  `DELETE FROM records WHERE seq = 4`,
		"a removed last":    `DELETE FROM records WHERE seq = 9`,
		"reordered records": `UPDATE records SET seq = -3 WHERE seq = 3; UPDATE records SET seq = 3 WHERE seq = 4; UPDATE records SET seq = 4 WHERE seq = -3`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, _ := gateWithEvidence(t)
			gateSQL(t, w, statement)
			gateFails(t, w.Run("verify"), "evidence_broken")
		})
	}
	for name, edit := range map[string]string{"an edited line": "4s/read/reap/", "a removed line": "4d", "reordered lines": "3{h;d;};4G"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, _ := gateWithEvidence(t)
			w.Write(w.Events, w.Sh(`sed "$1" "$DEADBOLT_EVENTS"`, edit).Exits(0).Stdout)
			gateFails(t, w.Run("verify"), "evidence_broken")
		})
	}
}

func TestGateKeptHeadFindsARolledBackStore(t *testing.T) {
	t.Parallel()
	w, first := gateWithEvidence(t)
	w.Sh("cp -Rp state backup").Exits(0)
	w.OK("pause", "a")
	var second struct {
		Head string `json:"head"`
	}
	w.OK("verify", "--json", "--head", first).JSON(&second)
	w.Sh("rm -r state && mv backup state").Exits(0)
	w.OK("verify", "--head", first)
	gateFails(t, w.Run("verify", "--head", second.Head), "evidence_broken")
	w.Run("verify", "--head", "").Exits(2)
}

func TestGatePruneKeepsTheRestVerifiableAndFreesNoID(t *testing.T) {
	t.Parallel()
	w, head := gateWithEvidence(t)
	kept := w.OK("export", "a").Stdout
	w.Run("prune", "--before", "30").Exits(2).StderrHas("30d")
	for _, longAgo := range []string{"30d", "2001-12-31", "2001-12-31T00:00:00Z", "1000000000"} {
		w.OK("prune", "--before", longAgo).StdoutIs("deadbolt pruned runs=0 records=0\n")
	}
	w.OK("prune", "--before", "0s").StdoutIs("deadbolt pruned runs=1 records=4\n")
	w.OK("export", "old").StdoutIs("")
	w.OK("export", "a").StdoutIs(kept)
	w.OK("verify", "--head", head).StdoutHas(" pruned=4 ")
	gateFails(t, w.Run("supervise", "--agent", "old"), "bad_request")
	gateWant(t, "lines of the pruned run in the mirror", fmt.Sprint(strings.Count(w.Read(w.Events), `"agent_id":"old"`)), "0")
}

func TestGatePruneShrinksOnlyAStoreThatIsNotInUse(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	size := func() int {
		w.OK("prune", "--before", "0s")
		info, err := os.Stat(w.DB) // opening the file would drop this process's locks
		gateMust(t, err)
		return int(info.Size())
	}
	gate := openWorldGate(t, w, nil)
	w.OK("ensure", gateTTL, "--agent", "live")
	w.OK("ensure", gateTTL, "--agent", "old")
	for range 1000 {
		gateMust(t, gate.Dispatch(t.Context(), admission.Request{Run: "old", Tool: "t"}, func(context.Context) error { return nil }))
	}
	w.OK("kill", "old")
	inUse := size()
	gateMust(t, gate.Dispatch(t.Context(), admission.Request{Run: "live", Tool: "t"}, func(context.Context) error { return nil }))
	gateMust(t, gate.Close())
	if alone := size(); alone*2 > inUse {
		t.Errorf("the database went from %d to %d bytes, want less than half", inUse, alone)
	}
	wantVerdict(t, w, "old", "t", "killed")
	w.OK("verify")
}

func TestGateExportsRefuseWhatIsNoEvidence(t *testing.T) {
	t.Parallel()
	w, _ := gateWithEvidence(t)
	for class, code := range map[string]string{"generated": "export_refused:generated", "inferred": "export_refused:premises"} {
		gateSQL(t, w, fmt.Sprintf(`UPDATE records SET class = '%s' WHERE seq = 3`, class))
		gateFails(t, w.Run("export", "a"), code)
		gateFails(t, w.Run("incident", "a"), code)
	}
}

func TestGateEventsFollowsAndShowsAgentsTextAsText(t *testing.T) {
	t.Parallel()
	w, s := serveRunA(t)
	following := w.Start("events", "a", "--follow").Await(" a lease ")
	s.post("/admit", `{"agent_id":"a","tool":"fetch","dest":"\u001b[2J\u202e\u009b"}`)
	following.Await(" a decision allow fetch ")
	for _, shown := range []string{following.Stdout(), w.OK("events", "--json").Stdout, w.OK("export", "a").Stdout} {
		if strings.ContainsAny(shown, "\x1b\u202e\u009b") || !strings.Contains(shown, `\u202e`) {
			t.Errorf("got %q", shown)
		}
	}
}
