package main

import (
	"bufio"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

func init() { register(groupGate, newPending) }

func newPending() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "pending [REQUEST]",
		Short: "List the calls that wait for approval, or show one whole",
		Long: `List the calls that were denied only for want of an approval, oldest first. Given
a request's id, show that call with its exact arguments. Control, invisible and
direction characters are escaped.`,
		Example: `  deadbolt pending
  deadbolt pending req-7k2mfx4qbd
  deadbolt approve --request req-7k2mfx4qbd`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRequests,
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.RunE = withGate(openGate, func(gate *admission.Gate, args []string) error {
		out := bufio.NewWriter(cmd.OutOrStdout())
		if len(args) == 0 {
			requests, err := gate.Inbox(cmd.Context(), "")
			if err != nil {
				return err
			} else if asJSON {
				return sayJSON(cmd, requests)
			}
			printRequests(out, requests)
			return out.Flush()
		}
		request, err := gate.InboxRequest(cmd.Context(), args[0])
		if err != nil {
			return err
		} else if asJSON {
			return sayJSON(cmd, request)
		}
		printRequest(out, request)
		return out.Flush()
	})
	return cmd
}

func printRequests(out io.Writer, requests []admission.InboxRequest) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "REQUEST\tRUN\tTOOL\tCOST\tAGE\tARGUMENTS\tDEST")
	for _, r := range requests {
		arguments := "-"
		if r.ArgumentsSize > 0 {
			arguments = digest.Count(r.ArgumentsSize, "byte", "bytes")
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t$%v\t%s\t%s\t%s\n", r.ID, r.Run, r.Tool, r.Cost, span(time.Since(r.CreatedAt)), arguments, ellipsis(showDest(r.Dest), 80))
	}
	table.Flush()
}

func printRequest(out io.Writer, r admission.InboxRequest) {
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

func ellipsis(s string, width int) string {
	if clip(s, width) == s {
		return s
	}
	return clip(s, width-1) + "…"
}

// completeRequests offers the requests that wait.
func completeRequests(cmd *cobra.Command, _ []string, _ string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
	peek(cmd, func(gate *admission.Gate) {
		requests, _ := gate.Inbox(cmd.Context(), "")
		for _, r := range requests {
			ids = append(ids, cobra.CompletionWithDesc(r.ID, r.Tool+" for "+r.Run))
		}
	})
	return ids, cobra.ShellCompDirectiveNoFileComp
}

func addRequestFlag(cmd *cobra.Command) *string {
	id := cmd.Flags().String("request", "", "the request's `id`, from 'deadbolt pending'")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("request", completeRequests))
	return id
}
