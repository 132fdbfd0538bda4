package layout

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall/scan"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

// stepTable prints a story's steps in columns: time, status, tool and subject.
type stepTable struct {
	top       string
	labels    map[string]string
	clock     string
	width     int
	toolWidth int
}

const statusWidth = len("UNANSWERED")

func newStepTable(s *digest.Story, width int) *stepTable {
	all := digest.Digest{Runs: append([]digest.Run{s.Run}, s.Nested...)}
	t := &stepTable{top: s.Run.ID, labels: all.Labels(), clock: time.TimeOnly, width: width}
	if n := len(s.Steps); n > 0 && s.Steps[n-1].Time.Sub(s.Run.CreatedAt) >= 24*time.Hour {
		t.clock = "Jan _2 15:04"
	}
	return t
}

// stepHeight gives the cause of a denial a line of its own.
func stepHeight(l digest.Line) int {
	if !l.Gap && l.Last().Why != "" {
		return 2
	}
	return 1
}

func (t *stepTable) print(out io.Writer, lines []digest.Line) {
	for _, l := range lines {
		if !l.Gap {
			t.toolWidth = max(t.toolWidth, min(len([]rune(t.tool(l))), t.width/4))
		}
	}
	for _, l := range lines {
		if l.Gap {
			start := t.columns(l.Steps[0], "…", digest.Count(len(l.Steps), "more step", "more steps")+": ")
			fmt.Fprintln(out, ellipsis(start+listMentions(l.Tools(), t.width-len(start)), t.width))
			continue
		}
		start, notes := t.start(l), stepNotes(l)
		room := max(t.width-len([]rune(start+notes)), 12)
		fmt.Fprintln(out, ellipsis(stepLine(start, ellipsis(stepSubject(l, room), room), notes), t.width))
		if why := l.Last().Why; why != "" {
			t.printUnder(out, "", t.why(why))
		}
	}
}

func stepLine(start, subject, notes string) string {
	return strings.TrimRight(start+strings.TrimLeft(subject+notes, " "), " ")
}

// printAll prints each step with all that is kept of it.
func (t *stepTable) printAll(out io.Writer, steps []*digest.Step) {
	for i, step := range steps {
		l := digest.Line{Steps: steps[i : i+1]}
		subject, rest, more := strings.Cut(step.Subject, "\n")
		if step.Policy != nil || !more {
			subject = stepSubject(l, unlimited)
		}
		fmt.Fprintln(out, stepLine(t.start(l), admission.Printable(subject), stepNotes(l)))
		t.printUnder(out, "", t.why(step.Why))
		var c scan.Cursor
		c.Reset(step.Arguments)
		c.Members(func(key []byte) {
			name, value := string(key), c.Value()
			text := cmp.Or(scan.Text(value), string(value))
			if step.Kind == digest.ToolStep && (text != step.Subject || more) {
				t.printUnder(out, name+": ", text)
			}
		})
		if step.Kind != digest.ToolStep {
			t.printUnder(out, "", rest)
		}
		if step.Size > 0 {
			t.printUnder(out, "", fmt.Sprintf("(the arguments are cut from %d bytes)", step.Size))
		}
		t.printUnder(out, "incomplete: ", step.Unread)
		t.printUnder(out, "error: ", step.Error)
	}
}

// printUnder prints text below a step. Its lines are indented, so that none can pass for a step.
func (t *stepTable) printUnder(out io.Writer, label, text string) {
	margin := strings.Repeat(" ", len(t.clock)+statusWidth+4)
	for line := range strings.Lines(text) {
		line = strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "    ")
		fmt.Fprintln(out, ellipsis(margin+admission.Printable(label+line), t.width))
		label = strings.Repeat(" ", min(len(label), 16))
	}
}

// why puts the cause of a denial on one line, with runs by their names.
func (t *stepTable) why(sentence string) string {
	words := strings.Fields(sentence)
	for i := 1; i < len(words); i++ {
		if id := strings.TrimRight(words[i], ",;:"); words[i-1] == "run" {
			words[i] = labelOf(t.labels, id) + words[i][len(id):]
		}
	}
	return strings.Join(words, " ")
}

