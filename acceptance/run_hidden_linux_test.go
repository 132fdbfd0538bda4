package acceptance_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// secretive refuses inspection, as ssh-agent does, and then writes its PID to
// the file "pid". Its argument is how many lines it adds to "ticks", one every
// 20 ms, before it sleeps. It notes a SIGTERM in "termed", and carries on.
var secretive = harness.NewRole("secretive", func(args []string) int {
	terms := make(chan os.Signal, 1)
	signal.Notify(terms, syscall.SIGTERM)
	go func() {
		<-terms
		_ = os.WriteFile("termed", []byte("\n"), 0o600) // the test looks for it
	}()
	var count int
	_, scanErr := fmt.Sscan(args[0], &count)
	ticks, err := os.Create("ticks")
	err = errors.Join(scanErr, err, unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
	if err != nil || os.WriteFile("pid", fmt.Appendln(nil, os.Getpid()), 0o600) != nil {
		return 1
	}
	for range count {
		fmt.Fprintln(ticks)
		time.Sleep(20 * time.Millisecond)
	}
	time.Sleep(time.Hour)
	return 0
})

// hardened refuses inspection, as some agents do, and runs a script as its child.
var hardened = harness.NewRole("hardened", func(args []string) int {
	cmd := exec.Command("/bin/sh", "-c", args[0])
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Setsid: true}
	if unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) != nil || cmd.Run() != nil {
		return 1
	}
	return 0
})

// hider mounts /proc with the given options, and runs a script as an ordinary user.
var hider = harness.NewRole("hider", func(args []string) int {
	err := errors.Join(syscall.Mount("proc", "/proc", "proc", 0, args[0]),
		syscall.Setgroups(nil), syscall.Setgid(harness.Nobody), syscall.Setuid(harness.Nobody))
	if err == nil {
		err = syscall.Exec("/bin/sh", []string{"sh", "-c", args[1]}, os.Environ())
	}
	fmt.Fprintln(os.Stderr, err)
	return 1
})

// underHidepid runs test with a way to run a script in PID and mount namespaces
// of its own. There ./secretive plays that role, and "left" says if it lives.
func underHidepid(t *testing.T, test func(r rig, sh func(script string) harness.Result)) {
	t.Parallel()
	for _, option := range []string{"hidepid=1", "hidepid=2"} {
		t.Run(option, func(t *testing.T) {
			under(t, eachContainment[:2], func(t *testing.T, r rig) {
				r.Script("secretive", "exec "+shellWords(r.Play(secretive))+` "$@"`)
				test(r, func(script string) harness.Result {
					argv := r.Play(hider, option, `left() { kill -0 $(cat pid) 2>/dev/null && echo left || echo gone; }; `+script)
					probe, cmd := r.Shell("true"), r.Program(argv[0], argv[1:]...)
					for _, sys := range []*syscall.SysProcAttr{probe.SysProcAttr, cmd.SysProcAttr} {
						sys.Credential, sys.Cloneflags, sys.Unshareflags = nil, syscall.CLONE_NEWPID, syscall.CLONE_NEWNS
					}
					if errors.Is(probe.Run(), syscall.EPERM) {
						t.Skip("needs the right to make namespaces")
					}
					return r.Launch(cmd).Wait()
				})
			})
		})
	}
}

const awaitSecretive = `n=0; until [ -s pid ] || [ $((n += 1)) -gt 6000 ]; do sleep 0.02; done`

func TestAHiddenDaemonIsStopped(t *testing.T) {
	underHidepid(t, func(r rig, sh func(string) harness.Result) {
		sh(r.line("") + `sh -c '(./secretive 0 &); ` + awaitSecretive + `'; echo $?; left`).StdoutIs("0\ngone\n")
		if report := r.reported("completed"); report.ProcessesStopped != 1 {
			r.t.Errorf("%d processes were stopped, want 1", report.ProcessesStopped)
		}
	})
}

