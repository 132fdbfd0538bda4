package main

import (
	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/layout"
)

func newPending() *cobra.Command {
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
	cmd.Flags().Bool("json", false, "print JSON")
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		if len(args) == 0 {
			requests, err := gate.Inbox(cmd.Context(), "")
			return show(cmd, requests, err, layout.Requests)
		}
		request, err := gate.InboxRequest(cmd.Context(), args[0])
		return show(cmd, request, err, layout.Request)
	})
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
