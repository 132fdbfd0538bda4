package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/layout"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

func newShow() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show RUN",
		Short: "Tell what one run did, on one screen",
		Long: `Say how a run ended, what its limits were and what it spent. Then list its calls,
denials and approvals in order, with those of its nested runs. A run that was
started with --record also has each call's command or file, and its outcome.`,
		Example: "  deadbolt show nightly\n  deadbolt show nightly --all | less",
	}
	all := cmd.Flags().BoolP("all", "a", false, "show every step, with its arguments and error")
	cmd.Flags().Bool("json", false, "print all of it as JSON")
	return withRun(cmd, func(gate *admission.Gate, id string) error {
		story, err := digest.Tell(cmd.Context(), gate, id)
		return show(cmd, story, err, func(w io.Writer, s *digest.Story) error { return layout.Story(w, s, *all) })
	})
}
