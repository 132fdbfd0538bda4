package main

import (
	"bufio"
	"cmp"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func newEvents() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "events [RUN]",
		Short:   "Show records, for people",
		Long:    "Show the records of a run and its descendants, or of the whole store, oldest first.",
		Example: "  deadbolt events worker\n  deadbolt events --last 20 --follow",
		Args:    mayNameRun,
	}
	filter := admission.EventFilter{Children: true}
	cmd.Flags().BoolVarP(&filter.Follow, "follow", "f", false, "go on showing new records until interrupted")
	last := cmd.Flags().Uint32P("last", "n", 0, "start with only this `number` of the newest records")
	asJSON := cmd.Flags().Bool("json", false, "print each record as a line of JSON")
	return withRun(cmd, func(gate *admission.Gate, id string) error {
		filter.Run, filter.Last = id, int(*last)
		out := bufio.NewWriter(cmd.OutOrStdout())
		if !filter.Follow {
			cmd.SetOut(out)
		}
		err := gate.Events(cmd.Context(), filter, func(record admission.Record) error {
			if *asJSON {
				return sayJSON(cmd, record)
			}
			return say(cmd, "%v", record)
		})
		return cmp.Or(err, out.Flush())
	})
}
