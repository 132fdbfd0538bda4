package main

import (
	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func newSpend() *cobra.Command {
	return &cobra.Command{
		Use:   "spend USD",
		Short: "Report money that the enclosing run has spent",
		Long: `Add dollars that are already spent to the run that this process is inside. They
count in full, even past a cap or while the run is being stopped. Exit 0 once
they are counted; 'deadbolt admit' says whether the run may go on. Do not report
the cost of model requests that the meter has counted.`,
		Example: `  ./render-video && deadbolt spend 0.40`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return usagef("give the amount in dollars, such as 0.40")
			}
			return noArgs(cmd, args[1:])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			amount, err := admission.ParseMoney(args[0])
			if err != nil {
				return usagef("%v", err)
			}
			client, err := enclosingClient(cmd.Context())
			if err != nil {
				return err
			}
			defer client.Close()
			_, err = client.Spend(cmd.Context(), "", amount)
			return err
		},
	}
}
