package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// sayUnmetered names the runs under a new cap whose model tokens it cannot count.
func sayUnmetered(cmd *cobra.Command, gate *admission.Gate, id string) {
	unmetered, err := gate.Operator().Unmetered(cmd.Context(), id)
	const named = 5
	if len(unmetered) > named {
		unmetered = append(unmetered[:named], fmt.Sprintf("and %d more", len(unmetered)-named))
	}
	switch {
	case err != nil:
		fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt: whether the cap counts model tokens could not be read; see 'deadbolt show'")
	case len(unmetered) > 0:
		fmt.Fprintf(cmd.ErrOrStderr(), "deadbolt: the cap does not count the model tokens of %s: the meter starts only with a run, "+
			"under --spend-cap or --meter on\n", strings.Join(unmetered, ", "))
	}
}
