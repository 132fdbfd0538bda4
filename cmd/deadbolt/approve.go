package main

import (
	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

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
	request := addRequestFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("request", "tool")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case !cmd.Flags().Changed("request") && !cmd.Flags().Changed("tool"):
			return usagef("say what to approve: --request ID, or a run and --tool TOOL")
		case !cmd.Flags().Changed("request"):
			return needsRun(0)(cmd, args)
		case len(args) > 0:
			return usagef("unexpected argument %q; a request names its own run", args[0])
		}
		return nil
	}
	withRun(cmd, func(gate *admission.Gate, id string) error {
		if cmd.Flags().Changed("request") {
			approved, err := gate.ApproveRequest(cmd.Context(), *request)
			return confirm(cmd, err, "deadbolt approve %s %s %s", approved.Run, approved.Tool, approved.ID)
		}
		err := gate.Operator().Approve(cmd.Context(), id, *tool)
		return confirm(cmd, err, "deadbolt approve %s %s", id, *tool)
	})
	cmd.MarkFlagsMutuallyExclusive("request", "agent")
	return cmd
}

func newDeny() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deny --request ID",
		Short: "Refuse a call that waits for approval",
		Long: `Refuse a request, or withdraw an approval of it that is still unused. For an hour,
repeats of the call are told the reason and ask nobody.`,
		Example: `  deadbolt deny --request req-7k2mfx4qbd --reason "deploy to staging first"`,
	}
	id := addRequestFlag(cmd)
	reason := cmd.Flags().String("reason", "", "`text` for the agent")
	requireFlags(cmd, "request")
	return withGate(cmd, func(gate *admission.Gate, _ []string) error {
		request, err := gate.DenyRequest(cmd.Context(), *id, *reason)
		return confirm(cmd, err, "deadbolt deny %s %s %s", request.Run, request.Tool, request.ID)
	})
}