func TestAHiddenChildIsListedAndAskedToEnd(t *testing.T) {
	underHidepid(t, func(r rig, sh func(string) harness.Result) {
		// The parent outlives SIGTERM, so the child is never an orphan.
		r.Script("parent", `trap '' TERM; ./secretive 0 & `+awaitFile("termed")+`; kill -KILL $!`)
		sh(r.line("--agent job --grace 40s") + `./parent & ` + awaitSecretive + `
			deadbolt ps --json | grep -Ec "\"pid\": ?$(cat pid),"; deadbolt kill job >&2; wait; ls termed; left`).StdoutIs("1\ntermed\ngone\n")
		r.reported("killed")
	})
}

func TestAHiddenProcessIsStoppedPastAFrozenSupervisor(t *testing.T) {
	underHidepid(t, func(r rig, sh func(string) harness.Result) {
		sh(r.line("--agent job") + `sh -c 'echo $PPID >supervisor; ./secretive 0 & wait' & ` + awaitSecretive + `
			kill -STOP $(cat supervisor); deadbolt kill job >&2; echo $?; wait; left`).StdoutIs("0\ngone\n")
	})
}

func TestAHiddenProcessIsFrozenOrThePauseFails(t *testing.T) {
	underHidepid(t, func(r rig, sh func(string) harness.Result) {
		result := sh(r.line("--agent job") + `sh -c './secretive 6000 & wait' & ` + awaitSecretive + `
			if deadbolt pause job >&2; then
				before=$(wc -l <ticks); sleep 0.2; [ $(wc -l <ticks) = $before ] && echo frozen
			else echo failed; fi
			deadbolt kill job >&2; wait; left`)
		if r.containment == "cgroup" {
			result.StdoutIs("frozen\ngone\n")
		} else {
			result.StdoutIs("failed\ngone\n").StderrHas("hidepid")
		}
	})
}

func TestAHiddenProcessIsNotIdle(t *testing.T) {
	underHidepid(t, func(r rig, sh func(string) harness.Result) {
		sh(r.line("--idle-timeout 1s --deadline 2500ms") + `sh -c './secretive 6000 & wait'; left`).StdoutIs("gone\n")
		r.reported("deadline_exceeded")
	})
}

func TestTheChildOfAHiddenProcessIsInsideItsRun(t *testing.T) {
	underHidepid(t, func(r rig, sh func(string) harness.Result) {
		script := `deadbolt admit read >&2; echo $?; deadbolt admit write >&2; echo $?
			env -i PATH="$PATH" DEADBOLT_DB=` + r.DB + ` DEADBOLT_EVENTS=` + r.Events + ` deadbolt policy --agent job --tools '*' >&2; echo $?`
		sh(r.line("") + "deadbolt run --agent job --tools read -- " + shellWords(r.Play(hardened, script))).
			StdoutIs("0\n1\n1\n").StderrHas("inside run job")
	})
}

func TestGroupContainmentIsRefusedWhereProcessesAreHidden(t *testing.T) {
	underHidepid(t, func(_ rig, sh func(string) harness.Result) {
		sh(`deadbolt run --containment group -- echo ran; echo $?`).StdoutIs("125\n").StderrHas("hidepid")
	})
}

func TestAProcessThatRefusesInspectionIsIdleOnlyOnceItSleeps(t *testing.T) {
	r := newRig(t)
	r.Run(r.run("--idle-timeout 1s", r.Play(secretive, "120")...)...).Exits(exitStopped)
	r.reported("idle")
	if ticks := r.lines("ticks"); ticks != 120 {
		t.Errorf("it was stopped as idle after %d of 120 writes", ticks)
	}
}

func TestAsInitDeadboltReapsStrangersOrphans(t *testing.T) {
	under(t, rootSettings[:2], func(_ *testing.T, r rig) {
		// The stranger is older than the run, as one from "docker exec" is beside it.
		r.Script("stranger", awaitFile("began")+`; (sh -c 'echo $$ >orphan.new; mv orphan.new orphan' &); exec sleep 120`)
		r.Script("job", `: >began; `+awaitFile("orphan")+`; orphan=/proc/$(cat orphan)
			n=0; while [ -e $orphan ] && [ $((n += 1)) -le 500 ]; do sleep 0.02; done; [ ! -e $orphan ] && echo reaped; exit 7`)
		r.inNamespace(syscall.CLONE_NEWPID, "proc", "/proc", "", "./stranger & exec "+r.line("")+"./job").Wait().Exits(7).StdoutIs("reaped\n")
		r.reported("completed")
	})
}
