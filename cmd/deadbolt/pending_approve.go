package main

import (
	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// orRequest gives the approve command its second form, --request ID.
func orRequest(cmd *cobra.Command) *cobra.Command {
	id := addRequestFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("request", "tool")
	cmd.MarkFlagsMutuallyExclusive("request", "agent")
	toolArgs, approveTool := cmd.Args, cmd.RunE
	approveRequest := withGate(openGate, func(gate *admission.Gate, _ []string) error {
		request, err := gate.ApproveRequest(cmd.Context(), *id)
		if err != nil {
			return err
		}
		return say(cmd, "deadbolt approve %s %s %s", request.Run, request.Tool, request.ID)
	})
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case !cmd.Flags().Changed("request") && !cmd.Flags().Changed("tool"):
			return usagef("say what to approve: --request ID, or a run and --tool TOOL")
		case !cmd.Flags().Changed("request"):
			return toolArgs(cmd, args)
		case len(args) > 0:
			return usagef("unexpected argument %q; a request names its own run", args[0])
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("request") {
			return approveRequest(cmd, args)
		}
		return approveTool(cmd, args)
	}
	return cmd
}
