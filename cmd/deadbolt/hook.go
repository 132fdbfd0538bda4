package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

func init() { register(groupRun, newHook) }

var hookHosts = []string{string(hook.Claude), string(hook.Codex), string(hook.Gemini), string(hook.Cursor)}

func newHook() *cobra.Command {
	timeout := durationValue(hook.DefaultTimeout)
	cmd := &cobra.Command{
		Use:   "hook claude|codex|gemini|cursor",
		Short: "Answer a coding agent's hook before each of its tool calls",
		Long: `Read a coding agent's event from standard input, admit its tool and destination
for the enclosing run, and answer in the agent's format. Any failure is a denial.

'deadbolt run' installs this hook by itself for Claude Code, Codex and Gemini CLI.`,
		Example: `  deadbolt run --tools Read,Grep -- claude -p 'Summarise this project'
  deadbolt hook config cursor`,
		ValidArgs: hookHosts,
		RunE: func(cmd *cobra.Command, args []string) error {
			host, err := hostArg(args)
			if err != nil {
				return err
			}
			return answerHook(cmd.Context(), host, time.Duration(timeout))
		},
	}
	cmd.Args = cobra.ArbitraryArgs // hostArg checks them
	cmd.Flags().Var(&timeout, "timeout", "deny after this long, even while waiting for approval; keep it under the agent's own")
	cmd.AddCommand(newHookConfig(), newHookSaveBack())
	return cmd
}

func hostArg(args []string) (hook.Host, error) {
	if len(args) != 1 {
		return "", usagef("name one host: claude, codex, gemini or cursor")
	}
	host, err := hook.ParseHost(args[0])
	if err != nil {
		return "", usageError{err}
	}
	return host, nil
}

// exitHookDenied is the status that every host takes for a denial.
const exitHookDenied = 2

func answerHook(ctx context.Context, host hook.Host, timeout time.Duration) (ending error) {
	// Dying of a signal would let the call through.
	ctx, giveUp := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	h := hook.Hook{Host: host, Connect: hookGate, Timeout: timeout}
	h.Holding = func() {
		go func() {
			if awaitHangUp(int32(syscall.Stdout)) {
				giveUp()
			}
		}()
	}
	h.Denying = func(reason string) {
		fmt.Fprintln(os.Stderr, reason)
		ending = exitError{status: exitHookDenied}
	}
	if answer := h.Answer(ctx, os.Stdin); len(answer) > 0 {
		if _, err := os.Stdout.Write(answer); err != nil {
			return exitError{exitHookDenied, err}
		}
	}
	return ending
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

// hookGate goes by ancestry first, because a host's settings can strip or change
// the hook's environment. The variables serve an agent that no run can enclose,
// such as an editor that is given a run of 'deadbolt serve'.
func hookGate() hook.Gate {
	if socket, ok := control.EnclosingSocket(); ok {
		return &sidecar.Client{Address: socket}
	}
	if client := sidecar.ClientFromEnv(); client.Run != "" {
		return client
	}
	return nil
}

func newHookConfig() *cobra.Command {
	return &cobra.Command{
		Use:   "config claude|codex|gemini|cursor",
		Short: "Print the settings that install the hook permanently",
		Long: `Print the settings that install the hook permanently. Merge them into:

  claude   ~/.claude/settings.json
  codex    ~/.codex/hooks.json, then trust the hook under /hooks
  gemini   ~/.gemini/settings.json
  cursor   ~/.cursor/hooks.json

The agent's tool calls are then denied whenever it is not inside a run.`,
		Example:   "  deadbolt hook config cursor",
		ValidArgs: hookHosts,
		RunE: func(cmd *cobra.Command, args []string) error {
			host, err := hostArg(args)
			if err != nil {
				return err
			}
			binary, err := hookBinary()
			if err != nil {
				return err
			}
			text, err := json.Marshal(host.Settings(binary), json.Deterministic(true), jsontext.WithIndent("  "))
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", text)
			return err
		},
	}
}
