package layout

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

// pageHeight stands for a screen where output is not a terminal.
const pageHeight = 40

// Report prints d. Unless all is set, it leaves out what would not fit on a screen.
func Report(w io.Writer, d *digest.Digest, all bool) error {
	width, height := screenSize()
	if all {
		width, height = unlimited, unlimited
	} else if height == unlimited {
		height = pageHeight
	}
	out := bufio.NewWriter(w)
	printDigest(out, d, width, height-1) // the prompt takes a line
	return out.Flush()
}

// printDigest fits d into a screen. Findings wrap, and are never cut short.
func printDigest(out io.Writer, d *digest.Digest, width, height int) {
	labels, headline := d.Labels(), digestHeadline(d)
	fmt.Fprintln(out, headline)
	if len(d.Runs) == 0 && len(d.Attention) == 0 {
		return
	}

	// A section needs a blank line, a heading, and a line for what is left out.
	const frame, fewestRuns, fewestDenials = 3, 3, 3
	room := height - linesOf(headline, width) - 3*frame
	denials := min(len(d.Denials), max(fewestDenials, room/6))
	models := min(len(d.Models), max(fewestDenials, room/6))
	if models > 0 {
		room -= frame
	}
	room -= denials + models
	room -= printFindings(out, d.Attention, labels, width, room-min(len(d.Runs), max(fewestRuns, room/3)))
	if len(d.Runs) > 0 {
		printSection(out, runRows(d.Runs[:min(len(d.Runs), max(1, room))]), len(d.Runs), width)
	}
	if models > 0 {
		printSection(out, modelRows(d.Models[:models]), len(d.Models), width)
	}
	if denials > 0 {
		printSection(out, denialRows(d.Denials[:denials], labels), len(d.Denials), width)
	}
}

func runRows(runs []digest.Run) []string {
	rows := []string{"RUN\tNAME\tSTATE\tRAN\tSPEND\tDENIED\tCALLS"}
	for _, run := range runs {
		rows = append(rows, digestRow(run))
	}
	return rows
}

func denialRows(denials []digest.Denial, labels map[string]string) []string {
	rows := []string{"DENIED\tRUN\tTOOL\tWHY"}
	for _, d := range denials {
		rows = append(rows, fmt.Sprintf("%d\t%s\t%s\t%s", d.Count, labelOf(labels, d.Run), admission.Printable(d.Tool), denialCause(d)))
	}
	return rows
}

func digestHeadline(d *digest.Digest) string {
	window := ""
	if !d.Since.IsZero() {
		window = " since " + d.Since.Local().Format("Mon 2 Jan 15:04")
	}
	if len(d.Runs) == 0 {
		return "No runs" + window + "."
	}
	spend := fmt.Sprintf("$%v spent", d.Spend)
	switch {
	case d.Unmetered == len(d.Runs) && d.Spend == 0:
		spend = "spend " + notMetered
	case d.Unmetered > 0:
		spend += ", with " + digest.Count(d.Unmetered, "run's", "runs'") + " models " + notMetered
	}
	return fmt.Sprintf("%s%s: %s allowed, %d denied, %s.",
		digest.Count(len(d.Runs), "run", "runs"), window, digest.Count(int(d.Calls), "call", "calls"), d.Denied, spend)
}

// printFindings prints as many as fit into room lines, but at least one, and
// returns how many lines they took.
func printFindings(out io.Writer, findings []digest.Finding, labels map[string]string, width, room int) (lines int) {
	if len(findings) == 0 {
		fmt.Fprintln(out, "Nothing needs attention.")
		return 0
	}
	fmt.Fprintln(out, "\nNEEDS ATTENTION")
	for i, f := range findings {
		line := "* " + f.Text
		if f.Run != "" {
			line = "* " + labels[f.Run] + ": " + f.Text
		}
		if i > 0 && lines+linesOf(line, width) > room {
			printLeftOut(out, len(findings)-i)
			break
		}
		lines += linesOf(line, width)
		fmt.Fprintln(out, line)
	}
	return lines
}

func linesOf(line string, width int) int { return (len(line)-1)/width + 1 }

// printSection prints a heading and some of total rows, as a table.
func printSection(out io.Writer, rows []string, total, width int) {
	fmt.Fprintln(out)
	for _, line := range tabulate(rows) {
		fmt.Fprintln(out, ellipsis(line, width))
	}
	printLeftOut(out, total-len(rows[1:]))
}

func printLeftOut(out io.Writer, n int) {
	if n > 0 {
		fmt.Fprintf(out, "and %d more; --all shows them\n", n)
	}
}

func digestRow(run digest.Run) string {
	const mostTools = 3
	var tools []string
	for i, use := range run.Tools {
		if i == mostTools {
			tools = append(tools, "…")
			break
		}
		tools = append(tools, fmt.Sprintf("%s %d", use.Tool, use.Count))
	}
	calls := fmt.Sprint(run.Calls)
	if len(tools) > 0 {
		calls += " (" + strings.Join(tools, ", ") + ")"
	}
	ran := span(time.Duration(run.Seconds * float64(time.Second)))
	if run.CreatedAt.IsZero() {
		ran = "unknown"
	}
	return fmt.Sprintf("%s\t%s\t%s\t%s\t%s\t%d\t%s",
		run.ID, cmp.Or(run.Name, "-"), run.Condition.Label, ran, spendCell(run.Spend, nil, run.Bill), run.Denied, calls)
}

func denialCause(denial digest.Denial) string {
	cause := admission.Printable(cmp.Or(denial.Why, string(denial.Code)))
	if denial.Dest != nil {
		cause += "; last to " + shortenPath(showDest(denial.Dest), 60)
	}
	return cause
}
