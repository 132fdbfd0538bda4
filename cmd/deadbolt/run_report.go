package main

import (
	"fmt"
	"io"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
)

// printTroubles prints what went wrong around a stop.
func printTroubles(stderr io.Writer, r supervisor.Report) {
	troubles := slices.Clone(r.Errors)
	if r.OnStop != nil && !r.OnStop.OK {
		troubles = append(troubles, "--on-stop failed: "+r.OnStop.Error)
	}
	if r.LogBytesDropped > 0 {
		troubles = append(troubles, fmt.Sprintf("%d bytes of output could not be written to the log", r.LogBytesDropped))
	}
	for _, trouble := range troubles {
		fmt.Fprintf(stderr, "deadbolt: run %s: %s\n", r.ID, admission.Printable(trouble))
	}
}

func printStops(stderr io.Writer, reports []supervisor.Report) {
	for _, report := range reports {
		fmt.Fprintln(stderr, "deadbolt:", report.Summary())
	}
}
