package main

import (
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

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
		Args:      oneHost,
		RunE: func(cmd *cobra.Command, args []string) error {
			return exitError{status: control.AnswerHook(cmd.Context(), hook.Host(args[0]), time.Duration(timeout))}
		},
	}
	cmd.Flags().Var(&timeout, "timeout", "deny after this long, even while waiting for approval; keep it under the agent's own")
	cmd.AddCommand(newHookConfig())
	return cmd
}

func oneHost(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return usagef("name one host: claude, codex, gemini or cursor")
	}
	_, err := hook.ParseHost(args[0])
	return err
}

func newHookConfig() *cobra.Command {
	var record bool
	cmd := &cobra.Command{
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
		Args:      oneHost,
		RunE: func(cmd *cobra.Command, args []string) error {
			binary, err := agents.Binary()
			if err != nil {
				return err
			}
			host := hook.Host(args[0])
			settings := host.Settings(binary)
			if record {
				for event, groups := range host.AfterHooks(binary) {
					settings["hooks"].(map[string]any)[event] = groups
				}
			}
			text, err := json.Marshal(settings, json.Deterministic(true), jsontext.WithIndent("  "))
			if err != nil {
				return err
			}
			return say(cmd, "%s", text)
		},
	}
	cmd.Flags().BoolVar(&record, "record", false, "add the hooks that report each call's outcome to a run with --record")
	return cmd
}
