package control

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/rungate"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ownerless returns a store with the run "job", whose deadbolt processes are
// gone from this host, or are on the given other one.
func ownerless(t *testing.T, otherHost string, clock admission.Clock) (*admission.Gate, registry.Entry) {
	t.Parallel()
	store := admission.Paths{DB: filepath.Join(t.TempDir(), "state", "db")}
	gate, err := admission.Open(t.Context(), admission.Options{Paths: store, Clock: clock})
	check(t, err)
	t.Cleanup(func() { gate.Close() })
	gone, err := procgroup.Self()
	check(t, err)
	gone.Start++ // so that it names no process
	e := registry.Entry{
		Store: gate.Paths().Key(), Run: "job", Host: registry.Host(), Guard: gone, Supervisor: gone,
		Tree: procgroup.Handle{Containment: procgroup.Subreaper, Keepers: []procgroup.Identity{gone}},
	}
	if otherHost != "" {
		e.Host, e.Shared = otherHost, true
	} else {
		check(t, e.Save())
		t.Cleanup(e.Remove)
	}
	owner, err := e.Encode()
	check(t, err)
	_, err = gate.Supervision().Claim(t.Context(), admission.Claim{ID: e.Run, Host: e.Host, Owner: owner})
	check(t, err)
	return gate, e
}

func TestSurvivorsOnAnotherHostFailEveryHalt(t *testing.T) {
	gate, e := ownerless(t, "another-host", nil)
	report := outcome.Report{Reason: outcome.Halted, Survivors: []outcome.Survivor{{Name: "stuck"}}}
	check(t, recorder.RecordOutcome(t.Context(), rungate.OwnerOf(gate), e, report))
	for range 2 {
		stop, err := Kill(t.Context(), gate.Paths(), outcome.Target{Halt: true})
		if hosts := stop.Hosts(); !errors.Is(err, outcome.ErrUnconfirmed) || len(hosts) != 1 || hosts[0].State != outcome.HostSurvivors {
			t.Fatalf("hosts = %+v, %v", hosts, err)
		}
	}
	_, _ = Kill(t.Context(), gate.Paths(), outcome.Target{Halt: true, Forget: true, Wait: time.Millisecond}) // which proves nothing
	if stop, err := Kill(t.Context(), gate.Paths(), outcome.Target{Halt: true}); err != nil || len(stop.Trees) > 0 {
		t.Errorf("once forgotten: %+v, %v", stop, err)
	}
}

func TestALaterKillFindsTheSurvivors(t *testing.T) {
	gate, e := ownerless(t, "", nil)
	orphan := exec.Command("sleep", "20")
	check(t, orphan.Start())
	id, err := procgroup.Identify(orphan.Process.Pid)
	check(t, err)
	var report outcome.Report
	protocol.AddStop(&report, procgroup.Subreaper, procgroup.Result{Survivors: []procgroup.Process{{Identity: id}}})
	recorder.New(e, &rungate.Gate{Gate: sidecar.Local(gate, 0), Owner: rungate.OwnerOf(gate)}).Conclude(&report, protocol.Ending{Reason: outcome.Killed})

	_, _ = Kill(t.Context(), gate.Paths(), outcome.Target{All: true, Now: true}) // with no keeper there is no proof
	if err := orphan.Wait(); err == nil {
		t.Error("the survivor was left to run")
	}
}

func TestARunClearedByAnotherKillIsNotConfirmed(t *testing.T) {
	gate, e := ownerless(t, "", nil)
	if _, err := Kill(t.Context(), gate.Paths(), outcome.Target{ID: e.Run}); !errors.Is(err, outcome.ErrUnconfirmed) {
		t.Fatalf("a lost run: %v", err)
	}
	// This one read the registry before the other cleared the run.
	k := &killing{ctx: t.Context(), gate: gate}
	k.stop(e)
	k.stopping.Wait()
	if k.reports[0].Proved {
		t.Errorf("report = %+v", k.reports[0])
	}
}

func TestAnOutcomeIsRecordedLate(t *testing.T) {
	gate, e := ownerless(t, "", nil)
	e.Close(outcome.Report{ID: e.Run, Reason: outcome.DeadlinePassed, ExitCode: outcome.ExitDeadline, Proved: true}.Encode())
	if report, err := Wait(t.Context(), gate, e.Run); err != nil || report.ExitCode != outcome.ExitDeadline || !report.Proved {
		t.Errorf("report = %+v, %v", report, err)
	}
	if open, closed, err := registry.List(e.Store); err != nil || len(open)+len(closed) > 0 {
		t.Errorf("left in the registry: %v, %v, %v", open, closed, err)
	}
}

func TestWaitGivesUpOnASilentHost(t *testing.T) {
	gate, e := ownerless(t, "another-host", func() admission.Instant {
		return admission.Instant{Wall: time.Now().Add(-time.Hour), Boot: "boot"}
	})
	_, err := gate.Kill(t.Context(), e.Run)
	check(t, err)
	if _, err := Wait(t.Context(), gate, e.Run); err == nil || !strings.Contains(err.Error(), "another-host") {
		t.Errorf("Wait: %v", err)
	}
}

func TestKillNowHurriesOtherHosts(t *testing.T) {
	gate, e := ownerless(t, "another-host", nil)
	for _, now := range []bool{false, true} {
		stop, _ := Kill(t.Context(), gate.Paths(), outcome.Target{ID: e.Run, Now: now, Wait: time.Millisecond})
		if standing, err := gate.Supervision().Standing(t.Context(), e.Run); err != nil || standing.Hurried != now || len(stop.Silent) != 1 {
			t.Errorf("with Now %v: %+v, %+v, %v", now, stop, standing, err)
		}
	}
}

func TestPausingALostRunSaysThatItIsLost(t *testing.T) {
	gate, e := ownerless(t, "", nil)
	if err := Apply(t.Context(), gate, e.Run, gate.Pause).Err; err == nil || !strings.Contains(err.Error(), "'deadbolt kill job'") {
		t.Errorf("Apply: %v", err)
	}
}
