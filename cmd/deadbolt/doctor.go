package main

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

type diagnosis struct {
	Version string `json:"version"`
	control.Diagnosis
}

func newDoctor() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say which containment this host gives and why, and check the store",
		Long: `Say which containment this host gives and why, and check the store. It makes no
store, and fails if a run could not be started.`,
		Example: "  deadbolt doctor",
		RunE: func(cmd *cobra.Command, _ []string) error {
			supervisor.SuspendSafely()
			d := diagnosis{buildVersion(), control.Diagnose(cmd.Context())}
			err := show(cmd, d, nil, printDiagnosis)
			if err == nil && !d.OK() {
				return exitError{status: exitFailure}
			}
			return err
		},
	}
	cmd.Flags().Bool("json", false, "print JSON")
	return cmd
}

func printDiagnosis(w io.Writer, d diagnosis) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "version\t%s, %s/%s\n", d.Version, runtime.GOOS, runtime.GOARCH)
	switch {
	case d.Proves:
		fmt.Fprintf(out, "containment\t%s: no process can leave a run, and each stop is proved\n", d.Containment)
	case d.Containment != "":
		fmt.Fprintf(out, "containment\t%s: a process that daemonizes can escape, so no stop is proved; use Linux for that\n", d.Containment)
	default:
		fmt.Fprintln(out, "containment\tnone: no run can start here")
	}
	for _, c := range procgroup.Containments() {
		if why, ok := d.Unavailable[c]; ok {
			fmt.Fprintf(out, "  %s\tnot available: %s\n", c, admission.Printable(why))
		} else {
			fmt.Fprintf(out, "  %s\tavailable\n", c)
		}
	}
	if d.CannotConfine == "" {
		fmt.Fprintf(out, "--confine\tavailable: Landlock ABI %d, and seccomp\n", d.Landlock)
	} else {
		fmt.Fprintf(out, "--confine\tnot available: %s\n", admission.Printable(d.CannotConfine))
	}
	fmt.Fprintf(out, "runtime folder\t%s\n", findingText(d.Runtime))
	fmt.Fprintf(out, "store\t%s\n", findingText(d.Store))
	if d.InsideRun != "" {
		fmt.Fprintf(out, "inside run\t%s\n", d.InsideRun)
	}
	return out.Flush()
}

func findingText(f control.Finding) string {
	text := cmp.Or(f.State, "ok")
	if f.Problem != "" {
		text = "UNUSABLE: " + f.Problem
	}
	if f.Path != "" {
		text = f.Path + ": " + text
	}
	return admission.Printable(text)
}
