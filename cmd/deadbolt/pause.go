package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

func init() {
	register(groupRun, newPause, newResume)
	register(groupGate, newClip)
}

func newPause() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pause {RUN | --label KEY=VALUE | --host HOST}",
		Short: "Freeze a run's processes and deny its calls",
		Long: `Deny the calls of a run and its descendants, and return once none of their
processes on this host runs. Other hosts follow by themselves, and are named as
not confirmed. The lease is kept, and the deadline and kill still work.`,
		Example: "  deadbolt pause nightly\n  deadbolt pause --label team=search",
	}
	withRuns(cmd, openGate, func(gate *admission.Gate, id string) (string, error) {
		return "paused " + id, gate.Pause(cmd.Context(), id)
	})
	direct := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, enclosure, _ := locate() // direct reports a failure
		if !mustDelegate(enclosure) || selectsRuns(cmd) {
			return direct(cmd, args)
		}
		id, err := enclosure.Pause(cmd.Context(), append(args, cmd.Flag("agent").Value.String())[0])
		if err != nil {
			return err
		}
		if enclosure.Shared {
			fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt: other hosts: not confirmed; any processes of the run there follow when they hear of it")
		}
		return say(cmd, "deadbolt paused %s", id)
	}
	return cmd
}

func newResume() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "resume {RUN | --label KEY=VALUE | --host HOST}",
		Short:   "Thaw a paused run, and give back its clipped tools",
		Example: "  deadbolt resume nightly\n  deadbolt resume nightly --approve deploy",
	}
	approve := cmd.Flags().String("approve", "", "also approve one call of this `tool`")
	withRuns(cmd, openGate, func(gate *admission.Gate, id string) (string, error) {
		approves := cmd.Flag("approve").Changed
		if approves && !admission.ValidToken(*approve) { // have it refused before anything is resumed
			return "", gate.Approve(cmd.Context(), id, *approve)
		}
		if err := gate.Resume(cmd.Context(), id); err != nil || !approves {
			return "resumed " + id, err
		}
		return "resumed " + id + " approve " + *approve, gate.Approve(cmd.Context(), id, *approve)
	})
	return cmd
}

// withRuns makes cmd apply change to one run or to a selection. Every run is
// changed before any is waited for, and one failure does not spare the rest.
func withRuns(cmd *cobra.Command, open func(*cobra.Command) (*admission.Gate, error), change func(*admission.Gate, string) (said string, err error)) {
	addAgentFlag(cmd)
	selection := addSelectFlags(cmd)
	cmd.Args = runOrSelection
	cmd.RunE = withGate(open, func(gate *admission.Gate, args []string) error {
		ids, err := selectedRuns(cmd, gate, args, *selection)
		if err != nil {
			return err
		}
		changed := map[string]string{}
		for _, id := range ids {
			if said, changeErr := change(gate, id); changeErr == nil {
				changed[id] = said
			} else if !selectsRuns(cmd) || !errors.Is(changeErr, admission.ErrKilled) { // it ended since it was selected
				err = cmp.Or(err, changeErr)
			}
		}
		for _, id := range ids {
			if said, ok := changed[id]; ok {
				err = cmp.Or(err, settle(cmd, gate, id, said))
			}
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
	cmd.RunE = withGate(openGate, func(gate *admission.Gate, args []string) error {
		tool := args[0]
		id, err := findRunForTool(cmd, gate, args[1:], tool)
		if err == nil {
			err = gate.Clip(cmd.Context(), id, tool)
		}
		if err != nil {
			return err
		}
		return settle(cmd, gate, id, "clipped "+id+" "+tool)
	})
	addAgentFlag(cmd)
	return cmd
}

// settle prints that a change is made, once the run's processes have followed it.
func settle(cmd *cobra.Command, gate *admission.Gate, id, change string) error {
	stopped, err := control.Settle(cmd.Context(), gate, id)
	printStops(cmd.ErrOrStderr(), stopped)
	if err != nil {
		return err
	}
	elsewhere, err := control.Unsettled(cmd.Context(), gate, id)
	if err != nil {
		return err
	}
	for _, line := range elsewhere {
		fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt:", line)
	}
	return say(cmd, "deadbolt %s", change)
}
