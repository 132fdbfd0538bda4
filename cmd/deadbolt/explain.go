package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func newExplain() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain RUN TOOL",
		Short: "Say what the gate would decide, and by which rule",
		Long: `Say what the gate would decide now, and which rule of which run decides it.
Nothing is changed, used up or recorded. The exit status is 0 for either answer.

In place of a tool, a command may follow --, as words or as one line for a shell.`,
		Example: `  deadbolt explain worker fetch --dest api.example.com --cost 0.25
  deadbolt explain worker Write --arguments '{"file_path":".env"}'
  deadbolt explain worker -- git -C repo push`,
		Args: func(cmd *cobra.Command, args []string) error {
			if hasCommand(cmd, args) {
				return nil
			}
			return needsRun(1)(cmd, args)
		},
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
	addArgumentsFlag(cmd, &request)
	cmd.Flags().BoolVar(&request.MCP, "mcp", false, "ask as the MCP proxy does")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object")
	return withGate(cmd, func(gate *admission.Gate, args []string) (err error) {
		request.Cost, err = admission.ParseMoney(cost)
		if err != nil {
			return err
		}
		explain := explainCall
		if hasCommand(cmd, args) {
			explain = explainCommand
		}
		e, err := explain(cmd, gate, args, request)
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

// hasCommand reports whether args are a run, "--" and a command.
func hasCommand(cmd *cobra.Command, args []string) bool {
	dash := cmd.ArgsLenAtDash()
	return dash >= 0 && dash < len(args) && needsRun(0)(cmd, args[:dash]) == nil &&
		!strings.HasPrefix(args[dash], "-") // a tool's name may need the "--" too
}

func explainCommand(cmd *cobra.Command, gate *admission.Gate, args []string, request admission.Request) (admission.Explanation, error) {
	if request.Dest != nil || request.Cost != 0 || request.Arguments != nil || request.MCP {
		return admission.Explanation{}, usagef("--dest, --cost, --arguments and --mcp describe a tool's call; name the tool without --")
	}
	run, err := runArg(cmd, gate, args[:cmd.ArgsLenAtDash()])
	if err != nil {
		return admission.Explanation{}, err
	}
	words := args[cmd.ArgsLenAtDash():]
	if len(words) == 1 && strings.ContainsAny(words[0], " \t\n;&|") {
		words = []string{"eval", words[0]}
	}
	return gate.ExplainCommand(cmd.Context(), run, words, request.Dir)
}

func explainCall(cmd *cobra.Command, gate *admission.Gate, args []string, request admission.Request) (e admission.Explanation, err error) {
	request.Tool, args = args[len(args)-1], args[:len(args)-1]
	request.Run, err = findRunForTool(cmd, gate, args, request.Tool)
	if errors.Is(err, admission.ErrNotFound) && !errors.Is(err, errSwapped) {
		request.Run = args[0] // the gate has an answer for an id with no run
	} else if err != nil {
		return e, err
	}
	if strings.Contains(request.Tool, " ") {
		fmt.Fprintf(cmd.ErrOrStderr(), "deadbolt: %q is taken for a tool's name; to try a command, put it after --\n", request.Tool)
	}
	return gate.Explain(cmd.Context(), request)
}
