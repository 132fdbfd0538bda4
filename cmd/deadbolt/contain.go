package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

func newContain() *cobra.Command {
	return &cobra.Command{
		Use:     "contain",
		Short:   "Hold a process tree for the Python client's run_owned",
		Example: `  deadbolt_supervisor.run_owned("nightly", "build", ["/usr/bin/make"], admit=admit, status=status)`,
		Hidden:  true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			info, err := os.Stdin.Stat()
			if err != nil || info.Mode().Type() != os.ModeSocket {
				return usagef("contain is for the Python client; use 'deadbolt run'")
			}
			if control.Contain(cmd.Context(), os.Stdin) != nil {
				return exitError{status: exitFailure} // the caller has the cause; standard error is the command's
			}
			return nil
		},
	}
}
