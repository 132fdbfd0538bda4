package acceptance_test

// These tests imitate rules of macOS on Linux. None of them has been run on macOS.

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

var asOnMacOS = []setting{{"user", "group"}}

// withoutRestarts runs a command whose changes to the terminal fail with EINTR if it began in the background.
var withoutRestarts = harness.NewRole("without-restarts", func(args []string) int {
	runtime.LockOSThread()
	var filter confine.Filter
	if holder, _ := unix.IoctlGetInt(0, unix.TIOCGPGRP); holder != syscall.Getpgrp() {
		for _, request := range []uint32{unix.TCSETS, unix.TCSETSW, unix.TCSETSF} {
			filter.Rules = append(filter.Rules,
				confine.Rule{Syscall: unix.SYS_IOCTL, If: []confine.Test{confine.Is(1, request)}, Then: confine.Fail(unix.EINTR)})
		}
	}
	path, _ := exec.LookPath(args[0])
	err := filter.Install(0)
	if err == nil {
		err = syscall.Exec(path, args, os.Environ())
	}
	fmt.Fprintln(os.Stderr, err)
	return 1
})

func TestTheTerminalIsHandedOverBeforeTheCommandBegins(t *testing.T) {
	under(t, asOnMacOS, func(_ *testing.T, r rig) {
		s := r.sitAt("sh")
		s.Script("ask", "exec "+shellWords(s.Play(withoutRestarts, "sh", "-c", `stty -echo && stty echo && echo changed && exit 3`)))
		s.enterScript(s.line("--restart on-failure:1") + `./ask; ` + s.line("") + `./script; read x; echo "then $x"`)
		s.Expect("changed")
		s.Expect("changed")
		s.Expect("cannot be executed") // and the script has its terminal back even so
		s.Type("more\n")
		s.Expect("then more")
		s.returnsWith("0")
	})
}

func TestCtrlCEndsTheRestartsOfACommandThatHasTheTerminal(t *testing.T) {
	under(t, asOnMacOS, func(_ *testing.T, r rig) {
		s := r.sitAt("sh")
		s.enter(s.line("--restart always") + `sh -c 'echo round $((1 + 1)); exec sleep 120'`)
		s.Expect("round 2")
		s.Type(harness.CtrlC)
		s.returnsWith("130")
	})
}

func TestWhatAShellCallLeavesInItsOwnSessionIsStopped(t *testing.T) {
	under(t, asOnMacOS, func(_ *testing.T, r rig) {
		p := r.plant(hostile.Script(1, "nap"))
		// The call lasts until deadbolt has seen it, and the server is an orphan from birth.
		r.Script("call", `entries="${DEADBOLT_SOCK%/*}/*.$(basename "$DEADBOLT_SOCK" .gate).run"
			n=0; until grep -q "\"pid\":$$," $entries || [ $((n += 1)) -gt 2000 ]; do sleep 0.02; done
			nohup `+r.script(p)+` >/dev/null 2>&1 &`)
		job := r.Start(r.runSh("", "setsid -w ./call; "+awaitFile("formed"))...)
		p.formed()
		r.Write("formed", "")
		job.Wait().Exits(0).StderrHas("stopped 1 process", "cannot prove")
		p.gone("after the run")
	})
}

func TestAnUnprovedStopIsSaidAtExit(t *testing.T) {
	under(t, asOnMacOS, func(_ *testing.T, r rig) {
		r.OK(r.run("", "true")...).StderrHas("cannot prove that none is left")
		r.OK(r.run("--quiet", "true")...).StderrIs("")
	})
}
