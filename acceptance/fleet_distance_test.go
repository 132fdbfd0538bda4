//go:build interop && linux

package acceptance_test

import (
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/fleet"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func TestInteropFleetDistantServerDecidesEveryCall(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t, "fsync=off")
	relay := server.Relay()
	relay.Delay(50 * time.Millisecond)
	w := fleet.Join(harness.New(t), "ant", relay.URL)
	result := w.OK("run", "--agent", "a", "--max-calls", "70", "--", "sh", "-c",
		`for i in $(seq 100); do (deadbolt admit x 2>&1 && echo allowed) & done; wait`)
	allowed := strings.Count(result.Stdout, "allowed\n")
	result.Check(allowed == 70 && !strings.Contains(result.Stdout, "store_unavailable"), "%d were allowed, want 70 and no failure", allowed)
	w.OK("verify")
}

// Calls that share a commit must each see what those before them used up.
func TestInteropFleetSharedCommitUsesAnApprovalOnce(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t, "fsync=off")
	relay := server.Relay()
	gate := fleetGate(t, relay.URL)
	fleetIssue(t, gate, "a")
	fleetOK(t, gate.SetPolicy(t.Context(), "a", admission.Policy{Irreversible: []string{"rm"}}))
	call := admission.Request{Run: "a", Tool: "rm", Arguments: []byte(`{"path":"x"}`)}
	held, err := gate.Admit(t.Context(), call)
	fleetOK(t, err)
	w := fleet.Join(harness.New(t), "operator", server.URL())
	w.OK("approve", "--request", held.RequestID)

	relay.Delay(20 * time.Millisecond)
	var mu sync.Mutex
	var calls sync.WaitGroup
	allowed, asked := 0, 0
	for i := range 30 {
		calls.Go(func() {
			call := call
			if i == 0 { // the others gather behind it
				call.Tool = "read"
			} else {
				time.Sleep(5 * time.Millisecond)
			}
			d, err := gate.Admit(t.Context(), call)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err != nil:
				t.Error(err)
			case d.Allowed && call.Tool == "rm":
				allowed++
			case d.NewRequest:
				asked++
			}
		})
	}
	calls.Wait()
	if allowed != 1 || asked != 1 {
		t.Errorf("%d calls were allowed and %d made a request, want one each", allowed, asked)
	}
	w.OK("verify")
}

func TestInteropFleetWaitersRideOutARestart(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t)
	w := fleet.Join(harness.New(t), "ant", server.URL())
	w.OK("run", "--detach", "--agent", "a", "--irreversible", "rm", "--approval-wait", "60s", "--", "sh", "-c",
		`echo begun; deadbolt admit rm; echo "held call: $?"; `+awaitFile("finish")+`; echo finished; exit 7`)
	harness.Until(t, "the call to be held", func() bool { return strings.Contains(w.OK("pending").Stdout, "rm") })
	wait := w.Start("wait", "a")
	logs := w.Start("logs", "-f", "a").Await("begun")
	events := w.Start("events", "-f").Await("request")
	harness.Until(t, "all to be connected", func() bool { return server.Connections() >= 4 })

	server.Stop()
	time.Sleep(2 * time.Second)
	server.Start()

	var pending []struct {
		ID string `json:"request_id"`
	}
	w.OK("pending", "--json").JSON(&pending)
	w.OK("approve", "--request", pending[0].ID)
	for name, check := range map[string]func() bool{
		"the held call": func() bool { return strings.Contains(w.OK("logs", "a").Stdout, "held call: 0") },
		"events -f":     func() bool { return strings.Contains(events.Stdout(), "allow rm") },
	} {
		events.Until(name+" to go on", check)
	}
	w.Write("finish", "")
	wait.Wait().Exits(7)
	logs.Wait().Exits(0).StdoutHas("finished")
}

func TestInteropFleetOneBadRowStopsNoHalt(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t, "fsync=off")
	w := fleet.Join(harness.New(t), "ant", server.URL())
	for _, id := range []string{"good", "newer", "garbled"} {
		w.OK("ensure", gateTTL, "--agent", id)
	}
	server.SQL("fleet", `UPDATE deadbolt.runs SET doc=(doc::jsonb||'{"novel":1}')::text WHERE id='newer';
		UPDATE deadbolt.runs SET doc='{' WHERE id='garbled'`)
	w.Run("ps").StdoutHas("good", "newer", "garbled")
	w.Run("halt").StderrHas("run newer cannot be read", "run garbled cannot be read")
	w.Run("run", "--", "true").Exits(exitRefused).StderrHas("halted")
	killed := server.SQL("fleet", `SELECT string_agg(id||(doc LIKE '%novel%'),' ' ORDER BY id)
		FROM deadbolt.runs WHERE doc LIKE '%"killed"%'`)
	gateWant(t, "the killed rows, and whether each has the new member", killed, "goodfalse newertrue")
}

func TestInteropFleetMigrations(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t, "fsync=off")
	cmd := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-v", "./admission/internal/postgres")
	cmd.Dir = harness.Source(t)
	cmd.Env = append(os.Environ(), "POSTGRES_TEST_SUPERUSER=postgres://postgres@/postgres?host="+server.Socket+"&port="+server.Port)
	if out, err := cmd.CombinedOutput(); err != nil || strings.Contains(string(out), "SKIP") {
		t.Fatalf("%v\n%s", err, out)
	}
}
