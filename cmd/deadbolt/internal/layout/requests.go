package layout

import (
	"bufio"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

// Requests prints a table of the calls that wait for approval.
func Requests(out io.Writer, requests []admission.InboxRequest) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "REQUEST\tRUN\tTOOL\tCOST\tAGE\tARGUMENTS\tDEST")
	for _, r := range requests {
		arguments := "-"
		if r.ArgumentsSize > 0 {
			arguments = digest.Count(r.ArgumentsSize, "byte", "bytes")
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t$%v\t%s\t%s\t%s\n",
			r.ID, r.Run, r.Tool, r.Cost, span(time.Since(r.CreatedAt)), arguments, ellipsis(showDest(r.Dest), 80))
	}
	return table.Flush()
}

// Request prints one call, with its exact arguments.
func Request(w io.Writer, r admission.InboxRequest) error {
	out := bufio.NewWriter(w)
	row := func(name, value string) { fmt.Fprintf(out, "%-10s %s\n", name, value) }
	state := string(r.State)
	if r.Reason != "" {
		state += ": " + admission.Printable(r.Reason)
	}
	row("request", r.ID)
	row("state", state)
	row("run", r.Run)
	row("tool", r.Tool)
	row("dest", showDest(r.Dest))
	row("cost", "$"+r.Cost.String())
	row("asked", span(time.Since(r.CreatedAt))+" ago")
	row("expires", "in "+span(time.Until(r.ExpiresAt)))
	switch {
	case r.ArgumentsSize == 0:
		row("arguments", "none were sent, so an approval does not bind them")
	case len(r.Arguments) == 0:
		row("arguments", "erased when the request was answered")
	default:
		fmt.Fprintf(out, "arguments\n%s\n", r.Review())
	}
	return out.Flush()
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
