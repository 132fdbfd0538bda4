package main

import (
	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func init() { register(groupGate, newDeny) }

func newDeny() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deny --request ID",
		Short: "Refuse a call that waits for approval",
		Long: `Refuse a request, or withdraw an approval of it that is still unused. For an hour,
repeats of the call are told the reason and ask nobody.`,
		Example: `  deadbolt deny --request req-7k2mfx4qbd --reason "deploy to staging first"`,
		Args:    noArgs,
	}
	id := addRequestFlag(cmd)
	reason := cmd.Flags().String("reason", "", "`text` for the agent")
	requireFlags(cmd, "request")
	cmd.RunE = withGate(openGate, func(gate *admission.Gate, _ []string) error {
		request, err := gate.DenyRequest(cmd.Context(), *id, *reason)
		if err != nil {
			return err
		}
		return say(cmd, "deadbolt deny %s %s %s", request.Run, request.Tool, request.ID)
	})
	return cmd
}
