package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/layout"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

func newPS() *cobra.Command {
	var all, asJSON, watch bool
	cmd := &cobra.Command{
		Use:        "ps [RUN]",
		SuggestFor: []string{"list", "ls", "top"},
		Short:      "List live runs with their processes, time left, calls and spend",
		Long: `List the live runs, or one run and its descendants, with their process trees.
A run is "lost" if both its deadbolt processes died; 'deadbolt kill' clears it.`,
		Example: "  deadbolt ps\n  deadbolt ps --watch\n  deadbolt ps --all --json",
		Args:    mayNameRun,
	}
	filter := addSelectFlags(cmd)
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list ended runs too")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep the list on screen and up to date, until q or Ctrl-C")
	cmd.MarkFlagsMutuallyExclusive("json", "watch")
	return withRun(cmd, func(gate *admission.Gate, id string) error {
		filter.Under, filter.Live = id, !all && id == ""
		list := func() ([]control.Status, error) { return control.List(cmd.Context(), gate, *filter) }
		if watch {
			return layout.WatchRuns(cmd.OutOrStdout(), list)
		}
		// Some runs may be known although the list is not whole.
		runs, err := list()
		for _, run := range runs {
			if run.Unreadable != "" {
				fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt:", run.Unreadable)
			}
		}
		switch {
		case err != nil && len(runs) == 0:
			return err
		case asJSON:
			return cmp.Or(sayJSON(cmd, runs), err)
		}
		return cmp.Or(layout.Runs(cmd.OutOrStdout(), runs), err)
	})
}
