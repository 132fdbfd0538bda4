package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

func newPause() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pause {RUN | --label KEY=VALUE | --host HOST}",
		Short: "Freeze a run's processes and deny its calls",
		Long: `Deny the calls of a run and its descendants, and return once none of their
processes on this host runs. Other hosts follow by themselves, and are named as
not confirmed. The lease is kept, and the deadline and kill still work.`,
		Example: "  deadbolt pause nightly\n  deadbolt pause --label team=search",
	}
	withRuns(cmd, func(gate *admission.Gate) (control.Change, string) { return gate.Pause, "paused %s" })
	direct := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, parent, _ := control.FindStore(cmd.Context()) // direct reports a failure
		if !parent.Delegates() || selectsRuns(cmd) {
			return direct(cmd, args)
		}
		id, err := parent.Pause(cmd.Context(), append(args, cmd.Flag("agent").Value.String())[0])
		if err != nil {
			return err
		}
		if parent.Shared {
			fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt: other hosts: not confirmed; any processes of the run there follow when they hear of it")
		}
		return say(cmd, "deadbolt paused %s", id)
	}
	return cmd
}

func newResume() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume {RUN | --label KEY=VALUE | --host HOST}",
		Short: "Thaw a paused run, and give back its clipped tools",
		Long: `Thaw a paused run, and give back its clipped tools. Standard error names those,
and says if nothing changed or if a cap or an ancestor still denies its calls.`,
		Example: "  deadbolt resume nightly --keep-clips\n  deadbolt resume nightly --approve deploy",
	}
	approve := cmd.Flags().String("approve", "", "also approve one call of this `tool`")
	keepClips := cmd.Flags().Bool("keep-clips", false, "lift only the pause")
	return withRuns(cmd, func(gate *admission.Gate) (control.Change, string) {
		resume := func(ctx context.Context, id string) error {
			lifted, err := gate.Operator().Resume(ctx, id, *keepClips)
			surprising := !lifted.Pause && *approve == "" || len(lifted.Clips)+len(lifted.Kept) > 0 || lifted.Still != ""
			if err == nil && surprising {
				fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt:", digest.Resumed(runName(ctx, gate, id), lifted))
			}
			return err
		}
		if !cmd.Flag("approve").Changed {
			return resume, "resumed %s"
		}
		return func(ctx context.Context, id string) error {
			if policy.ValidTool(*approve) { // otherwise Approve refuses it, and nothing is resumed
				if err := resume(ctx, id); err != nil {
					return err
				}
			}
			return gate.Operator().Approve(ctx, id, *approve)
		}, "resumed %s approve " + *approve
	})
}

// withRuns makes cmd apply a change to one run or to a selection. In the line that
// comes with the change, the first %s stands for the run.
func withRuns(cmd *cobra.Command, choose func(*admission.Gate) (change control.Change, line string)) *cobra.Command {
	addAgentFlag(cmd)
	selection := addSelectFlags(cmd)
	cmd.Args = runOrSelection
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		change, line := choose(gate)
		if !selectsRuns(cmd) {
			id, err := runArg(cmd, gate, args)
			if err != nil {
				return err
			}
			return printApplied(cmd, control.Apply(cmd.Context(), gate, id, change), line)
		}
		all, err := control.ApplyAll(cmd.Context(), gate, *selection, change)
		for _, applied := range all {
			err = cmp.Or(err, printApplied(cmd, applied, line))
		}
		return err
	})
}

func newClip() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clip TOOL RUN",
		Short: "Withdraw one tool from a run until it is resumed",
		Long: `Withdraw a tool, or a pattern of tools, from a run and its descendants. A run
that was launched as that tool, with run --tool, is stopped.`,
		Example: "  deadbolt clip shell nightly",
		Args:    needsRun(1),
	}
	addAgentFlag(cmd)
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		tool := args[0]
		id, err := findRunForTool(cmd, gate, args[1:], tool)
		if err != nil {
			return err
		}
		clip := func(ctx context.Context, id string) error { return gate.Clip(ctx, id, tool) }
		return printApplied(cmd, control.Apply(cmd.Context(), gate, id, clip), "clipped %s "+tool)
	})
}

func printApplied(cmd *cobra.Command, applied control.Applied, line string) error {
	printStops(cmd.ErrOrStderr(), applied.Stopped...)
	if applied.Err != nil {
		return applied.Err
	}
	for _, host := range applied.Elsewhere {
		fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt:", host)
	}
	return say(cmd, "deadbolt %s", strings.Replace(line, "%s", applied.ID, 1))
}
