package layout

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

// Runs prints a table of runs, each with its processes.
func Runs(w io.Writer, runs []control.Status) error {
	out := bufio.NewWriter(w)
	width, _ := screenSize()
	for _, line := range renderRuns(runs, unlimited) {
		fmt.Fprintln(out, clip(line, width))
	}
	return out.Flush()
}

// renderRuns returns a table of runs, with up to perRun lines under each: its
// processes and, if there is room, its models.
func renderRuns(runs []control.Status, perRun int) []string {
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
	rows := []string{header}
	for _, run := range runs {
		row := renderRun(run)
		if hosts {
			row += "\t" + admission.Printable(cmp.Or(run.Host, "-"))
		}
		if labels {
			var pairs []string
			for key, value := range run.Labels {
				pairs = append(pairs, key+"="+value)
			}
			slices.Sort(pairs)
			row += "\t" + admission.Printable(cmp.Or(strings.Join(pairs, ","), "-"))
		}
		rows = append(rows, row)
	}

	// Processes go between the rows afterwards, so that they widen no column.
	rows = tabulate(rows)
	lines := []string{rows[0]}
	for i, run := range runs {
		lines = append(lines, rows[i+1])
		if perRun >= len(run.Models)+len(run.Processes) {
			for _, m := range run.Models {
				lines = append(lines, modelLine(m))
			}
		}
		for shown, p := range run.Processes[:min(perRun, len(run.Processes))] {
			if more := len(run.Processes) - shown; shown == perRun-1 && more > 1 {
				lines = append(lines, fmt.Sprintf("%9s and %d more", "", more))
				break
			}
			const deepest = 20
			indent := strings.Repeat("  ", min(p.Depth, deepest))
			cpu, memory := cpuTime(p.CPU), size(p.Memory)
			if p.Unmeasured {
				cpu, memory = "?", "?"
			}
			lines = append(lines, fmt.Sprintf("%9d %7s %6s  %s%s", p.PID, cpu, memory, indent, p.Name))
		}
	}
	return lines
}

func renderRun(run control.Status) string {
	left := "-"
	until := run.EndedAt
	if until.IsZero() {
		until = time.Now()
		if !run.Deadline.IsZero() {
			left = span(time.Until(run.Deadline))
		}
	}
	calls, spend := fmt.Sprint(run.Calls), spendCell(run.Spend, run.SpendCap, run.Bill)
	if run.MaxCalls != nil {
		calls += fmt.Sprint("/", *run.MaxCalls)
	}
	usage := "-\t-\t-"
	if len(run.Processes) > 0 {
		usage = fmt.Sprintf("%d\t%s\t%s", len(run.Processes), cpuTime(run.CPU), size(run.Memory))
	}
	return fmt.Sprintf("%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s",
		run.ID, cmp.Or(run.Name, "-"), digest.ConditionOf(run).Label, span(until.Sub(run.CreatedAt)), left, calls, spend, usage)
}
