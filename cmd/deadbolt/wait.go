package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/layout"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func newWait() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait RUN",
		Short: "Wait for a run to end, and exit with its status",
		Long: `Wait for a run to end, and exit with the status that 'deadbolt run' would. It
works after the end too. If the run is lost, the status is 125.`,
		Example: `  id=$(deadbolt run --detach -- make test); deadbolt wait "$id"
  deadbolt wait web --healthy`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print the run's report")
	healthy := cmd.Flags().Bool("healthy", false, "return once its health check passes, and fail if it ends first")
	cmd.MarkFlagsMutuallyExclusive("json", "healthy")
	return withRun(cmd, func(gate *admission.Gate, id string) error {
		if *healthy {
			err := control.WaitHealthy(cmd.Context(), gate, id)
			if !errors.Is(err, admission.ErrOver) {
				return err
			}
		}
		report, err := control.Wait(cmd.Context(), gate, id)
		if _, coded := errors.AsType[codedError](err); coded {
			return err
		} else if err != nil {
			return exitError{outcome.ExitFailed, err}
		}
		if *asJSON {
			if err := sayJSON(cmd, report); err != nil {
				return err
			}
		}
		if report.Reason != outcome.Completed || !report.Stopped() {
			printStops(cmd.ErrOrStderr(), report)
		}
		printTroubles(cmd.ErrOrStderr(), report)
		if *healthy {
			return exitError{cmp.Or(report.ExitCode, exitFailure), fmt.Errorf("run %s has ended, so it is not healthy", id)}
		}
		return exitError{status: report.ExitCode}
	})
}

func newLogs() *cobra.Command {
	var options control.LogOptions
	cmd := &cobra.Command{
		Use:   "logs RUN",
		Short: "Print the output of a detached run",
		Long: fmt.Sprintf(`Print what a detached run wrote to its standard output and error. At most the
latest %d MiB are kept. On a terminal, control characters other than colours are
shown as escapes; elsewhere the bytes are unchanged.`, control.LogLimit>>20),
		Example: "  deadbolt logs web --follow",
	}
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "go on until the run has ended")
	return withRun(cmd, func(gate *admission.Gate, id string) error {
		options.Skipped = func() { fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt: older output has been rotated away") }
		out := cmd.OutOrStdout()
		if term.IsTerminal(int(os.Stdout.Fd())) {
			text := layout.Log(out)
			defer text.Close()
			out = text
		}
		return control.Logs(cmd.Context(), gate, id, out, options)
	})
}
