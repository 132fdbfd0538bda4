package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

func newApprove() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve {REQUEST | RUN --tool TOOL}",
		Short: "Allow one call that needs approval",
		Long: `Allow one call that is identical to a request of 'deadbolt pending', within an
hour. With --tool, allow one call of that tool with any arguments; such
approvals of one tool do not add up.`,
		Example: "  deadbolt approve req-7k2mfx4qbd\n  deadbolt approve worker --tool deploy",
	}
	tool := cmd.Flags().String("tool", "", "the `tool` to allow once")
	addAgentFlag(cmd)
	request := takeRequest(cmd)
	cmd.MarkFlagsMutuallyExclusive("request", "tool")
	cmd.MarkFlagsMutuallyExclusive("request", "agent")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("tool") && !cmd.Flags().Changed("request") {
			return needsRun(0)(cmd, args)
		}
		if cmd.Flags().Changed("agent") || !namesOneRequest(cmd, args) {
			return usagef("say what to approve: one request of 'deadbolt pending', or a run and --tool TOOL")
		}
		return nil
	}
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		if !cmd.Flags().Changed("tool") {
			before, _ := gate.InboxRequest(cmd.Context(), request(args)) // if that fails, so does the answer
			approved, err := gate.ApproveRequest(cmd.Context(), request(args))
			return confirmAnswer(cmd, gate, approved, before.HoldOver(), err)
		}
		id, err := runArg(cmd, gate, args)
		if err == nil {
			err = gate.Operator().Approve(cmd.Context(), id, *tool)
		}
		return confirm(cmd, err, "deadbolt approve %s %s", id, *tool)
	})
}

func newDeny() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deny REQUEST",
		Short: "Refuse a call that waits for approval",
		Long: `Refuse a request, or withdraw an approval of it that is still unused. For an hour,
repeats of the call are told the reason and ask nobody.`,
		Example: `  deadbolt deny req-7k2mfx4qbd --reason "deploy to staging first"`,
		Args: func(cmd *cobra.Command, args []string) error {
			if !namesOneRequest(cmd, args) {
				return usagef("name one request of 'deadbolt pending', such as req-7k2mfx4qbd")
			}
			return nil
		},
	}
	request := takeRequest(cmd)
	reason := cmd.Flags().String("reason", "", "`text` for the agent")
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		refused, err := gate.DenyRequest(cmd.Context(), request(args), *reason)
		return confirmAnswer(cmd, gate, refused, false, err)
	})
}

// takeRequest lets cmd be given a request as its argument or as --request, and returns what finds the id.
func takeRequest(cmd *cobra.Command) func(args []string) string {
	id := cmd.Flags().String("request", "", "the request's `id`, in place of the argument")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("request", completeRequests))
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if cmd.Flags().Changed("tool") {
			return completeRuns(cmd, args, typed)
		}
		return completeRequests(cmd, args, typed)
	}
	return func(args []string) string { return append(args, *id)[0] }
}

// namesOneRequest is false for a run's name, which would be reported as a request that has expired.
func namesOneRequest(cmd *cobra.Command, args []string) bool {
	if cmd.Flags().Changed("request") {
		return len(args) == 0
	}
	return len(args) == 1 && strings.HasPrefix(args[0], "req-")
}

// confirmAnswer prints an answer's line for scripts, and says if it did less than one would think.
func confirmAnswer(cmd *cobra.Command, gate *admission.Gate, r admission.InboxRequest, holdOver bool, err error) error {
	if err == nil && (r.Unchanged || holdOver) {
		fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt:", digest.Answered(runName(cmd.Context(), gate, r.Run), r, holdOver))
	}
	return confirm(cmd, err, "deadbolt %s %s %s %s", cmd.Name(), r.Run, r.Tool, r.ID)
}
