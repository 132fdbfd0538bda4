package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

func init() { register(groupRun, newPS) }

func newPS() *cobra.Command {
	var all, asJSON, watch bool
	var selection *admission.Filter
	cmd := &cobra.Command{
		Use:        "ps [RUN]",
		SuggestFor: []string{"list", "ls", "top"},
		Short:      "List live runs with their processes, time left, calls and spend",
		Long: `List the live runs, or one run and its descendants, with their process trees.
A run is "lost" if both its deadbolt processes died; 'deadbolt kill' clears it.`,
		Example: "  deadbolt ps\n  deadbolt ps --watch\n  deadbolt ps --all --json",
		Args:    mayNameRun,
		RunE: func(cmd *cobra.Command, args []string) error {
			gate, err := openGate(cmd)
			if err != nil {
				return err
			}
			defer gate.Close()
			filter := *selection
			filter.Live = !all
			if namesRun(cmd, args) {
				filter.Live = false
				if filter.Under, err = runArg(cmd, gate, args); err != nil {
					return err
				}
			}
			list := func() ([]control.Status, error) { return control.List(cmd.Context(), gate, filter) }
			if watch {
				return watchRuns(cmd, list)
			}
			runs, err := list()
			if err != nil {
				return err
			}
			if asJSON {
				return sayJSON(cmd, runs)
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			width, _ := screenSize()
			for _, line := range renderRuns(runs, unlimited) {
				fmt.Fprintln(out, clip(line, width))
			}
			return out.Flush()
		},
	}
	addAgentFlag(cmd)
	selection = addSelectFlags(cmd)
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list ended runs too")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep the list on screen and up to date, until q or Ctrl-C")
	cmd.MarkFlagsMutuallyExclusive("json", "watch")
	return cmd
}

// renderRuns returns a table of runs, with up to perRun lines of processes under each.
func renderRuns(runs []control.Status, perRun int) []string {
	var table strings.Builder
	out := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	// The last two columns appear only when they say something.
	header := "RUN\tNAME\tSTATE\tAGE\tLEFT\tCALLS\tSPEND\tPROCS\tCPU\tMEM"
	hosts := slices.ContainsFunc(runs, func(run control.Status) bool { return run.Host != "" && run.Host != control.HostName() })
	labels := slices.ContainsFunc(runs, func(run control.Status) bool { return len(run.Labels) > 0 })
	if hosts {
		header += "\tHOST"
	}
	if labels {
		header += "\tLABELS"
	}
	fmt.Fprintln(out, header)
	for _, run := range runs {
		renderRun(out, run)
		if hosts {
			fmt.Fprint(out, "\t", admission.Printable(cmp.Or(run.Host, "-")))
		}
		if labels {
			pairs := slices.Sorted(slices.Values(labelsValue{&run.Labels}.GetSlice()))
			fmt.Fprint(out, "\t", admission.Printable(cmp.Or(strings.Join(pairs, ","), "-")))
		}
		fmt.Fprintln(out)
	}
	out.Flush()

	// Processes go between the rows afterwards, so that they widen no column.
	rows := strings.Split(table.String(), "\n")
	lines := []string{rows[0]}
	for i, run := range runs {
		lines = append(lines, rows[i+1])
		for shown, p := range run.Processes[:min(perRun, len(run.Processes))] {
			if more := len(run.Processes) - shown; shown == perRun-1 && more > 1 {
				lines = append(lines, fmt.Sprintf("%9s and %d more", "", more))
				break
			}
			const deepest = 20
			lines = append(lines, fmt.Sprintf("%9d %7s %6s  %s%s", p.PID, cpuTime(p.CPU), size(p.Memory), strings.Repeat("  ", min(p.Depth, deepest)), p.Name))
		}
	}
	return lines
}

func renderRun(out io.Writer, run control.Status) {
	state, left := string(run.State), "-"
	if run.State == admission.StateKilled {
		state = run.Reason
	}
	if run.Report != nil {
		state += fmt.Sprintf(" (%d)", run.Report.ExitCode)
	}
	until := run.EndedAt
	if until.IsZero() {
		if until = time.Now(); !run.Deadline.IsZero() {
			left = span(time.Until(run.Deadline))
		}
	}
	calls, spend := fmt.Sprint(run.Calls), "$"+run.Spend.String()
	if run.MaxCalls != nil {
		calls += fmt.Sprint("/", *run.MaxCalls)
	}
	if run.SpendCap != nil {
		spend += "/" + run.SpendCap.String()
	}
	usage := "-\t-\t-"
	if len(run.Processes) > 0 {
		usage = fmt.Sprintf("%d\t%s\t%s", len(run.Processes), cpuTime(run.CPU), size(run.Memory))
	}
	fmt.Fprintf(out, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s",
		run.ID, cmp.Or(run.Name, "-"), admission.Printable(state), span(until.Sub(run.CreatedAt)), left, calls, spend, usage)
}

// span writes a duration in its two largest units.
func span(d time.Duration) string {
	switch s := int64(max(0, d) / time.Second); {
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return fmt.Sprintf("%dm%02ds", s/60, s%60)
	case s < 86400:
		return fmt.Sprintf("%dh%02dm", s/3600, s%3600/60)
	default:
		return fmt.Sprintf("%dd%02dh", s/86400, s%86400/3600)
	}
}

func cpuTime(seconds float64) string {
	if seconds < 60 {
		return fmt.Sprintf("%.1fs", seconds)
	}
	return span(time.Duration(seconds) * time.Second)
}

func size(bytes uint64) string {
	if bytes < 1<<30 {
		return fmt.Sprintf("%.0fM", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.1fG", float64(bytes)/(1<<30))
}
