package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/mcpbundle"
)

func newMCPBundle() *cobra.Command {
	return &cobra.Command{
		Use:   "mcp-bundle [CONFIG]",
		Short: "Gate the MCP server that an operator's config file names",
		Long: `Make the config's run if it is missing, apply its policy, and proxy its server.

CONFIG is an absolute path, and defaults to DEADBOLT_OPERATOR_CONFIG. With neither,
this serves two read-only tools that explain the set-up, and protects nothing.`,
		Example: "  deadbolt mcp-bundle /home/me/notes-gate.json",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := mcpbundle.ConfigPath(append(args, "")[0])
			if path == "" {
				return mcpbundle.ServeSetup(os.Stdin, os.Stdout, buildVersion())
			}
			var lease time.Duration
			if cmd.Flags().Changed("lease-ttl-secs") {
				lease = leaseTTL
			}
			cfg, err := mcpbundle.Prepare(cmd.Context(), path, lease)
			if err != nil {
				fmt.Fprintf(os.Stderr, "deadbolt-bundle:setup_failed: %s\n", admission.Printable(err.Error()))
				return exitError{status: exitFailure}
			}
			return serveMCP(cmd, cfg)
		},
	}
}
