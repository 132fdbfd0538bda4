package main

import (
	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func init() { register(groupGate, newApprove) }

func newApprove() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve {--request ID | RUN --tool TOOL}",
		Short: "Allow one call of an irreversible tool",
		Long: `With --request, allow one call that is identical to a request of 'deadbolt pending',
within an hour. With --tool, allow one call of that tool with any arguments;
such approvals of one tool do not add up.`,
		Example: "  deadbolt approve --request req-7k2mfx4qbd\n  deadbolt approve worker --tool deploy",
	}
	tool := cmd.Flags().String("tool", "", "the `tool` to allow once")
	withRun(cmd, openGate, func(gate *admission.Gate, id string) error {
		if err := gate.Approve(cmd.Context(), id, *tool); err != nil {
			return err
		}
		return say(cmd, "deadbolt approve %s %s", id, *tool)
	})
	return orRequest(cmd)
}
