package acceptance_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// verdicts is a script that prints the status of deadbolt admit for each call.
func verdicts(calls ...string) string {
	return `for call in ` + shellWords(calls) + `; do deadbolt admit $call >/dev/null 2>&1; echo "$call: $?"; done`
}

func TestAScriptIsAdmittedByItsToolList(t *testing.T) {
	under(t, allSettings, func(_ *testing.T, r rig) {
		r.OK(r.runSh("--tools read", verdicts("read", "rm"))...).StdoutIs("read: 0\nrm: 1\n")
	})
}

func TestAScriptIsAdmittedByItsDestinationList(t *testing.T) {
	r := newRig(t)
	r.OK(r.runSh("--dest *.example.com", verdicts("get --dest a.example.com", "get --dest notexample.com"))...).
		StdoutIs("get --dest a.example.com: 0\nget --dest notexample.com: 1\n")
}

func TestTheRunIsFoundWithoutItsEnvironment(t *testing.T) {
	under(t, allSettings, func(_ *testing.T, r rig) {
		r.OK(r.runSh("--tools read", `env -i PATH="$PATH" `+r.Script("ask", verdicts("read", "rm")))...).StdoutIs("read: 0\nrm: 1\n")
	})
}

func TestAnOrphanStillBelongsToItsRun(t *testing.T) {
	under(t, provingSettings, func(_ *testing.T, r rig) {
		r.Script("ask", awaitFile("orphaned")+"; "+verdicts("read", "rm")+"; echo >asked")
		r.OK(r.runSh("--tools read", `(env -i PATH="$PATH" ./ask &); echo >orphaned; `+awaitFile("asked"))...).StdoutIs("read: 0\nrm: 1\n")
	})
}

func TestNothingIsAdmittedOutsideARun(t *testing.T) {
	r := newRig(t)
	run := r.startTree("", hostile.Script(1, `echo "$DEADBOLT_SOCK" >socket; nap`))
	r.Setenv("DEADBOLT_AGENT", "job")
	r.Setenv("DEADBOLT_SOCK", r.Await("socket"))
	result := r.Run("admit", "read")
	result.Check(result.Status != 0, "a process outside the run was admitted without a credential")
	r.kill(run.planted)
}

func TestTheGateIsClosedBeforeTERMIsSent(t *testing.T) {
	under(t, eachContainment, func(t *testing.T, r rig) {
		// Ignoring TERM is inherited, so admit is not itself ended by the stop.
		r.Script("ask", `trap '' TERM; `+awaitFile("termed")+`; until deadbolt admit read; s=$?; [ $s -lt 128 ]; do :; done; echo $s >verdict`)
		run := r.startTree("--grace 1h", hostile.Script(1,
			`trap '' TERM; ./ask & trap 'echo >termed' TERM; (trap - TERM; nap) & wait; wait`))
		r.kill(run.planted)
		if verdict := r.Await("verdict"); verdict != "1" {
			t.Errorf("deadbolt admit exited %s during the grace, want 1", verdict)
		}
	})
}

func TestAKilledIDNeverStartsAgain(t *testing.T) {
	r := newRig(t)
	r.kill(r.startTree("", napper).planted)
	r.OK(r.run("--agent finished", "true")...)
	for _, id := range []string{"job", "finished"} {
		r.Run(r.run("--agent "+id, "echo", "started")...).Exits(exitRefused).StdoutIs("").StderrHas(id, "new id")
	}
}

func TestANameCanBeUsedAgain(t *testing.T) {
	r := newRig(t)
	for range 2 {
		p := r.plant(napper)
		guard := r.Start(r.run("--name job", p.command...)...)
		p.formed()
		r.kill(p)
		guard.Wait().Exits(exitStopped)
	}
}

func TestAnExistingRunIsAdoptedOnce(t *testing.T) {
	r := newRig(t)
	r.OK("ensure", "--agent", "job")
	r.OK("policy", "--agent", "job", "--tools", "read")
	run := r.startTree("", hostile.Script(1, verdicts("read", "rm")+" >verdicts; nap"))
	if got := r.Read("verdicts"); got != "read: 0\nrm: 1\n" {
		t.Errorf("the adopted run lost its policy: %q", got)
	}
	r.Run("run", "--agent", "job", "--", "echo", "started").Exits(exitRefused).StdoutIs("").StderrHas("job")
	run.alive("after a second run tried its id")
	if state := r.state("job"); state != "active" {
		t.Errorf("the run is %s after a second run tried its id", state)
	}
	r.kill(run.planted)
}

