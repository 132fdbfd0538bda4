package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

// denialWords says for people what each code of a denial means.
var denialWords = map[admission.Code]string{
	admission.CodeNoLease:          "there is no such run",
	admission.CodeKilled:           "the run has ended",
	admission.CodeDeadlineExceeded: "the run's deadline has passed",
	admission.CodeLeaseExpired:     "the run's lease has run out",
	admission.CodePaused:           "the run is paused",
	admission.CodeSpendCap:         "it does not fit under a spend cap or a limit of calls",
	admission.CodePurposeExceeded:  "the run's limits forbid it, and 'deadbolt explain' says which",
	admission.CodeNeedsHuman:       "it needs an approval",
}

// inPlainWords rewords a denial, whose code is printed on a line of its own.
func inPlainWords(err error) error {
	denial, ok := errors.AsType[*admission.Error](err)
	if !ok || !errors.Is(err, admission.ErrDenied) || denialWords[denial.Code] == "" {
		return err
	}
	reworded := *denial
	reworded.Message = strings.Replace(denial.Message, string(denial.Code), denialWords[denial.Code], 1)
	return &reworded
}

func newAdmit() *cobra.Command {
	var request admission.Request
	cmd := &cobra.Command{
		Use:   "admit TOOL",
		Short: "Ask whether the enclosing run may make one call",
		Long: `Ask the gate for one call, on behalf of the run that this process is inside.
Exit 0 if it is allowed. Exit 1, with the code on stderr, if it is denied or if
there is any doubt. Outside a run, DEADBOLT_SOCK, DEADBOLT_AGENT and a token
name a sidecar and a run to ask for.`,
		Example: `  deadbolt admit fetch --dest example.com --cost 0.01 && curl https://example.com`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return usagef("name the tool to ask for")
			}
			return noArgs(cmd, args[1:])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := enclosingClient(cmd.Context())
			if err != nil {
				return err
			}
			defer client.Close()
			request.Tool = args[0]
			return inPlainWords(client.Dispatch(cmd.Context(), request, func(context.Context) error { return nil }))
		},
	}
	addArgumentsFlag(cmd, &request)
	cmd.Flags().Func("dest", "the `host` that the call reaches", func(s string) error {
		request.Dest = &s
		return nil
	})
	cmd.Flags().Func("cost", "charge this many `dollars` if it is allowed", func(s string) (err error) {
		request.Cost, err = admission.ParseMoney(s)
		return err
	})
	return cmd
}

// enclosingClient returns a client for the run that this process is inside, or
// else for the one that its environment names.
func enclosingClient(ctx context.Context) (*sidecar.Client, error) {
	client := sidecar.ClientFromEnv()
	parent, err := control.FindParentRun(ctx, admission.Paths{})
	switch {
	case err != nil:
		return nil, &admission.Error{Code: admission.CodeUnavailable, Message: err.Error(), Err: err}
	case parent != nil:
		ours := parent.Client()
		if client.Address == parent.Socket && client.AdmissionToken != "" { // which serves even if we cannot be traced
			ours.Run, ours.AdmissionToken = client.Run, client.AdmissionToken
		}
		return ours, nil
	case client.Run == "":
		return nil, sidecar.ErrNoRun
	}
	return client, nil
}
