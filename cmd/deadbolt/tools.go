package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/mcpproxy"
)

func newTools() *cobra.Command {
	return &cobra.Command{
		Use:   "tools claude|codex|gemini | -- SERVER [ARG...]",
		Short: "List the tool names that a policy can use",
		Long: `List a coding agent's tools as its hook names them, one a line. The last stands for the
tools of its MCP servers. After --, start a stdio MCP server, list its tools and stop it.`,
		Example: `  deadbolt tools claude
  deadbolt tools -- npx -y @modelcontextprotocol/server-filesystem ~/notes`,
		ValidArgs: []string{string(hook.Claude), string(hook.Codex), string(hook.Gemini)},
		Args: func(cmd *cobra.Command, args []string) error {
			isServer := cmd.ArgsLenAtDash() == 0 && len(args) > 0
			if !isServer && (len(args) != 1 || agents.Tools(hook.Host(args[0])) == nil) {
				return usagef("name claude, codex or gemini, or give an MCP server's command after --")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			names := agents.Tools(hook.Host(args[0]))
			if cmd.ArgsLenAtDash() == 0 {
				names, err = mcpproxy.Tools(cmd.Context(), args, os.Stderr)
			}
			if err != nil {
				return err
			}
			for i, name := range names {
				names[i] = admission.Printable(name)
			}
			return say(cmd, "%s", strings.Join(names, "\n"))
		},
	}
}
