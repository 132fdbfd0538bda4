package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func newVerify() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check that no record was edited, removed or moved",
		Long: `Check the store's chains of evidence, and the mirror against them, and print a
head. Whoever can write the store can also rebuild its chains, so keep the head
somewhere else: --head later proves that all it stood for is still there.`,
		Example: "  deadbolt verify\n  deadbolt verify --head 1042:9f86d0…",
	}
	var kept string
	cmd.Flags().Func("head", "a `head` that an earlier verify printed", func(s string) error {
		// An unset shell variable must not pass as a check.
		kept = s
		if strings.Trim(s, " \t\r\n\uFEFF") == "" {
			return errors.New("want the head that an earlier verify printed")
		}
		return nil
	})
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object")
	withGate(cmd, func(gate *admission.Gate, _ []string) error {
		v, err := gate.Operator().Verify(cmd.Context(), kept)
		if err != nil {
			return err
		}
		for _, file := range v.SetAside {
			fmt.Fprintf(cmd.ErrOrStderr(), "deadbolt: %s holds a former end of the mirror that the store did not vouch for; "+
				"a power cut can cause that, and so can tampering\n", admission.Printable(file))
		}
		if *asJSON {
			return sayJSON(cmd, v)
		}
		return say(cmd, "deadbolt verified records=%d chains=%d pruned=%d mirrored=%d head=%s", v.Records, v.Chains, v.Pruned, v.Mirrored, v.Head)
	})
	// A store that is refused for its lost records is a finding, not a failure to look.
	verify := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := verify(cmd, args)
		if broken := (&admission.Error{Code: admission.CodeEvidenceBroken}); errors.Is(err, broken) {
			broken.Message = err.Error()
			return broken
		}
		return err
	}
	return cmd
}
