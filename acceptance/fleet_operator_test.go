//go:build interop && linux

package acceptance_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/fleet"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func TestInteropFleetRunsLeaveRoomForAHalt(t *testing.T) {
	for name, limit := range map[string]string{
		"server":   "",
		"role":     "ALTER ROLE " + fleet.User + " CONNECTION LIMIT 8",
		"database": "ALTER DATABASE fleet CONNECTION LIMIT 8",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			most := "max_connections=100"
			if limit == "" {
				most = "max_connections=11" // three are the superuser's
			}
			server := fleet.NewServer(t, most)
			server.SQL("postgres", limit)
			ant, operator := fleet.Join(harness.New(t), "ant", server.URL()), fleet.Apart(t, "operator", server.URL())
			ant.Life *= 3
			var runs []*harness.Process
			for i := range 6 {
				runs = append(runs, fleetRun(ant, fmt.Sprint("r", i), "exec sleep 171"))
			}
			ant.Run("run", "--", "touch", "started").Exits(125).StderrHas("kept for halt and kill", "PgBouncer").Check(!ant.Exists("started"), "it was started")
			operator.Run("events", "--follow").Exits(1).StderrHas("kept for halt and kill")
			operator.OK("ps").StdoutHas("r5")
			operator.OK("halt", fleetPatience).StderrHas("host ant: confirmed, 6 runs")
			for _, run := range runs {
				run.Wait().Exits(137)
			}
		})
	}
}

func TestInteropFleetBusyGateMakesDoWithItsConnections(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t, "max_connections=7")
	gate := fleetGate(t, server.URL())
	fleetIssue(t, gate, "a")
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for range 20 {
				if decision, err := gate.Admit(t.Context(), admission.Request{Run: "a", Tool: "x"}); !decision.Allowed {
					t.Errorf("%+v, %v", decision, err)
					return
				}
			}
		})
	}
	callers.Wait()
	fleet.Apart(t, "operator", server.URL()).OK("halt")
}

// Other programs have taken every connection that is left.
func TestInteropFleetHaltOnAFullServer(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t, "max_connections=7")
	ant := fleet.Join(harness.New(t), "ant", server.URL())
	run := fleetRun(ant, "a", "trap '' TERM; sleep 171", "--grace", "500ms")
	for strangers := 0; strangers < 3; strangers++ {
		harness.Until(t, "a connection", func() bool {
			c, err := pgconn.Connect(t.Context(), server.URL())
			if err == nil {
				t.Cleanup(func() { c.Close(t.Context()) })
			}
			return err == nil
		})
	}
	ant.OK("halt") // with the connection that the stopped run gives up
	run.Wait().Exits(137)
	ant.Run("run", "--", "true").Exits(125)
}

// Nothing can be kept free in a pooler.
func TestInteropFleetStopsBehindAFullPooler(t *testing.T) {
	for _, stop := range [][]string{{"halt"}, {"kill", "nightly"}} {
		t.Run(stop[0], func(t *testing.T) {
			t.Parallel()
			url := fleet.NewServer(t).PoolerFor(2)
			ant := fleet.Join(harness.New(t), "ant", url)
			ant.Life *= 3
			// The clean-up keeps the supervisor, and so its connection, past the stop.
			run := fleetRun(ant, "a", "trap '' TERM; sleep 171", "--name", "nightly", "--grace", "100ms",
				"--on-stop", "until [ -e done ]; do sleep 0.1; done")
			fleetGate(t, url)
			ant.Run(stop...).Exits(1).StdoutIs("").StderrHas("not recorded", "max_client_conn", "host ant: confirmed, 1 run")
			ant.Write("done", "")
			run.Wait().Exits(137)
		})
	}
}

func TestInteropFleetUnknownClaim(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t)
	relay := server.Relay()
	gate := fleetGate(t, relay.URL)
	fleetIssue(t, gate, "adopted")
	for _, id := range []string{"", "new", "adopted"} {
		relay.LoseAnswerTo("COMMIT;")
		claimed, err := gate.Supervision().Claim(t.Context(), admission.Claim{ID: id, Tool: "launch"})
		if err != nil || claimed.Run.Calls != 1 {
			t.Fatalf("claim of %q: %+v, %v", id, claimed.Run, err)
		}
		_, err = gate.Supervision().End(t.Context(), claimed.Run.ID, admission.Ending{Outcome: []byte("{}")})
		fleetOK(t, err)
	}
	if runs, err := gate.Runs(t.Context(), admission.Filter{}); err != nil || len(runs) != 3 {
		t.Fatalf("%+v, %v", runs, err)
	}

	// The host cannot find out, so it starts nothing, and says so once it can.
	ant, operator := fleet.Join(harness.New(t), "ant", relay.URL), fleet.Apart(t, "operator", server.URL())
	mend := relay.FailAfter("COMMIT;")
	ant.Run("run", "--agent", "cut", "--", "touch", "started").Exits(125).StderrHas("not known whether").Check(!ant.Exists("started"), "it was started")
	mend()
	ant.OK("ps")
	operator.OK("ps", "--all").StdoutHas("cut", "did not start")

	// That word is not taken for a run that another has claimed since.
	mend = relay.FailAfter("COMMIT;")
	ant.Run("run", "--agent", "undone", "--", "true").Exits(125)
	server.SQL("fleet", "DELETE FROM deadbolt.runs WHERE id='undone'; DELETE FROM deadbolt.records WHERE chain='undone'")
	other := fleetRun(operator, "undone", "exec sleep 171")
	mend()
	ant.OK("ps")
	operator.OK("status", "--agent", "undone").StdoutHas("active")
	operator.OK("halt", fleetPatience)
	other.Wait().Exits(137)
}

