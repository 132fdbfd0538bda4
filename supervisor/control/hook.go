package control

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

// The commands of a [agents.Setup] run this program again. They are answered here, so
// that a program which embeds the supervisor need not know of them.
func init() {
	args := os.Args[min(1, len(os.Args)):]
	if len(args) < 3 || args[0] != "hook" {
		return
	}
	host, err := hook.ParseHost(args[1])
	switch {
	case err == nil && slices.Equal(args, host.Args()):
		if agents.LeftMeter(host, os.Environ()) {
			greet(context.Background(), args[1]) // upon which the supervisor sees it too, and stops the run
		}
		os.Exit(AnswerHook(context.Background(), host, hook.InstalledTimeout))
	case args[1] == agents.AliveWord:
		_, _ = io.Copy(io.Discard, os.Stdin) // or the host's write of the event may fail
		greet(context.Background(), args[2])
		os.Exit(0)
	case args[1] == hook.AfterWord:
		if err := (hook.Hook{Host: hook.Host(args[2]), Connect: connectHook}).Finish(context.Background(), os.Stdin); err != nil {
			fmt.Fprintln(os.Stderr, "deadbolt: the call's outcome is not recorded:", err)
			os.Exit(1)
		}
		os.Exit(0)
	case args[1] == agents.RedirectWord && len(args) >= 5:
		os.Exit(agents.RunShim(args[2:], func(host hook.Host, upstream string) (string, error) {
			return Route(context.Background(), string(host), upstream)
		}))
	case args[1] == agents.SyncWord:
		var s agents.Setup
		if json.Unmarshal([]byte(args[2]), &s) != nil {
			return
		}
		if err := s.Sync(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// greet tells each supervisor above this process that the agent which started it, the
// named host, has loaded the hook. One that is not reached will stop that agent.
func greet(ctx context.Context, host string) {
	candidates, _ := registry.Candidates()
	for candidate := range candidates {
		_, _ = protocol.CallParent(ctx, candidate.Socket, protocol.Request{Hook: host})
	}
}

// isHeard reports whether a supervisor above has had the greeting of this process's agent.
func isHeard(ctx context.Context) bool {
	candidates, _ := registry.Candidates()
	return slices.ContainsFunc(slices.Collect(candidates), func(candidate registry.Candidate) bool {
		r, _ := protocol.CallParent(ctx, candidate.Socket, protocol.Request{Heard: true})
		return r.Heard
	})
}

// exitDenied is the status that every host takes for a denial.
const exitDenied = 2

// AnswerHook makes this process a host's hook: it answers the event on standard
// input, and returns the status with which to exit.
func AnswerHook(ctx context.Context, host hook.Host, timeout time.Duration) (status int) {
	if agents.IsSpare(host) && isHeard(ctx) { // the run's own hook decides this call, and two would count it twice
		_, _ = io.Copy(io.Discard, os.Stdin)
		return 0
	}
	// Dying of a signal would let the call through.
	ctx, giveUp := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	h := hook.Hook{Host: host, Connect: connectHook, Timeout: timeout}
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

// connectHook goes by ancestry first, because a host's settings can strip or change
// the hook's environment. The variables serve an agent that no run can enclose,
// such as an editor that is given a run of 'deadbolt serve'.
func connectHook(ctx context.Context) (sidecar.Gate, error) {
	parent, err := FindParentRun(ctx, admission.Paths{})
	if err != nil {
		return nil, err
	}
	var route sidecar.Route
	if parent != nil {
		route.Sidecar = parent.Client()
	}
	return sidecar.Connect(ctx, route)
}
