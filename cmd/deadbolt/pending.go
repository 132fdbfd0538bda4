package main

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/layout"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

func newPending() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pending [REQUEST]",
		Short: "List the calls that wait for approval, or show one whole",
		Long: `List the calls that were denied only for want of an approval, oldest first. Given
a request's id, show that call with all its arguments. Control, invisible and
direction characters are escaped.`,
		Example: `  deadbolt pending
  deadbolt pending req-7k2mfx4qbd
  deadbolt pending --watch`,
		ValidArgsFunction: completeRequests,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	watch := cmd.Flags().BoolP("watch", "w", false, "show each call as it comes, and answer it with y or n")
	cmd.MarkFlagsMutuallyExclusive("json", "watch")
	cmd.Args = cobra.MaximumNArgs(1)
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		switch {
		case *watch && len(args) > 0:
			return usagef("--watch shows every request in turn, so it takes no id")
		case *watch && (!term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd()))):
			return usagef("--watch needs a terminal; a script can answer from 'run --on-request'")
		}
		return nil
	}
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		in := &inbox{ctx: cmd.Context(), gate: gate}
		switch {
		case *watch:
			return layout.WatchRequests(cmd.OutOrStdout(), in)
		case len(args) > 0:
			request, err := in.read(args[0])
			return show(cmd, request, err, layout.Request)
		}
		requests, err := in.List()
		if *asJSON {
			for i := range requests {
				requests[i].Arguments = nil
			}
		}
		return show(cmd, requests, err, layout.Requests)
	})
}

// inbox is a gate's requests as an operator reads them.
type inbox struct {
	ctx   context.Context
	gate  *admission.Gate
	known map[string]layout.Pending // from the last listing, as arguments and names do not change
}

func (in *inbox) read(id string) (layout.Pending, error) {
	request, err := in.gate.InboxRequest(in.ctx, id)
	if err != nil {
		return layout.Pending{}, err
	}
	run, err := in.gate.Run(in.ctx, request.Run)
	return layout.Pending{InboxRequest: request, Name: run.Name}, err
}

func (in *inbox) List() (waiting []layout.Pending, err error) {
	requests, err := in.gate.Inbox(in.ctx, "")
	known := map[string]layout.Pending{}
	for _, request := range requests {
		r, seen := in.known[request.ID]
		if !seen {
			var err error
			r, err = in.read(request.ID)
			if err != nil && !errors.Is(err, admission.ErrNotFound) {
				return nil, err
			}
		}
		if r.State == admission.Pending { // or it has just been answered
			r.Reason = request.Reason
			known[r.ID], waiting = r, append(waiting, r)
		}
	}
	in.known = known
	return waiting, err
}

func (in *inbox) Answer(r layout.Pending, approve bool) string {
	// A key must not overrule an answer that came from elsewhere since the screen was drawn.
	before, err := in.gate.InboxRequest(in.ctx, r.ID)
	after := before
	switch {
	case err != nil:
	case before.State != admission.Pending:
		after.Unchanged = true
	case approve:
		after, err = in.gate.ApproveRequest(in.ctx, r.ID)
	default:
		after, err = in.gate.DenyRequest(in.ctx, r.ID, "")
	}
	if err != nil {
		return "Not answered: " + err.Error()
	}
	return digest.Answered(cmp.Or(r.Name, r.Run), after, before.HoldOver())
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
