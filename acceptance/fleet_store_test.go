//go:build interop && linux

package acceptance_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/fleet"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func fleetGate(t *testing.T, url string) *admission.Gate {
	t.Helper()
	gate, err := admission.Open(t.Context(), admission.Options{Paths: admission.Paths{DB: url}, TTL: time.Hour, LockWait: harness.Patience})
	fleetOK(t, err)
	t.Cleanup(func() { gate.Close() })
	return gate
}

func fleetOK(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fleetIssue(t *testing.T, gate *admission.Gate, ids ...string) {
	t.Helper()
	for _, id := range ids {
		_, err := gate.Issue(t.Context(), id, admission.Lease{})
		fleetOK(t, err)
	}
}

// The gate's own tests, with the model and the check of linearizability.
func TestInteropFleetConformance(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t, "fsync=off", "max_connections=200")
	suite := func(url string, flags ...string) {
		cmd := exec.CommandContext(t.Context(), "go", append([]string{"test", "-count=1", "-v", "./admission"}, flags...)...)
		cmd.Dir, cmd.Env = harness.Source(t), append(os.Environ(), "ADMISSION_TEST_POSTGRES="+url)
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: TestLinearizable") {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	suite(server.URL())
	suite(server.Pooler(), "-run=Linearizable|Races|FirstOpens|Watch|Await")
	if server.SQL("postgres", "SELECT count(*)>30 FROM pg_database") != "t" {
		t.Error("the suite did not use the server")
	}
}

// Unrelated runs commit out of the order of their records' numbers, while runs
// are made, halted and killed in ways that compete for the same locks.
func TestInteropFleetEvidenceUnderLoad(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t)
	gate, reader := fleetGate(t, server.URL()), fleetGate(t, server.URL())
	ctx, stop := context.WithTimeout(t.Context(), 3*harness.Patience)
	defer stop()

	var followed atomic.Int64
	var following, writers sync.WaitGroup
	following.Go(func() {
		_ = reader.Events(ctx, admission.EventFilter{Follow: true}, func(admission.Record) error {
			followed.Add(1)
			return nil
		})
	})
	for writer := range 6 {
		writers.Go(func() {
			for i := range 150 {
				id := fmt.Sprint("run-", i/10, "-", writer%3) // two writers race to make each
				_, made := gate.Ensure(ctx, id, admission.Lease{})
				_, registered := gate.RegisterChild(ctx, id, id+"-kid", "")
				_, admitted := gate.Admit(ctx, admission.Request{Run: id + "-kid", Tool: "x"})
				if err := errors.Join(made, registered, admitted); errors.Is(err, admission.ErrUnavailable) {
					t.Error(err)
					return
				}
			}
		})
	}
	var heads []string
	for range 15 {
		verified, err := reader.Operator().Verify(ctx, "")
		fleetOK(t, err)
		heads = append(heads, verified.Head)
		_, err = reader.Halt(ctx, "")
		fleetOK(t, err)
		if live, err := reader.Runs(ctx, admission.Filter{Live: true}); err != nil || len(live) > 0 {
			t.Errorf("a halt left %+v, %v", live, err)
		}
		fleetOK(t, reader.Operator().Rearm(ctx))
	}
	writers.Wait()

	for _, head := range heads {
		verified, err := reader.Operator().Verify(ctx, head)
		fleetOK(t, err)
		harness.Until(t, "the follower to see every record", func() bool { return followed.Load() == verified.Records })
	}
	stop()
	following.Wait()

	server.SQL("fleet", "UPDATE deadbolt.records SET time=time+1 WHERE seq=(SELECT min(seq) FROM deadbolt.records)")
	if _, err := reader.Operator().Verify(t.Context(), ""); !errors.Is(err, &admission.Error{Code: admission.CodeEvidenceBroken}) {
		t.Errorf("an edited record gave %v", err)
	}
}

// fleetStall makes the commit of any change to a run wait until the test ends.
func fleetStall(t *testing.T, server *fleet.Server, run string) (stalled func() bool) {
	server.SQL("fleet", `CREATE TABLE public.stall(); INSERT INTO public.stall DEFAULT VALUES; GRANT SELECT ON public.stall TO PUBLIC;
		CREATE FUNCTION public.stall() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN WHILE EXISTS (SELECT FROM public.stall) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER stall AFTER UPDATE ON deadbolt.runs INITIALLY DEFERRED
		FOR EACH ROW WHEN (NEW.id='`+run+`') EXECUTE FUNCTION public.stall()`)
	t.Cleanup(func() { server.SQL("fleet", "DELETE FROM public.stall") })
	return func() bool {
		return server.SQL("fleet", "SELECT count(*) FROM pg_stat_activity WHERE wait_event='PgSleep'") != "0"
	}
}

