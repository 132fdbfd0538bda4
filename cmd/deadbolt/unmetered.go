package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// sayUnmetered names the supervised runs under a new cap whose model tokens it cannot
// count. A running job cannot be pointed at a meter, and the cap binds all else.
func sayUnmetered(cmd *cobra.Command, gate *admission.Gate, id string) {
	runs, err := gate.Runs(cmd.Context(), admission.Filter{Live: true, Under: id})
	var ids, unmetered []string
	for _, run := range runs {
		if run.Live() && run.Owner != nil {
			ids = append(ids, run.ID)
		}
	}
	bills, billsErr := gate.Operator().BillsOf(cmd.Context(), ids)
	for _, id := range ids {
		if !bills[id].Metered {
			unmetered = append(unmetered, id)
		}
	}
	const named = 5
	if len(unmetered) > named {
		unmetered = append(unmetered[:named], fmt.Sprintf("and %d more", len(unmetered)-named))
	}
	switch {
	case err != nil || billsErr != nil:
		fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt: whether the cap counts model tokens could not be read; see 'deadbolt show'")
	case unmetered != nil:
		fmt.Fprintf(cmd.ErrOrStderr(), "deadbolt: the cap does not count the model tokens of %s: the meter starts only with a run, "+
			"under --spend-cap or --meter on\n", strings.Join(unmetered, ", "))
	}
}
