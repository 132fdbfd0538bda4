package main

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func newKill() *cobra.Command {
	var target supervisor.Target
	var selection *admission.Filter
	cmd := &cobra.Command{
		Use:        "kill {RUN | --label KEY=VALUE | --host HOST | --all}",
		SuggestFor: []string{"stop", "cancel", "terminate"},
		Short:      "End a run for good, and return when its last process is gone",
		Long: `End a run and its descendants. Nothing more is admitted, their processes get
SIGTERM and after the run's grace SIGKILL, and kill returns when all are gone.
It fails if any is left, or if the kill could not be recorded. On a shared store
it waits for each host, and fails unless all confirm.`,
		Example: `  deadbolt kill nightly
  deadbolt kill --label team=search
  deadbolt kill --all --now`,
		Args: func(cmd *cobra.Command, args []string) error {
			if !target.All {
				return runOrSelection(cmd, args)
			} else if namesRun(cmd, args) || selectsRuns(cmd) {
				return usagef("--all kills every run, so it goes with no run or selection")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if target.ID = cmd.Flag("agent").Value.String(); len(args) > 0 {
				target.IDOrName = args[0]
			}
			target.Host, target.Labels = selection.Host, selection.Labels
			return kill(cmd, target)
		},
	}
	addAgentFlag(cmd)
	selection = addSelectFlags(cmd)
	cmd.Flags().BoolVar(&target.All, "all", false, "kill every live run of the store")
	addStopFlags(cmd, &target)
	return cmd
}

func newHalt() *cobra.Command {
	target := supervisor.Target{Halt: true}
	cmd := &cobra.Command{
		Use:     "halt",
		Short:   "Kill every run, and refuse new ones until rearmed",
		Example: `  deadbolt halt --reason "spending too fast"`,
		RunE:    func(cmd *cobra.Command, _ []string) error { return kill(cmd, target) },
	}
	cmd.Flags().StringVar(&target.HaltReason, "reason", "", "`text` to show to whoever is refused")
	addStopFlags(cmd, &target)
	return cmd
}

func addStopFlags(cmd *cobra.Command, target *supervisor.Target) {
	cmd.Flags().BoolVar(&target.Now, "now", false, "skip SIGTERM and the grace")
	cmd.Flags().Var((*durationValue)(&target.Wait), "wait", "how long to wait for other hosts (default: the grace and 3s)")
	cmd.Flags().BoolVar(&target.Forget, "forget", false, "give up on hosts that do not answer, so that later kills do not wait for them")
}

func kill(cmd *cobra.Command, target supervisor.Target) error {
	go supervisor.SuspendSafely() // the signals need not wait for it
	stop, err := supervisor.Kill(cmd.Context(), admission.Paths{}, target)
	if stop.Killed != nil {
		what := "killed " + cmp.Or(stop.ID, "selection")
		if target.Halt {
			what = "halted"
		} else if target.All {
			what = "killed all"
		}
		fmt.Fprintf(cmd.OutOrStdout(), "deadbolt %s revoked=%d swarm=%d\n", what, len(stop.Killed.IDs), stop.Killed.Swarm)
	}
	if err == nil && !target.Halt && !stop.Changed() {
		why := "no such run is live"
		if stop.ID != "" {
			why = "run " + stop.ID + " had already ended"
		}
		fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt: nothing changed:", why)
	}
	if err != nil { // said now, as its code has to be the first line
		err = exitError{status: explain(cmd.ErrOrStderr(), cmd, failure{noteStoreError(cmd, "operation", withNameHint(cmd, err))})}
	}
	if stop.Shared || len(stop.Silent) > 0 {
		printHosts(cmd.ErrOrStderr(), stop)
	} else {
		printStops(cmd.ErrOrStderr(), stop.Trees...)
	}
	if stop.Killed != nil {
		for _, row := range stop.Killed.Unreadable {
			fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt:", admission.Printable(row))
		}
	}
	for _, report := range stop.Trees {
		report.Errors = nil // the failure above, or a later attempt, has dealt with those
		printTroubles(cmd.ErrOrStderr(), report)
	}
	return err
}

// printHosts prints a line for each host, and under it the runs that need attention.
func printHosts(stderr io.Writer, stop outcome.Stop) {
	for _, host := range stop.Hosts() {
		line := fmt.Sprintf("host %s: %s, %s", admission.Printable(host.Name), host.State, digest.Count(host.Runs, "run", "runs"))
		if !host.StopsBy.IsZero() {
			line += "; it must have stopped itself by " + host.StopsBy.Add(time.Second).UTC().Format(time.RFC3339)
		}
		fmt.Fprintln(stderr, "deadbolt:", line)
		for _, report := range stop.Trees {
			if report.Host == host.Name && !report.Proved {
				fmt.Fprintln(stderr, "deadbolt:  ", report.Summary())
			}
		}
		for _, run := range stop.Silent {
			if run.Host == host.Name {
				fmt.Fprintf(stderr, "deadbolt:   run %s: no answer\n", run.ID)
			}
		}
	}
}

func newRearm() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rearm",
		Short:   "Allow new runs after a halt",
		Example: "  deadbolt rearm",
	}
	return withGate(cmd, func(gate *admission.Gate, _ []string) error {
		err := gate.Operator().Rearm(cmd.Context())
		return confirm(cmd, err, "deadbolt rearmed")
	})
}
