package layout

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

const (
	// pageWidth stands for a screen where output is not a terminal.
	pageWidth = 120
	// fewestSteps is the room that steps get on a screen that the rest would fill.
	fewestSteps = 8
)

// Story prints s. Unless all is set, it folds the steps to fit a screen.
func Story(w io.Writer, s *digest.Story, all bool) error {
	width, height := screenSize()
	if all {
		width = unlimited
	} else if height == unlimited {
		width, height = pageWidth, pageHeight
	}
	out := bufio.NewWriterSize(w, 64<<10)
	printStory(out, s, width, height-1) // the prompt takes a line
	return out.Flush()
}

// printStory prints every step in full if the width is unlimited.
func printStory(out io.Writer, s *digest.Story, width, height int) {
	steps := newStepTable(s, width)
	head, foot := storyHead(s, steps.labels, width), storyFoot(s, width == unlimited)
	for _, line := range head {
		fmt.Fprintln(out, line)
		height -= linesOf(line, width)
	}
	for _, line := range foot {
		height -= linesOf(line, width)
	}
	if len(s.Steps) > 0 {
		fmt.Fprintln(out)
	}
	if width == unlimited {
		steps.printAll(out, s.Steps)
	} else {
		const frame = 3 // two blank lines, and the hint
		lines := s.Fold(max(fewestSteps, height-frame), stepHeight)
		steps.print(out, lines)
		if len(s.Steps) > 0 && (s.Recorded || len(lines) < len(s.Steps)) {
			foot = append(foot, "--all shows every step in full.")
		}
	}
	if len(foot) > 0 {
		fmt.Fprintf(out, "\n%s\n", strings.Join(foot, "\n"))
	}
}

func storyHead(s *digest.Story, labels map[string]string, width int) []string {
	run := s.Run
	name := run.ID
	if run.Name != "" {
		name = run.Name + " (" + run.ID + ")"
	}
	lines := []string{name + " " + s.Ending + "."}
	if run.Report != nil && run.Report.Proved {
		lines[0] += " No process is left."
	}
	for _, f := range s.Attention {
		if f.Kind == digest.Changed {
			lines = append(lines, "WARNING: "+f.Text)
		}
	}
	const labelWidth = 10
	row := func(label, text string) {
		if text != "" {
			lines = append(lines, ellipsis(fmt.Sprintf("%-*s%s", labelWidth, label, text), width))
		}
	}
	row("Ran", storyTimes(run))
	for i, line := range wrapWords(s.Limits(), width-labelWidth, 3) {
		row(map[int]string{0: "Limits"}[i], line)
	}
	row("Used", storyUse(s))
	if s.Bill.Metered {
		for _, line := range Bill(s.Bill) {
			row("", line)
		}
	}
	room := width - labelWidth
	row("Changed", listMentions(s.Changed, room))
	row("Read", listMentions(s.Read, room))
	row("Hosts", listMentions(s.Hosts, room))
	if len(s.DeniedHosts) > 0 {
		row(map[int]string{0: "Hosts"}[len(s.Hosts)], "denied: "+listMentions(s.DeniedHosts, room-len("denied: ")))
	}
	row("Programs", listMentions(s.Programs, room))
	return append(lines, storyFindings(s, labels, width)...)
}

func storyTimes(run digest.Run) string {
	if run.CreatedAt.IsZero() {
		return ""
	}
	const day, clock = "Mon 2 Jan ", "15:04"
	began, ended := run.CreatedAt.Local(), run.EndedAt.Local()
	when := "from " + began.Format(day+clock) + " to " + ended.Format(day+clock)
	switch {
	case ended.IsZero():
		when = "since " + began.Format(day+clock)
	case began.Truncate(time.Minute).Equal(ended.Truncate(time.Minute)):
		when = "at " + began.Format(day+clock)
	case began.Format(time.DateOnly) == ended.Format(time.DateOnly):
		when = "from " + began.Format(day+clock) + " to " + ended.Format(clock)
	}
	text := seconds(run.Seconds) + ", " + when
	if run.Host != "" {
		text += ", on " + admission.Printable(run.Host)
	}
	if run.Report != nil && run.Report.Restarts > 0 {
		text += ", with " + digest.Count(run.Report.Restarts, "restart", "restarts")
	}
	return text
}

