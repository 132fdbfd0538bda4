package acceptance_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

func TestEachStartIsAdmitted(t *testing.T) {
	t.Parallel()
	const flags = "--agent job --tool deploy --restart on-failure:3 "
	t.Run("one approval", func(t *testing.T) {
		r := newRig(t)
		r.OK("ensure", "--agent", "job")
		r.OK("policy", "--agent", "job", "--irreversible", "deploy")
		r.OK("approve", "--agent", "job", "--tool", "deploy")
		r.Run(r.runSh(flags+"--irreversible deploy --max-calls 1", "echo ran; exit 1")...).Exits(exitRefused).StdoutIs("ran\n")
		r.reported("launch_failed")
	})
	t.Run("a number of calls", func(t *testing.T) {
		r := newRig(t)
		r.Run(r.runSh(flags+"--max-calls 2", "echo ran; exit 1")...).Exits(exitRefused).StdoutIs("ran\nran\n").StderrHas("denied")
	})
	t.Run("a price", func(t *testing.T) {
		r := newRig(t)
		r.Run(r.runSh(flags+"--price deploy=1 --spend-cap 2", "echo ran; exit 1")...).Exits(exitRefused).StdoutIs("ran\nran\n")
	})
	t.Run("an ancestor's limit", func(t *testing.T) {
		r := newRig(t)
		r.Run(r.runSh("--max-calls 2", r.line(flags)+`sh -c 'echo ran; exit 1'`)...).Exits(exitRefused).StdoutIs("ran\nran\n")
	})
}

func TestAStartWaitsForItsApprovalAndIsNotIdle(t *testing.T) {
	t.Parallel()
	const idle = " --idle-timeout 1s"
	const flags = "--agent job --tool deploy --irreversible deploy --approval-wait 10m --restart always" + idle
	for _, nested := range []bool{false, true} {
		t.Run(fmt.Sprint("nested=", nested), func(t *testing.T) {
			r := newRig(t)
			args := r.runSh(flags, "echo ran")
			if nested {
				args = r.runSh("--report outer.json"+idle, r.line(flags)+"echo ran")
			}
			guard := r.Start(args...)
			id := inboxAwait(t, r.World, 1)[0].ID
			time.Sleep(pastIdle)
			r.OK("approve", "--request", id)
			guard.Await("ran")
			r.OK("deny", "--request", inboxAwait(t, r.World, 1)[0].ID, "--reason", "once is enough")
			guard.Wait().Exits(exitRefused).StdoutIs("ran\n").StderrHas("once is enough")
		})
	}
}

func TestAStartThatWaitsCanBeStopped(t *testing.T) {
	t.Parallel()
	for reason, stop := range map[string]func(rig, *harness.Process){
		"killed": func(r rig, _ *harness.Process) { r.OK("kill", "job") },
		"signal": func(_ rig, guard *harness.Process) { guard.Signal(syscall.SIGTERM) },
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t)
			guard := r.Start(r.runSh("--agent job --tool deploy --irreversible deploy --approval-wait 10m", "echo ran")...)
			inboxAwait(t, r.World, 1)
			stop(r, guard)
			result := guard.Wait().StdoutIs("")
			result.Check(result.Status > 128, "want the status of a stop")
			r.reported(reason)
		})
	}
}

func TestARestartOutlastsAMissingCommand(t *testing.T) {
	r := newRig(t)
	r.Script("job", "echo >>attempts; mv job away")
	guard := r.Start(r.run("--agent job --restart always", "./job")...)
	guard.Await("command not found")
	r.Script("new", "echo back; exec sleep 120")
	r.Sh("mv new job").Exits(0)
	guard.Await("back")
	r.OK("kill", "job")

	r.Script("job", "rm job; exit 1")
	r.Run(r.run("--restart on-failure:2", "./job")...).Exits(127).
		Check(strings.Contains(r.Read("report.json"), `"restarts":2`), "want 2 restarts")
}

func TestLimitsThatCannotBindAreRefused(t *testing.T) {
	r := newRig(t)
	for _, flag := range []string{"--deadline", "--grace", "--idle-timeout", "--approval-wait"} {
		r.Run("run", flag, "20800d", "--", "echo", "ran").Exits(2).StdoutIs("").StderrHas("ten years")
	}
}

func TestANestedRunOutlastsAShortLeaseOfItsOwn(t *testing.T) {
	r := newRig(t)
	r.OK("run", "--", "deadbolt", "run", "--lease-ttl-secs", "1", "--", "sleep", "2.2")
}