func TestInteropFleetVerifyFindsRecordsOutsideTheChains(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t)
	gate := fleetGate(t, server.URL())
	fleetIssue(t, gate, "a")
	server.SQL("fleet", "DELETE FROM deadbolt.runs")
	if _, err := gate.Operator().Verify(t.Context(), ""); !errors.Is(err, &admission.Error{Code: admission.CodeEvidenceBroken}) {
		t.Errorf("a removed run gave %v", err)
	}
}

func TestInteropFleetKillNowAndPause(t *testing.T) {
	_, hosts, operator := fleetHosts(t)
	var runs []*harness.Process
	for i, h := range hosts {
		runs = append(runs, fleetRun(h.World, fmt.Sprint("r", i), fleetStubborn, "--grace", "1h", "--label", "team=a"))
		harness.Until(t, "the tree to form", func() bool { return fleetSleepers(h) == 2 })
	}
	const caveat = "not confirmed"
	operator.OK("pause", "r0").StdoutHas("paused r0").StderrHas("host ant: " + caveat)
	local := hosts[1].OK("pause", "r1")
	local.Check(!strings.Contains(local.Stderr, caveat), "the run is on this host")
	all := operator.OK("pause", "--label", "team=a").StderrHas("host ant: "+caveat, "host bee: "+caveat, "host cat: "+caveat)
	all.Check(strings.Count(all.Stdout, "paused") == 3, "want three runs paused")
	operator.OK("resume", "r2").StderrHas("host cat: " + caveat)

	operator.OK("kill", "--now", "r2", fleetPatience).StderrHas("host cat: confirmed")
	// One is in its grace already, and the other is frozen.
	operator.Run("kill", "r0", "--wait=1s").Exits(1).StderrHas("host ant: unreachable")
	operator.OK("kill", "--now", "--label", "team=a", fleetPatience).StderrHas("host ant: confirmed", "host bee: confirmed")
	for i, h := range hosts {
		runs[i].Wait().Exits(137).Check(fleetSleepers(h) == 0, "processes are left")
	}
}

func TestInteropFleetConsoleAndReport(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t)
	ant, operator := fleet.Join(harness.New(t), "ant", server.URL()), fleet.Apart(t, "operator", server.URL())
	run := fleetRun(ant, "job", `trap '' TERM; deadbolt admit read --cost 0.25; deadbolt admit rm; echo asked; sleep 171`,
		"--tools", "read,deploy,mail", "--irreversible", "deploy,mail", "--grace", "1h").Await("asked")
	c := startConsole(t, operator)
	c.has("GET", "/api/state", "", "200 ", `"agent_id":"job"`, `"host":"ant"`, `"calls":1`, `"spend_usd":0.25`)
	c.has("GET", "/api/story?lines=10&run=job", "", "200 ", `"status":"denied"`, `"tool":"rm"`)

	gate := fleetGate(t, server.URL())
	for tool, verb := range map[string]string{"deploy": "approve", "mail": "deny"} {
		call := admission.Request{Run: "job", Tool: tool}
		decision, err := gate.Admit(t.Context(), call)
		fleetOK(t, err)
		c.has("GET", "/api/state?after=0", "", decision.RequestID)
		c.has("GET", "/api/review?request="+decision.RequestID, "", "200 ")
		c.has("POST", "/api/"+verb, `{"id":"`+decision.RequestID+`"}`, `"done":`)
		if decision, err = gate.Admit(t.Context(), call); err != nil || decision.Allowed != (verb == "approve") {
			t.Fatalf("after %s: %+v, %v", verb, decision, err)
		}
	}
	c.has("POST", "/api/pause", `{"id":"job"}`, "Paused job.", "host ant: not confirmed")
	c.has("GET", "/api/state?after=0", "", `"state":"paused"`)
	c.has("POST", "/api/resume", `{"id":"job"}`, "Resumed job.")
	c.has("POST", "/api/kill", `{"id":"job","now":true}`, "Killed job.", "run job: killed")
	run.Wait().Exits(137)
	c.has("POST", "/api/halt", `{"reason":"drill"}`, "Halted")
	c.has("GET", "/api/state", "", `"reason":"killed"`, "drill")
	c.has("POST", "/api/rearm", `{}`, "Rearmed")
	if reply, _ := c.ask("GET", "/api/state", ""); strings.Contains(reply, fleet.Password) {
		t.Errorf("the password is in %s", reply)
	}

	for _, args := range [][]string{{"report"}, {"report", "job"}, {"report", "--json", "job"}} {
		operator.OK(args...).StdoutHas("job", "0.25", "killed", "rm is not among the tools")
	}
}

func TestInteropFleetSingletonAndHealthAcrossHosts(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t)
	ant, bee := fleet.Join(harness.New(t), "ant", server.URL()), fleet.Join(harness.New(t), "bee", server.URL())
	ant.OK("run", "--detach", "--name", "web", "--health-cmd", "true", "--health-interval", "100ms", "--", "sleep", "60")
	bee.OK("wait", "web", "--healthy")
	raceSingletons(t, ant, bee, ant, bee, ant, bee, ant, bee)
}