func TestTheLaunchIsAdmittedAsATool(t *testing.T) {
	r := newRig(t)
	r.Run(r.run("--tools read --tool deploy", "echo", "started")...).Exits(exitRefused).StdoutIs("").StderrHas("deploy")
	run := r.startTree("--tools deploy,read --tool deploy", napper)
	r.OK("clip", "read", "--agent", "job")
	run.alive("after another tool was clipped")
	r.OK("clip", "deploy", "--agent", "job")
	run.ends(exitStopped)
}

func TestHaltStopsEverythingUntilRearmed(t *testing.T) {
	r := newRig(t)
	run := r.startTree("", hostile.Together(r.proves()))
	r.OK("halt", "--reason", "incident")
	run.gone("after halt")
	run.ends(exitStopped)
	r.reported("halted")
	r.Run(r.run("", "echo", "started")...).Exits(exitRefused).StdoutIs("").StderrHas("rearm")
	r.OK("rearm")
	r.OK(r.run("", "true")...)
}

func TestKillAllStopsOneStoreOnly(t *testing.T) {
	r := newRig(t)
	other := rig{World: harness.New(t, harness.Unprivileged), t: t}
	spared := other.startTree("", napper)
	first, second := r.startTree("", napper), r.startTree("--agent second", napper)
	r.OK("kill", "--all")
	first.gone("after kill --all")
	second.gone("after kill --all")
	spared.alive("after kill --all on another store")
	other.kill(spared.planted)
}

func TestANestedRunOnlyNarrows(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		r.Script("ask", verdicts("read", "write", "rm"))
		for _, prefix := range []string{"", `env -i PATH="$PATH" HOME="$HOME" `, "DEADBOLT_DB=" + r.DB + " DEADBOLT_EVENTS=" + r.Events + " "} {
			r.OK(r.runSh("--tools read,write", prefix+`deadbolt run --tools read,rm -- ./ask`)...).StdoutIs("read: 0\nwrite: 1\nrm: 1\n")
		}
		if r.Exists(r.Home + "/.deadbolt") {
			r.t.Error("a nested run opened the default store")
		}
	})
}

func TestANestedRunCannotOutliveItsParentsDeadline(t *testing.T) {
	r := newRig(t)
	p := r.plant(napper)
	r.Start(r.runSh("--agent job --deadline 1h", "deadbolt run --agent inner --deadline 100h -- "+r.script(p))...)
	p.formed()
	deadline := func(id string) string {
		_, rest, _ := strings.Cut(r.OK("status", "--agent", id).Stdout, "hard_deadline_at=")
		return strings.Fields(rest)[0]
	}
	if outer, inner := deadline("job"), deadline("inner"); outer != inner {
		t.Errorf("the nested run's deadline is %s, want its parent's, %s", inner, outer)
	}
	r.OK("status", "--agent", "inner").StdoutHas(" parent=job ")
	r.kill(p).StdoutIs("deadbolt killed job revoked=2 swarm=0\n")
}

func TestKillReachesNestedRuns(t *testing.T) {
	under(t, provingSettings, func(_ *testing.T, r rig) {
		p := r.plant(hostile.Together(true))
		guard := r.Start(r.runSh("--agent job",
			"deadbolt run --grace 1h -- deadbolt run --agent inner --grace 1h -- "+r.script(p))...)
		p.formed()
		r.kill(p).StdoutIs("deadbolt killed job revoked=3 swarm=0\n")
		guard.Wait().Exits(exitStopped)
		r.closed("inner")
		r.leftNoCgroup()
	})
}

func TestKillingANestedRunSparesItsParent(t *testing.T) {
	under(t, allSettings, func(_ *testing.T, r rig) {
		p := r.plant(hostile.Together(r.proves()))
		outer := r.Start(r.runSh("", "deadbolt run --agent job --grace 100ms -- "+r.script(p)+`; echo "inner: $?"; `+verdicts("read"))...)
		p.formed()
		r.kill(p)
		outer.Wait().Exits(0).StdoutIs("inner: 137\nread: 0\n")
	})
}

