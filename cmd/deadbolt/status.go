package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
)

func newStatus() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [RUN]",
		Short: "Print one line for each run, for scripts",
		Long: `Print one line of key=value pairs for each run, ended ones too. The state is the
run's own: 'deadbolt explain' also looks at its ancestors.`,
		Example: "  deadbolt status\n  deadbolt status worker --json",
		Args:    mayNameRun,
	}
	addAgentFlag(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print what GET /status replies")
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		runs, err := selectRuns(cmd, gate, args)
		unknown := errors.Is(err, admission.ErrNotFound)
		switch {
		case err != nil && !unknown:
			return err
		case *asJSON:
			err = sayJSON(cmd, map[string]any{"agents": sidecar.StatusOf(runs...)})
		default:
			err = printStatus(cmd, runs)
		}
		if unknown {
			// Scripts compare this stream whole, so it has no second line.
			fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt:"+admission.CodeNotFound)
			return exitError{status: exitFailure}
		}
		return err
	})
}

// selectRuns returns the run that was named, or else all.
func selectRuns(cmd *cobra.Command, gate *admission.Gate, args []string) ([]admission.Run, error) {
	if !namesRun(cmd, args) {
		return gate.Runs(cmd.Context(), admission.Filter{})
	}
	id, err := runArg(cmd, gate, args)
	if err != nil {
		return nil, err
	}
	run, err := gate.Run(cmd.Context(), id)
	if err != nil {
		return nil, err
	}
	return []admission.Run{run}, nil
}

func printStatus(cmd *cobra.Command, runs []admission.Run) error {
	if len(runs) == 0 {
		return say(cmd, "deadbolt status none")
	}
	out := bufio.NewWriter(cmd.OutOrStdout())
	for _, run := range runs {
		fmt.Fprintf(out, "agent=%s state=%s expires_at=%d parent=%s clips=%s swarm_task=%s hard_deadline_at=%s supervision_root=%s\n",
			run.ID, run.State, admission.Seconds(run.ExpiresAt), cmp.Or(run.Parent, "-"), cmp.Or(strings.Join(run.Clips, ","), "-"),
			cmp.Or(run.SwarmTask, "-"), secondsOrDash(run.Deadline), cmp.Or(run.SupervisionRoot, "-"))
	}
	return out.Flush()
}
