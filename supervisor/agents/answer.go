package agents

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

// The commands that [Install] plans run this program again. They are answered
// here, so that a program which embeds the supervisor need not know of them.
func init() {
	args := os.Args[min(1, len(os.Args)):]
	if len(args) != 4 || args[0] != "hook" {
		return
	}
	if host, err := hook.ParseHost(args[1]); err == nil && slices.Equal(args, host.Args()) {
		os.Exit(Answer(context.Background(), host, hook.InstalledTimeout))
	}
	if scratch, home := args[2], args[3]; args[1] == saveBackWord && strings.HasPrefix(filepath.Base(scratch), scratchPrefix) {
		if err := SaveBack(scratch, home); err != nil {
			fmt.Fprintf(os.Stderr, "deadbolt: what Gemini CLI saved stays in %s, because it could not be copied to %s: %v\n", scratch, home, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// Binary returns the path by which an agent should call this program. It prefers
// a link to it on PATH, which a package manager keeps across upgrades.
func Binary() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find this program's file: %w", err)
	}
	if link, err := exec.LookPath("deadbolt"); err == nil {
		if target, _ := filepath.EvalSymlinks(link); target == self {
			return link, nil
		}
	}
	return self, nil
}

// exitDenied is the status that every host takes for a denial.
const exitDenied = 2

// Answer makes this process a host's hook: it answers the event on standard
// input, and returns the status with which to exit.
func Answer(ctx context.Context, host hook.Host, timeout time.Duration) (status int) {
	// Dying of a signal would let the call through.
	ctx, giveUp := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	h := hook.Hook{Host: host, Connect: connect, Timeout: timeout}
	h.Holding = func() {
		go func() {
			if awaitHangUp(int32(syscall.Stdout)) {
				giveUp()
			}
		}()
	}
	h.Denying = func(reason string) {
		fmt.Fprintln(os.Stderr, reason)
		status = exitDenied
	}
	if answer := h.Answer(ctx, os.Stdin); len(answer) > 0 {
		if _, err := os.Stdout.Write(answer); err != nil {
			fmt.Fprintln(os.Stderr, "deadbolt:", err)
			return exitDenied
		}
	}
	return status
}

// awaitHangUp waits until nobody reads a pipe or socket. A host that cancels a
// hook may signal only the shell above it.
func awaitHangUp(fd int32) bool {
	for {
		polled := []unix.PollFd{{Fd: fd}}
		if _, err := unix.Poll(polled, -1); err != unix.EINTR {
			return polled[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
		}
	}
}

// connect goes by ancestry first, because a host's settings can strip or change
// the hook's environment. The variables serve an agent that no run can enclose,
// such as an editor that is given a run of 'deadbolt serve'.
func connect(ctx context.Context) (sidecar.Gate, error) {
	parent, err := control.FindParentRun(ctx, admission.Paths{})
	if err != nil {
		return nil, err
	}
	var route sidecar.Route
	if parent != nil {
		route.Sidecar = parent.Client()
	}
	return sidecar.Connect(ctx, route)
}
