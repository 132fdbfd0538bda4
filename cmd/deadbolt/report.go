package main

import (
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/layout"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

func newReport() *cobra.Command {
	since := durationValue(24 * time.Hour)
	cmd := &cobra.Command{
		Use:   "report [RUN]",
		Short: "Sum up recent runs on one screen, with what needs attention first",
		Long: `Say why each run ended, how long it ran, what it used and spent, what was denied
most and why, what waits for approval, what had to be stopped, and which calls
were in flight. Given a run, report on it and its descendants, however old.`,
		Example: "  deadbolt report --since 12h\n  deadbolt report nightly --json",
		Args:    mayNameRun,
	}
	filter := addSelectFlags(cmd)
	cmd.Flags().Var(&since, "since", "cover the runs that were live within this long")
	all := cmd.Flags().BoolP("all", "a", false, "leave nothing out to fit a screen")
	cmd.Flags().Bool("json", false, "print all of it as JSON")
	markdown := cmd.Flags().Bool("markdown", false, "print Markdown, for the summary of a CI job")
	cmd.MarkFlagsMutuallyExclusive("json", "markdown")
	return withRun(cmd, func(gate *admission.Gate, id string) error {
		filter.Under = id
		if id == "" || cmd.Flags().Changed("since") {
			filter.Since = time.Now().Add(-time.Duration(since))
		}
		d, err := digest.Make(cmd.Context(), gate, *filter)
		text := layout.Report
		if *markdown {
			text = layout.Markdown
		}
		return show(cmd, d, err, func(w io.Writer, d *digest.Digest) error { return text(w, d, *all) })
	})
}