func TestANestedRunThatLosesBothProcessesIsSweptUp(t *testing.T) {
	under(t, provingSettings, func(_ *testing.T, r rig) {
		p := r.plant(hostile.Script(1, launched+`"$@" session & formed; kill -KILL "$(cat guard)" $PPID; echo >lost; nap`))
		outer := r.Start(r.runSh("--agent job", "deadbolt run -- "+r.script(p)+" & echo $! >guard; echo >started; exec sleep 120")...)
		r.Await("started")
		p.formed()
		outer.Until("the nested run to be lost or stopped", func() bool { return r.Exists("lost") || !p.Held() })
		r.kill(p)
		r.leftNoCgroup()
	})
}

func TestAuthorityCannotBeWidenedFromInside(t *testing.T) {
	r := newRig(t)
	r.OK("ensure", "--agent", "unowned")
	r.Script("try", `for command in \
		'policy --agent job --tools rm' 'approve --agent job --tool rm' 'resume --agent job' rearm \
		'ensure --agent fresh' 'supervise --agent fresh' 'issue --agent fresh --hard-deadline-at 9999999999' \
		'credential issue --agent unowned --id c --out secret' 'serve --bind 127.0.0.1:0' 'run --agent unowned -- true'
	do DEADBOLT_TOKEN=t deadbolt $command >/dev/null 2>>errors; case $? in 1|125) ;; *) echo "not refused: $command";; esac; done
	`+verdicts("rm"))
	r.OK(r.runSh("--agent job --tools read", `./try; env -i PATH="$PATH" DEADBOLT_DB=`+r.DB+` DEADBOLT_EVENTS=`+r.Events+` ./try`)...).
		StdoutIs("rm: 1\nrm: 1\n")
	r.Run("status", "--agent", "fresh").Exits(1)
	if !strings.Contains(r.Read("errors"), "inside") {
		t.Errorf("the refusals do not give their cause:\n%s", r.Read("errors"))
	}
}

func TestARunCanKillItself(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		r.startTree("", hostile.Script(1, `nap & formed; deadbolt kill "$DEADBOLT_AGENT" >/dev/null; wait`)).ends(exitStopped)
		r.reported("killed")
		r.closed("job")
	})
}

func TestAnotherStoreIsIndependentInsideARun(t *testing.T) {
	r := newRig(t)
	r.Script("ask", verdicts("rm"))
	r.OK(r.runSh("--tools read", `export DEADBOLT_DB=other/db DEADBOLT_EVENTS=other/events
		deadbolt ensure --agent fresh >/dev/null && deadbolt run --tools rm -- ./ask`)...).StdoutIs("rm: 0\n")
}

func TestSignalsPassThroughNestedRuns(t *testing.T) {
	r := newRig(t)
	guard := r.Start(r.run("", append([]string{"deadbolt", "run", "--"}, r.Play(signalLogger)...)...)...).Await("listening")
	guard.Signal(syscall.SIGUSR1)
	guard.Await(syscall.SIGUSR1.String())
	r.OK("kill", "--all")
}

// With nobody awake to reap it, the inner supervisor stays a zombie.
func TestANestedRunGoesWithAnOuterOneThatIsFrozen(t *testing.T) {
	needLinux(t)
	r := newRig(t)
	run := r.startTree("", hostile.Script(1, `deadbolt run --agent inner -- sh -c 'echo >begun; exec sleep 120' & nap`))
	r.Await("begun")
	run.guard.Signal(syscall.SIGSTOP)
	run.signalSupervisor(syscall.SIGSTOP)
	r.OK("kill", "--now", "job")
	r.OK("kill", "--all").StdoutHas("revoked=0")
	run.guard.Signal(syscall.SIGCONT)
	run.guard.Wait()
}

// Its calls are decided by the outer supervisor, which learns of the stop only from the store.
func TestANestedJobIsSignalledOnlyOnceItsGateIsClosed(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Script("job", `trap 'echo signalled >signalled; exit' TERM; echo ready; while :; do sleep 0.05; done`)
	run := w.Start("run", "--", "sh", "-c", `deadbolt run --agent inner -- ./job & echo $! >guard; wait`).Await("ready")
	gate, err := admission.Open(t.Context(), admission.Options{Paths: admission.Paths{DB: w.DB, Events: w.Events}})
	if err != nil {
		t.Fatal(err)
	}
	defer gate.Close()
	err = gate.Supervision().Hold(t.Context(), func() {
		w.Sh(`kill -TERM "$1"; sleep 0.2; [ ! -e signalled ]`, w.Await("guard")).Exits(0)
	})
	if err != nil {
		t.Fatal(err)
	}
	w.Await("signalled")
	run.Wait().Exits(0)
}
