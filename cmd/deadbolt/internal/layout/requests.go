package layout

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

// A Pending is a request with its arguments, and the name of its run if that has one.
type Pending struct {
	admission.InboxRequest
	Name string `json:"name,omitzero"`
}

// Requests prints a table of the calls that wait for approval.
func Requests(out io.Writer, requests []Pending) error {
	width, _ := screenSize()
	rows := []string{"REQUEST\tRUN\tAGE\tTOOL\tCALL"}
	var notes []string
	for _, r := range requests {
		age := span(time.Since(r.CreatedAt))
		if r.HoldOver() {
			age += "*"
			notes = []string{"", "* The agent has stopped waiting: once approved, it must make the call again."}
		}
		rows = append(rows, strings.Join([]string{r.ID, cmp.Or(r.Name, r.Run), age, r.Tool, ""}, "\t"))
	}
	lines := append(tabulate(rows), notes...)
	for i, r := range requests {
		lines[i+1] += callOf(r, width-len([]rune(lines[i+1])))
	}
	for i, line := range lines {
		lines[i] = ellipsis(line, width)
	}
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return err
}

// callOf sums a call up. Whatever is cut beyond room, the end of its host is not.
func callOf(r Pending, room int) string {
	cost, call := "", digest.ReviewOf(r.InboxRequest).Summary
	if r.Cost > 0 {
		cost = "$" + r.Cost.String() + " "
	}
	room -= len(cost)
	if r.Dest != nil && !strings.Contains(ellipsis(call, room), admission.Printable(*r.Dest)) {
		const fewest, most, around = 8, 60, 6 // "to ", the colon and the ellipses
		call = "to " + shortenPath(showDest(r.Dest), max(fewest, min(most, room-around))) + ": " + call
	}
	return cmp.Or(cost+call, "-")
}

// Request prints one call, with all of its arguments.
func Request(out io.Writer, r Pending) error {
	width, _ := screenSize()
	_, err := fmt.Fprintln(out, strings.Join(requestLines(r, width), "\n"))
	return err
}

// requestLines lays a request out within width, and cuts nothing. Each line of what an agent
// wrote is set in behind a bar, so that none can pass for deadbolt's own.
func requestLines(r Pending, width int) (lines []string) {
	add := func(first, further, text string) {
		for indent := first; ; indent = further {
			part := clip(text, max(2, width-len([]rune(indent))))
			lines, text = append(lines, strings.TrimRight(indent+part, " ")), text[len(part):]
			if text == "" {
				return
			}
		}
	}
	row := func(name, value string) { add(fmt.Sprintf("%-9s", name), fmt.Sprintf("%9s", ""), value) }
	row("request", fmt.Sprintf("%s, asked %s ago, expires in %s", r.ID, span(time.Since(r.CreatedAt)), span(time.Until(r.ExpiresAt))))
	if r.State != admission.Pending {
		row("state", strings.TrimSuffix(string(r.State)+": "+admission.Printable(r.Reason), ": "))
	}
	run := r.Run
	if r.Name != "" {
		run = r.Name + " (" + r.Run + ")"
	}
	row("run", run)
	row("tool", r.Tool)
	if r.Dest != nil {
		row("dest", showDest(r.Dest))
	}
	if r.Cost > 0 {
		row("cost", "$"+r.Cost.String())
	}
	review := digest.ReviewOf(r.InboxRequest)
	if r.ArgumentsSize > 0 && len(r.Arguments) == 0 {
		review.Note = "Its arguments were erased when it was answered."
	}
	for i, line := range wrapWords(strings.Fields(review.Note), width-9, unlimited) {
		row(map[int]string{0: "note"}[i], line)
	}
	if len(review.Fields) > 0 {
		lines = append(lines, "")
	}
	for _, field := range review.Fields {
		if field.Form == digest.ValueForm {
			add("│ ", "┆ ", field.Name+": "+field.Lines[0])
			continue
		}
		add("│ ", "┆ ", field.Name+":")
		for _, line := range field.Lines {
			add("│     ", "┆     ", strings.ReplaceAll(line, "\t", "    "))
		}
	}
	return lines
}

// showDest quotes a destination that could otherwise pass for something else.
func showDest(dest *string) string {
	switch {
	case dest == nil:
		return "-"
	case *dest != "-" && admission.ValidToken(*dest):
		return *dest
	}
	return admission.Printable(fmt.Sprintf("%q", *dest))
}
