package main

import (
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func newImport() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import OLD.db",
		Short: "Bring over the store of DeadBolt 2.0",
		Long: `Bring over the runs, policies, spend, approvals, grants, credentials and evidence
of a stopped DeadBolt 2.0, all or nothing. Its files stay as they are, nothing is
revived, and a second import adds nothing twice. If the old store lies where the
new one should, the new one is made in a folder beside it, and found there.`,
		Example: "  deadbolt import ~/.deadbolt/deadbolt.db",
		Args:    cobra.ExactArgs(1),
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// An import that is cut short removes its copy of the old store.
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		got, err := admission.Import(ctx, args[0], admission.Options{TTL: leaseTTL})
		if err != nil {
			return err
		}
		if *asJSON {
			return sayJSON(cmd, got)
		}
		return say(cmd, "deadbolt imported runs=%d live=%d killed_here=%d grants=%d credentials=%d records=%d store=%s",
			got.Runs, got.Live, got.Killed, got.Grants, got.Credentials, got.Records, got.Store)
	}
	return cmd
}
