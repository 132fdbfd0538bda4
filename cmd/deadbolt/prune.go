package main

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

func newPrune() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune --before TIME",
		Short: "Drop the evidence and logs of runs that ended long ago",
		Long: `Drop the records and logs of each tree of runs that ended before a time. What is
left still verifies, and the runs' ids stay used. Dropped records are gone for good.`,
		Example: "  deadbolt prune --before 30d\n  deadbolt prune --before 2026-01-01",
	}
	var before time.Time
	const usage = "drop what ended before this `time`: an age (30d), a local date, RFC 3339 or Unix seconds"
	cmd.Flags().Func("before", usage, func(s string) (err error) {
		before, err = parsePast(s, time.Now())
		return err
	})
	requireFlags(cmd, "before")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object")
	return withGate(cmd, func(gate *admission.Gate, _ []string) error {
		pruned, err := gate.Operator().Prune(cmd.Context(), before)
		if err != nil {
			return err
		}
		if err := control.PruneLogs(cmd.Context(), gate, before); err != nil {
			return err
		}
		if *asJSON {
			return sayJSON(cmd, pruned)
		}
		return say(cmd, "deadbolt pruned runs=%d records=%d", pruned.Runs, pruned.Records)
	})
}

// parsePast reads a moment that is given as an age or as a time. A small bare
// number is refused: if 30 was meant as days, 30 seconds would drop too much.
func parsePast(s string, now time.Time) (time.Time, error) {
	const earliest, latest = 1e9, 1e11 // the years 2001 and 5138
	s = strings.TrimSpace(s)
	if seconds, err := strconv.ParseFloat(s, 64); err == nil {
		if seconds >= earliest && seconds < latest {
			return time.Unix(int64(seconds), 0), nil
		}
		return time.Time{}, errors.New("that is no recent time in Unix seconds; give an age with its unit, such as 30d or 12h")
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.ParseInLocation(layout, s, time.Local); err == nil {
			return t, nil
		}
	}
	age, err := parseDuration(s)
	if err != nil {
		return time.Time{}, errors.New("want an age such as 30d, a date such as 2026-01-31, an RFC 3339 time or Unix seconds")
	}
	return now.Add(-age), nil
}
