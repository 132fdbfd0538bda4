package acceptance_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
)

const noNamespaces = 77

// sandbox runs a script that cannot see the registry, as under a private /tmp.
// Given a second argument, the script has a network of its own too.
var sandbox = harness.NewRole("sandbox", func(args []string) int {
	cmd := exec.Command(os.Args[0], "-play", string(mounter), "tmpfs", filepath.Dir(os.Getenv("DEADBOLT_SOCK")), "mode=700", args[0])
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if len(args) > 1 {
		cmd.SysProcAttr.Unshareflags |= syscall.CLONE_NEWNET
	}
	if err := cmd.Start(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return noNamespaces
	}
	_ = cmd.Wait() // the script's output tells
	return 0
})

func (r rig) runSandboxed(args ...string) harness.Result {
	result := r.Run(r.run("--agent job --tools read,Read", r.Play(sandbox, args...)...)...)
	if result.Status == noNamespaces {
		r.t.Skip("needs the right to make namespaces")
	}
	return result
}

func TestAPrivateTmpIsInsideItsRun(t *testing.T) {
	under(t, rootSettings, func(_ *testing.T, r rig) {
		try, want := r.stillInside()
		r.runSandboxed(try).StdoutIs(want)
	})
}

// An ordinary user's sandbox also changes the user's number, and so the registry's name.
func TestAUserNamespaceIsInsideItsRun(t *testing.T) {
	r := newRig(t)
	r.runSandboxed(`unset DEADBOLT_SOCK; deadbolt policy --agent job --tools '*' 2>&1 | grep -o 'inside run job'; ` + verdicts("read", "rm")).
		StdoutIs("inside run job\nread: 0\nrm: 1\n")
}

func TestAProcessThatCannotReachItsRunIsRefused(t *testing.T) {
	under(t, rootSettings[1:2], func(_ *testing.T, r rig) {
		try, _ := r.stillInside()
		r.runSandboxed(try, "no network").StdoutIs("inside\ninside\nhook Read: 2\nhook Bash: 2\n").StderrHas("cannot be reached")
	})
}

func TestAKilledContainerCanBeForgotten(t *testing.T) {
	under(t, rootSettings[1:2], func(_ *testing.T, r rig) {
		r.OK(r.run("", "true")...) // which makes the registry
		script := "exec " + r.line("--agent job") + "sh -c 'echo >begun; exec sleep 120'"
		container := r.inNamespace(syscall.CLONE_NEWPID, "proc", "/proc", "",
			"exec "+shellWords(r.Play(mounter, "tmpfs", "/tmp/deadbolt-0", "mode=700", script)))
		r.Await("begun")
		container.Signal(syscall.SIGKILL)
		container.Wait()

		r.Run("halt", "--wait", "50ms").Exits(1).StderrHas("--forget")
		r.Run("report").StdoutHas("--forget")
		r.Run("halt", "--wait", "50ms", "--forget").StderrHas("no proof")
		r.OK("halt")
	})
}

func TestOnAFullDiskDoctorFailsAndStoppedRunsAreNotLost(t *testing.T) {
	under(t, rootSettings[1:2], func(_ *testing.T, r rig) {
		r.inNamespace(0, "tmpfs", r.Mkdir("state"), "size=16m,mode=700", `
			`+r.line("--agent job")+`sh -c 'echo >begun; `+awaitFile("filled")+`; exit 3' & `+awaitFile("begun")+`
			cat /dev/zero >state/filler 2>/dev/null; : >filled; wait
			deadbolt doctor >&2; echo "doctor: $?"
			deadbolt ps --all | grep -o 'lost\|failed (3)'
			deadbolt wait job; echo "wait: $?"`).Wait().StdoutIs("doctor: 1\nfailed (3)\nwait: 3\n")
	})
}

// asker sends one line to a socket, and prints the answer.
var asker = harness.NewRole("control-asker", func(args []string) int {
	conn, err := net.Dial("unix", args[0])
	if err != nil {
		return 1
	}
	fmt.Fprintln(conn, args[1])
	_, _ = io.Copy(os.Stdout, conn) // a refusal may come as a reset
	return 0
})

// An abstract address has no permissions, so the supervisor has to check.
func TestOnlyItsOwnUserIsAnsweredByASupervisor(t *testing.T) {
	under(t, rootSettings[1:2], func(t *testing.T, r rig) {
		run := r.startTree("", hostile.Script(1, `basename "$DEADBOLT_SOCK" .gate >name; nap`))
		ask := func(w *harness.World, request string) harness.Result {
			return w.Sh(shellWords(w.Play(asker, "@deadbolt/"+r.Await("name")+".ctl", request))).Exits(0)
		}
		ask(harness.New(t, harness.Unprivileged), `{"Stop":{}}`).StdoutIs("")
		ask(r.World, `{"Version":1000,"Sync":true}`).StdoutHas("version 1000")
		run.alive("after requests that are refused")
		ask(r.World, `{"Version":1000,"Novel":true,"Stop":{}}`).StdoutHas(`"proved":true`)
		run.ends(exitStopped)
	})
}