func storyUse(s *digest.Story) string {
	text := digest.Count(int(s.Calls), "call", "calls")
	if s.Failed > 0 {
		text += fmt.Sprintf(" (%d failed)", s.Failed)
	}
	if s.Denied > 0 {
		text += fmt.Sprintf(", %d denied", s.Denied)
	}
	if len(s.Nested) > 0 {
		text += ", " + digest.Count(len(s.Nested), "nested run", "nested runs")
	}
	if s.Spend > 0 || s.Bill.Metered {
		text += "; $" + s.Spend.String()
	}
	if !s.Bill.Metered {
		text += "; models " + notMetered
	}
	return text
}

// storyFindings returns what needs attention, less what the headline and the steps say.
func storyFindings(s *digest.Story, labels map[string]string, width int) (lines []string) {
	const most = 4
	for _, f := range s.Attention {
		switch {
		case f.Kind == digest.Blocked, f.Kind == digest.Stopped && f.Run == s.Run.ID, f.Kind == digest.Changed, f.Run == s.Run.ID && f.Text == s.Ending:
		case f.Run == s.Run.ID || f.Run == "":
			lines = append(lines, "* "+f.Text)
		default:
			lines = append(lines, "* "+labels[f.Run]+": "+f.Text)
		}
	}
	if len(lines) > most && width != unlimited {
		lines = append(lines[:most-1], fmt.Sprintf("and %d more; --all shows them", len(lines)-most+1))
	}
	if lines == nil {
		return nil
	}
	return append([]string{"", "NEEDS ATTENTION"}, lines...)
}

// storyFoot says what the steps cannot show, and how to get it.
func storyFoot(s *digest.Story, all bool) (lines []string) {
	if s.Run.Report != nil {
		lines = s.Run.Report.Advice()
	}
	if s.Unlisted > 0 {
		lines = append(lines, fmt.Sprintf("%d more denials were only counted, as a run keeps its first %d.",
			s.Unlisted, admission.MaxStoredDenials))
	}
	if s.Unlisted > 0 && all {
		lines = append(lines, tabulate(denialRows(s.Denials, nil))...)
	}
	switch {
	case s.Pruned:
		return append(lines, "Its records have been pruned.")
	case len(s.Steps) == 0:
		lines = append(lines, "No call reached the gate.")
	}
	seesStarts := func(p digest.RunPolicy) bool { return p.Policy.CommandCheck == policy.CheckKernel }
	if !s.Recorded {
		lines = append(lines, "To see each call's command, file and outcome, start a run with --record.")
	} else if len(s.Programs) == 0 && !slices.ContainsFunc(s.Policies, seesStarts) {
		lines = append(lines, "To see the programs that it starts too, add --command-check kernel (on Linux).")
	}
	return lines
}

// listMentions names as many as fit into width, and counts the rest.
func listMentions(mentions []digest.Mention, width int) string {
	return listWithin(len(mentions), width, func(i int) string {
		name := shortenPath(admission.Printable(mentions[i].Name), max(width/2, 20))
		if mentions[i].Count > 1 {
			return fmt.Sprintf("%s ×%d", name, mentions[i].Count)
		}
		return name
	})
}

// listWithin joins at least one of n items, and as many more as fit into width.
func listWithin(n, width int, item func(int) string) string {
	var list strings.Builder
	for i := range n {
		next, rest := item(i), ""
		if i+1 < n {
			rest = fmt.Sprintf(" and %d more", n-i-1)
		}
		if i > 0 && list.Len()+len(", ")+len(next)+len(rest) > width {
			return fmt.Sprintf("%s and %d more", list.String(), n-i)
		}
		if i > 0 {
			list.WriteString(", ")
		}
		list.WriteString(next)
	}
	return list.String()
}

// shortenPath keeps the end of a path or a host, which says the most.
func shortenPath(path string, width int) string {
	if clip(path, width) == path {
		return path
	}
	return "…" + strings.ToValidUTF8(path[max(0, len(path)-width+1):], "")
}

// wrapWords fills lines of that width. The last of at most so many takes all that is left.
func wrapWords(words []string, width, most int) (lines []string) {
	for _, word := range words {
		last := len(lines) - 1
		if last < 0 || len(lines) < most && len(lines[last])+1+len(word) > width {
			lines = append(lines, word)
		} else {
			lines[last] += " " + word
		}
	}
	return lines
}

func seconds(s float64) string { return span(time.Duration(math.Round(s)) * time.Second) }

func labelOf(labels map[string]string, id string) string { return cmp.Or(labels[id], id) }
