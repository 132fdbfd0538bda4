package acceptance_test

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
)

func TestAPipelineEndsWithTheCommand(t *testing.T) {
	under(t, allSettings, func(_ *testing.T, r rig) {
		r.Sh(`{ ` + r.line("--grace 1h") + `sh -c 'sleep 120 & echo done; exit 3'; echo $? >&2; } | cat`).
			Exits(0).StdoutIs("done\n").StderrHas("3\n")
		r.reported("completed")
	})
}

func TestExitStatusPassesThrough(t *testing.T) {
	under(t, eachContainment, func(t *testing.T, r rig) {
		for script, want := range map[string]int{
			"true": 0, "exit 1": 1, "exit 124": 124, "exit 255": 255,
			"kill -TERM $$": 143, "kill -KILL $$": 137, "kill -USR1 $$": 128 + int(syscall.SIGUSR1),
		} {
			result := r.Run(r.runSh("--quiet", script)...).StdoutIs("").StderrIs("")
			result.Check(result.Status == want, "want status %d", want)
			if report := r.reported("completed"); report.ExitCode != want {
				t.Errorf("%s: the report has the exit code %d, want %d", script, report.ExitCode, want)
			}
		}
	})
}

func TestACommandThatCannotStart(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		r.Write("plain-file", "true\n")
		r.Mkdir("folder")
		for command, want := range map[string]int{"no-such-program": 127, "./missing": 127, "./plain-file": 126, "./folder": 126} {
			r.Run(r.run("", command)...).Exits(want).StdoutIs("").StderrHas(strings.TrimPrefix(command, "./"))
		}
		live := r.OK("status")
		live.Check(!strings.Contains(live.Stdout, "state=active"), "a run that never started is live")
		r.leftNoCgroup()
	})
}

func TestCommandsAreFoundAsAShellFindsThem(t *testing.T) {
	r := newRig(t)
	r.Script("bin/greet", "echo hello")
	r.Sh(`PATH=bin:$PATH; ` + r.line("") + `greet`).Exits(0).StdoutIs("hello\n")
	r.Sh(`echo 'echo "no $1 line"' >bare; chmod +x bare; ` + r.line("") + `./bare first`).Exits(0).StdoutIs("no first line\n")
}

func TestFlagsAfterTheCommandAreItsOwn(t *testing.T) {
	r := newRig(t)
	r.OK("run", "--", "echo", "--deadline", "--", "-h").StdoutIs("--deadline -- -h\n")
}

// listener binds a port without SO_REUSEPORT, and ignores TERM.
var listener = harness.NewRole("listener", func(args []string) int {
	signal.Ignore(syscall.SIGTERM)
	l, err := net.Listen("tcp", args[0])
	if err != nil {
		fmt.Println(err)
		return 1
	}
	defer l.Close()
	fmt.Println("bound", l.Addr())
	if len(args) > 1 {
		time.Sleep(hostile.Life)
	}
	return 0
})

func TestAPortIsFreeOnceTheRunHasEnded(t *testing.T) {
	under(t, allSettings, func(_ *testing.T, r rig) {
		address := r.fixedAddress()
		var first harness.Result
		for deadline := 500 * time.Millisecond; first.Stdout == "" && deadline < harness.Patience; deadline *= 3 {
			first = r.Run(r.runSh("--deadline "+deadline.String(), shellWords(r.Play(listener, address, "stay"))+" & wait")...)
		}
		first.Exits(exitDeadline).StdoutHas("bound")
		r.OK(r.run("", r.Play(listener, address)...)...).StdoutHas("bound")
	})
}

func TestAKilledJobNeverSucceeds(t *testing.T) {
	under(t, allSettings, func(t *testing.T, r rig) {
		run := r.startTree("--grace 1h", hostile.Script(1, `trap 'echo >obeyed; exit 0' TERM; nap & wait`))
		r.kill(run.planted)
		run.ends(exitStopped).StderrHas("job")
		if !r.Exists("obeyed") {
			t.Error("the job never got TERM")
		}
	})
}

func TestNothingIsWrittenAfterKillReturns(t *testing.T) {
	under(t, allSettings, func(_ *testing.T, r rig) {
		r.startTree("", hostile.Script(1,
			`trap '' TERM; (echo >&3; while [ $((i += 1)) -le 20000000 ]; do echo >>ticks; done) & wait`))
		r.grows("ticks")
		r.OK("kill", "job")
		r.still("ticks")
	})
}

func TestACancelledStepIsStoppedAndRecorded(t *testing.T) {
	under(t, allSettings, func(t *testing.T, r rig) {
		run := r.startTree("", hostile.Script(2, `trap 'echo >interrupted' INT; "$@" session & trap '' TERM; nap & wait; wait`))
		run.guard.Signal(syscall.SIGINT)
		r.Await("interrupted")
		run.guard.Signal(syscall.SIGTERM)
		result := run.guard.Wait()
		result.Check(result.Status == 143 || result.Status == exitStopped, "want the status of a stopped job")
		run.gone("after the step was cancelled")
		r.reported()
		if state := r.state("job"); state != "killed" {
			t.Errorf("the run is %s, want killed", state)
		}
	})
}