func TestInteropFleetUnrelatedRunsShareNoLock(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t)
	stuck, gate := fleetGate(t, server.URL()), fleetGate(t, server.URL())
	fleetIssue(t, gate, "stuck", "free")
	stalled := fleetStall(t, server, "stuck")
	go stuck.Admit(t.Context(), admission.Request{Run: "stuck", Tool: "x"}) //nolint:errcheck // it only holds the lock
	harness.Until(t, "the commit to stall", stalled)

	ctx, team := t.Context(), map[string]string{"team": "a"}
	_, claimed := gate.Supervision().Claim(ctx, admission.Claim{ID: "new", Labels: team})
	decision, admitted := gate.Admit(ctx, admission.Request{Run: "free", Tool: "x"})
	_, pruned := gate.Operator().Prune(ctx, time.Now())
	killed, err := gate.KillWhere(ctx, admission.Filter{Labels: team})
	fleetOK(t, errors.Join(claimed, admitted, pruned, err, decision.Err(), gate.Supervision().Keep(ctx, "free")))
	if len(killed.IDs) != 1 || !stalled() {
		t.Errorf("killed %v; the other commit still stalls: %v", killed.IDs, stalled())
	}
}

func TestInteropFleetUnknownCommitIsADenial(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t)
	relay := server.Relay()
	gate := fleetGate(t, relay.URL)
	fleetIssue(t, gate, "a")
	call := admission.Request{Run: "a", Tool: "pay", Cost: admission.Dollar}

	relay.LoseAnswerTo("COMMIT;")
	decision, err := gate.Admit(t.Context(), call)
	if decision.Allowed || !errors.Is(err, admission.ErrUnavailable) || !strings.Contains(err.Error(), "not known whether") {
		t.Fatalf("%+v, %v", decision, err)
	}
	if run, err := gate.Run(t.Context(), "a"); err != nil || run.Spend != admission.Dollar || run.Calls != 1 {
		t.Fatalf("the call must be charged once: %+v, %v", run, err)
	}

	// Before the commit is sent there is no doubt, so the call is decided anew.
	relay.LoseAnswerTo("BEGIN")
	decision, err = gate.Admit(t.Context(), call)
	if run, _ := gate.Run(t.Context(), "a"); !decision.Allowed || run.Calls != 2 {
		t.Fatalf("%+v, %v, with %d calls", decision, err, run.Calls)
	}
}

func TestInteropFleetSilentHolderDelaysNoKill(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t)
	relay := server.Relay()
	lost, gate := fleetGate(t, relay.URL), fleetGate(t, server.URL())
	fleetIssue(t, gate, "a")

	swallowed := relay.Swallow("COMMIT;")
	var call sync.WaitGroup
	call.Go(func() {
		if decision, _ := lost.Admit(t.Context(), admission.Request{Run: "a", Tool: "x"}); decision.Allowed {
			t.Error("a call was allowed without its commit")
		}
	})
	<-swallowed
	_, err := gate.Kill(t.Context(), "a")
	fleetOK(t, err)
	call.Wait()
	harness.Until(t, "the silent gate to come back", func() bool {
		run, err := lost.Run(t.Context(), "a")
		return err == nil && run.State == admission.StateKilled && run.Calls == 0
	})
}

func TestInteropFleetWatchOutlastsARestart(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t)
	gate := fleetGate(t, server.URL())
	fleetIssue(t, gate, "a")
	notices, err := gate.Supervision().Watch(t.Context(), "a")
	fleetOK(t, err)
	heard := func(what string) {
		harness.Until(t, what, func() bool { return len(notices) > 0 })
		<-notices
	}
	server.Stop()
	server.Start()
	heard("a notice for what may have been missed")
	if n := server.Connections(); n != 1 {
		t.Errorf("a gate that watches has %d connections", n)
	}
	fleetOK(t, fleetGate(t, server.URL()).Pause(t.Context(), "a"))
	heard("the notice of the pause")
}
