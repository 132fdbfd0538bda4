package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func newExplain() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain RUN TOOL",
		Short: "Say what the gate would decide, and by which rule",
		Long: `Say what the gate would decide now, and which rule of which run decides it.
Nothing is changed, used up or recorded. The exit status is 0 for either answer.`,
		Example: "  deadbolt explain worker fetch --dest api.example.com --cost 0.25",
		Args:    needsRun(1),
	}
	addAgentFlag(cmd)
	var request admission.Request
	cost := "0"
	cmd.Flags().Func("dest", "the `host` that the call would reach", func(s string) error {
		request.Dest = &s
		return nil
	})
	cmd.Flags().Func("cost", "the `dollars` that the call would cost", func(s string) error {
		cost = s
		return checkNumber(s)
	})
	cmd.Flags().BoolVar(&request.MCP, "mcp", false, "ask as the MCP proxy does")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object")
	return withGate(cmd, func(gate *admission.Gate, args []string) (err error) {
		request.Cost, err = admission.ParseMoney(cost)
		if err != nil {
			return err
		}
		request.Tool, args = args[len(args)-1], args[:len(args)-1]
		request.Run, err = findRunForTool(cmd, gate, args, request.Tool)
		if errors.Is(err, admission.ErrNotFound) && !errors.Is(err, errSwapped) {
			request.Run = args[0] // the gate has an answer for an id with no run
		} else if err != nil {
			return err
		}
		e, err := gate.Explain(cmd.Context(), request)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return sayJSON(cmd, e)
		case e.Allowed:
			return say(cmd, "allow cost_usd=%v\n%s", e.Cost, admission.Printable(e.Detail))
		}
		return say(cmd, "deny code=%s run=%s rule=%s\n%s", e.Code, cmp.Or(e.Run, "-"), cmp.Or(e.Rule, "-"), admission.Printable(e.Detail))
	})
}