func TestTermAndHangupStopTheRun(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		t.Run(sig.String(), func(t *testing.T) {
			under(t, eachContainment, func(t *testing.T, r rig) {
				if signal.Ignored(sig) {
					t.Skip("the tests were started with this signal ignored")
				}
				run := r.startTree("", hostile.Script(2, `"$@" session & nap`))
				run.guard.Signal(sig)
				result := run.guard.Wait()
				result.Check(result.Status == 128+int(sig) || result.Status == 143, "want the status of the signal")
				run.gone("after the guard was signalled")
				r.closed("job")
			})
		})
	}
}

func TestOtherSignalsAreRelayed(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		guard := r.Start(r.run("", r.Play(signalLogger)...)...).Await("listening")
		want := "listening\n"
		for _, sig := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGINT, syscall.SIGQUIT} {
			guard.Signal(sig)
			want += sig.String() + "\n"
			guard.Await(want)
		}
		r.OK("kill", "--all")
		guard.Wait().Exits(exitStopped).StdoutIs(want)
	})
}

// signalLogger prints each signal that it gets, at once and unmerged.
var signalLogger = harness.NewRole("signal-logger", func([]string) int {
	signals := make(chan os.Signal, 64)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH)
	fmt.Println("listening")
	for sig := range signals {
		fmt.Println(sig)
	}
	return 0
})

// A process keeps its children across exec. They are not part of the run.
func TestChildrenInheritedAcrossExecLive(t *testing.T) {
	under(t, allSettings, func(t *testing.T, r rig) {
		r.Sh(`mkfifo pipe
			{ ` + awaitFile("go") + `; cat >log; } <pipe &
			{ ` + awaitFile("go") + `; echo alive >helper; } &
			exec ` + r.line("") + `sh -c 'sleep 120 & echo hi; exit 3' >pipe`).Exits(3)
		r.Write("go", "")
		if log, helper := r.Await("log"), r.Await("helper"); log != "hi" || helper != "alive" {
			t.Errorf("the logger wrote %q and the helper %q", log, helper)
		}
	})
}

func TestOrphansOfAnInheritedChildLive(t *testing.T) {
	under(t, provingSettings, func(_ *testing.T, r rig) {
		p := r.plant(hostile.Together(true))
		guard := r.Launch(r.Shell(`
			{ ` + awaitFile("started") + `; { ` + awaitFile("go") + `; echo alive >orphan; } & echo >orphaned; } &
			exec ` + r.line("--agent job") + r.script(p)))
		p.formed()
		r.Write("started", "")
		r.Await("orphaned")
		r.kill(p)
		guard.Wait().Exits(exitStopped)
		r.Write("go", "")
		r.Await("orphan")
	})
}

func TestAStoreWithALongAwkwardPath(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		dir := r.Path("données de l’agent ?#%20", strings.Repeat("très long ", 18))
		r.Setenv("DEADBOLT_DB", dir+"/état.db")
		r.Setenv("DEADBOLT_EVENTS", dir+"/événements.jsonl")
		r.Setenv("TMPDIR", r.Mkdir(dir))
		run := r.startTree("--tools read", hostile.Script(1, `deadbolt admit read && nap`))
		r.OK("ps").StdoutHas("job")
		r.kill(run.planted)
		run.guard.Wait().Exits(exitStopped)
		r.reported("killed")
	})
}

func TestTheReport(t *testing.T) {
	r := newRig(t)
	r.Write("report.json", strings.Repeat("an older, longer report\n", 200))
	before := time.Now().Truncate(time.Second)
	r.Run(r.runSh("--agent job --quiet", "sleep 120 & sleep 120 & exit 5")...).Exits(5).StderrIs("")
	if report := r.reported("completed"); report.AgentID != "job" || report.ExitCode != 5 || report.ProcessesStopped != 2 {
		t.Errorf("want the run job, the exit code 5 and 2 processes stopped: %+v", report)
	}
	var fields map[string]any
	if err := json.Unmarshal([]byte(r.Read("report.json")), &fields); err != nil {
		t.Fatal(err)
	}
	times := 0
	for _, value := range fields {
		if at, err := time.Parse(time.RFC3339, fmt.Sprint(value)); err == nil && !at.Before(before) && !at.After(time.Now()) {
			times++
		}
	}
	if times < 2 {
		t.Errorf("want the times of the start and the end in the report: %v", fields)
	}
}

func TestADeadlineCanBeATime(t *testing.T) {
	r := newRig(t)
	at := time.Now().Add(time.Hour).Truncate(time.Second)
	run := r.startTree("--deadline "+at.In(time.FixedZone("", -7*3600)).Format(time.RFC3339), napper)
	r.OK("status", "--agent", "job").StdoutHas(fmt.Sprintf(" hard_deadline_at=%d ", at.Unix()))
	r.kill(run.planted)
}

func TestTheLeaseIsRenewed(t *testing.T) {
	r := newRig(t)
	r.OK(r.runSh("--lease-ttl-secs 3", "sleep 4; deadbolt admit read")...)
	r.reported("completed")
}
