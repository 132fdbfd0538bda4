package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

// denialCauses words the codes that do not speak for themselves. Each takes the tool.
var denialCauses = map[admission.Code]string{
	admission.CodePurposeExceeded: "%s is clipped, or it or its destination is not on the run's lists; 'deadbolt explain' says which",
	admission.CodeSpendCap:        "%s does not fit under a spend cap or a limit of calls",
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
			err = client.Dispatch(cmd.Context(), request, func(context.Context) error { return nil })
			if denial, ok := errors.AsType[*admission.Error](err); ok && denialCauses[denial.Code] != "" && errors.Is(err, admission.ErrDenied) {
				return fmt.Errorf("%w; "+denialCauses[denial.Code], err, admission.Printable(request.Tool))
			}
			return err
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
