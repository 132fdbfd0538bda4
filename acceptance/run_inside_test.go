package acceptance_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
)

// sweep is a script that removes the registry's files of the run that it is inside.
const sweep = `id=$(basename "$DEADBOLT_SOCK" .gate)
	find "$(dirname "$DEADBOLT_SOCK")" \( -lname "$DEADBOLT_SOCK" -o -name "*$id.*" \) -delete 2>/dev/null; `

// stillInside writes a script that tries, with no variable of the run's, what a
// process of the run "job" with --tools read,Read may and may not do. It returns
// the script's command, and what that must print.
func (r rig) stillInside() (command, want string) {
	r.Script("try", `
		deadbolt policy --agent job --tools '*' 2>&1 | grep -o 'inside'
		deadbolt approve --agent job --tool rm 2>&1 | grep -o 'inside'
		deadbolt run --tools '*' -- `+r.Script("ask", verdicts("read", "rm"))+`
		for tool in Read Bash; do
			echo '{"hook_event_name":"PreToolUse","tool_name":"'$tool'","tool_input":{}}' | deadbolt hook claude >/dev/null 2>&1
			echo "hook $tool: $?"
		done`)
	return `env -i PATH="$PATH" HOME="$HOME" DEADBOLT_DB=` + r.DB + " DEADBOLT_EVENTS=" + r.Events + " ./try",
		"inside\ninside\nread: 0\nrm: 1\nhook Read: 0\nhook Bash: 2\n"
}

func TestASweptRegistryFreesNothing(t *testing.T) {
	needLinux(t)
	under(t, []setting{{"root", "cgroup"}, {"user", "subreaper"}, {"user", "group"}}, func(_ *testing.T, r rig) {
		try, want := r.stillInside()
		r.OK(r.runSh("--agent job --tools read,Read", sweep+try)...).StdoutIs(want)
	})
}

func TestASupervisorMakesItsFilesAgain(t *testing.T) {
	r := newRig(t)
	run := r.startTree("", hostile.Script(1, sweep+awaitFile(`"$DEADBOLT_SOCK"`)+`; `+
		strings.Join(append(r.Play(dialer), `"$DEADBOLT_SOCK"`), " ")+` && echo >dialled; nap`))
	r.Await("dialled")
	r.Sh(`umask 077; rm "$DEADBOLT_DB"*; seq 5000 >"$DEADBOLT_DB"`).Exits(0) // which leaves only the registry
	r.Sh(`rm "$1"; deadbolt kill job`, run.record()).Exits(1).StderrHas("not recorded")
	run.gone("after deadbolt kill")
}

func TestAnOrphanIsInsideItsRunWithoutASubreaper(t *testing.T) {
	under(t, allSettings[:2], func(_ *testing.T, r rig) {
		try, want := r.stillInside()
		script := `({ ` + awaitFile("orphaned") + "; " + try + `; echo >tried; } &); echo >orphaned; ` + awaitFile("tried")
		r.OK(r.runSh("--agent job --tools read,Read", script)...).StdoutIs(want)
	})
}

func TestASurvivorOfALostRunIsNotAnOperator(t *testing.T) {
	r := newRig(t)
	run := r.startTree("--tools read", hostile.Script(1, `trap '' HUP; echo >&3; `+awaitFile("lost")+"; "+sweep+`
		export DEADBOLT_DB=`+r.DB+` DEADBOLT_EVENTS=`+r.Events+`
		deadbolt ensure --agent fresh 2>errors; ensured=$?; deadbolt run -- true 2>>errors; echo $ensured $? >statuses`))
	run.lose()
	r.Write("lost", "")
	if statuses := r.Await("statuses"); statuses != "1 125" || strings.Count(r.Read("errors"), "inside a run") != 2 {
		t.Errorf("ensure and run exited with %s:\n%s", statuses, r.Read("errors"))
	}
}

func TestOnStopIsOutsideItsRun(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		r.Script("after", "deadbolt ensure --agent fresh && deadbolt run --tools rm -- deadbolt admit rm")
		r.OK(r.run("--tools read --on-stop ./after", "true")...)
		r.OK("status", "--agent", "fresh")
		if report := r.Read("report.json"); !strings.Contains(report, `"ok":true`) {
			r.t.Errorf("--on-stop failed: %s", report)
		}
	})
}

// A caller that has other children has its guard in a process of its own, and
// outlives it.
func TestAMissingEntryIsNoProofOfAStop(t *testing.T) {
	needLinux(t)
	r := newRig(t)
	p := r.plant(hostile.Script(1, `trap '' TERM; `+sweep+`set -- $(cat /proc/$PPID/stat); echo $4 >guard; nap`))
	caller := r.Launch(r.Shell("sleep 2 & exec " + r.line("--grace 700ms") + r.script(p)))
	p.formed()
	r.Sh(`kill -KILL ` + r.Await("guard")).Exits(0)
	result := caller.Wait()
	result.Check(!p.Held(), "deadbolt run returned while its job ran").StderrHas("confirmed that none is left")
}

func TestPauseDoesNotTakeAMissingEntryForAStoppedTree(t *testing.T) {
	needLinux(t)
	r := newRig(t)
	run := r.startTree("", hostile.Script(1, `echo "$DEADBOLT_SOCK" >socket; echo >&3; `+ticking))
	r.Sh("DEADBOLT_SOCK=" + r.Await("socket") + "; " + sweep)
	r.OK("pause", "job")
	r.still("ticks")
	run.guard.Signal(syscall.SIGTERM)
	run.goes()
}

func TestKillSaysThatALostRunWasNotCleanedUp(t *testing.T) {
	r := newRig(t)
	r.startTree("--on-stop true", napper).lose()
	r.Run("kill", "job").StderrHas("--on-stop", "not run")
	r.Run("wait", "--json", "job").StdoutHas(`"on_stop":{"ok":false`)
}

var dialer = harness.NewRole("dialer", func(args []string) int {
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil || syscall.Connect(fd, &syscall.SockaddrUnix{Name: args[0]}) != nil {
		return 1
	}
	return 0
})