func (t *stepTable) columns(first *digest.Step, status, rest string) string {
	return fmt.Sprintf("%s  %-*s  %s", first.Time.Local().Format(t.clock), statusWidth, status, rest)
}

// start returns all that comes before a line's subject.
func (t *stepTable) start(l digest.Line) string {
	first := l.Steps[0]
	if first.Status == "" {
		return t.columns(first, "", labelOf(t.labels, first.Run)+" ")
	}
	tool := t.tool(l)
	if t.width != unlimited {
		tool = shortenPath(tool, t.toolWidth)
	}
	return t.columns(first, stepStatus(l.Last()), fmt.Sprintf("%-*s  ", t.toolWidth, tool))
}

// tool names a line's tool, after the nested run that called it.
func (t *stepTable) tool(l digest.Line) string {
	step := l.Steps[0]
	tool := admission.Printable(step.Tool)
	if step.Kind != digest.ToolStep {
		tool = string(step.Kind)
	}
	if step.Status == "" {
		return ""
	}
	if step.Run != t.top {
		return labelOf(t.labels, step.Run) + " > " + tool
	}
	return tool
}

// stepStatus has capitals for what did not run.
func stepStatus(step *digest.Step) string {
	switch {
	case step.ExitCode != 0:
		return fmt.Sprintf("exit %d", step.ExitCode)
	case step.Status == digest.Retry:
		return "asked"
	case step.Status.Denial(), step.Status == digest.Pending, step.Status == digest.Withheld:
		return strings.ToUpper(string(step.Status))
	}
	return admission.Printable(string(step.Status))
}

var oneLine = strings.NewReplacer("\n", " ↵ ", "\t", " ")

// stepSubject returns a line's subject, or lists those that differ.
func stepSubject(l digest.Line, width int) string {
	step := l.Steps[0]
	if step.Policy != nil {
		return step.Subject + " " + strings.Join(digest.PolicyFlags(*step.Policy), " ")
	}
	if varies(l) {
		var names []string
		seen := map[string]bool{}
		for _, step := range l.Steps {
			name := step.Subject
			if step.Kind == digest.StartStep {
				name = step.Tool
			}
			if !seen[name] {
				seen[name], names = true, append(names, name)
			}
		}
		return listWithin(len(names), width, func(i int) string { return shortenPath(admission.Printable(names[i]), max(width/2, 20)) })
	}
	subject := step.Subject
	if subject == "" && step.Kind != digest.ToolStep {
		subject = step.Tool
	}
	subject = admission.Printable(oneLine.Replace(strings.TrimSpace(subject)))
	if step.Files != nil || subject == step.Dest {
		return shortenPath(subject, width)
	}
	return subject
}

func varies(l digest.Line) bool {
	return slices.ContainsFunc(l.Steps, func(s *digest.Step) bool { return s.Subject != l.Steps[0].Subject || s.Tool != l.Steps[0].Tool })
}

// stepNotes says how often, how long, at what cost and with whose consent.
func stepNotes(l digest.Line) string {
	var failed int
	var took float64
	var cost admission.Money
	for _, step := range l.Steps {
		took, cost = took+step.Took, cost+step.Cost
		if step.Status == digest.Errored {
			failed++
		}
	}
	var notes []string
	add := func(when bool, note string) {
		if when {
			notes = append(notes, note)
		}
	}
	last := l.Last()
	add(len(l.Steps) > 1, fmt.Sprintf("×%d", len(l.Steps)))
	add(0 < failed && failed < len(l.Steps), fmt.Sprintf("%d failed", failed))
	add(last.Approved && last.Waited == 0, "approved")
	add(last.Approved && last.Waited > 0, "approved after "+seconds(last.Waited))
	add(last.Status == digest.Pending, last.RequestID)
	add(took >= 2, seconds(took))
	add(cost > 0, "$"+cost.String())
	if notes == nil {
		return ""
	}
	return "  (" + strings.Join(notes, ", ") + ")"
}
