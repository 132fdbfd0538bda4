package main

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
)

// leaseTTL is the global --lease-ttl-secs flag.
var leaseTTL = time.Minute

// withLease shows that flag on a command that makes runs.
func withLease(cmd *cobra.Command) *cobra.Command {
	addLeaseFlag(cmd.Flags())
	return cmd
}

func addLeaseFlag(fs *pflag.FlagSet) *pflag.Flag {
	const usage = "`seconds` that a new run's lease lasts without renewal, 1 to 86400 (default 60)"
	option.Add(fs, option.Number, "lease-ttl-secs", usage, func(text string) error {
		n, err := strconv.Atoi(text)
		if err != nil || n < 1 || n > 86400 {
			return errors.New("want a whole number of seconds from 1 to 86400")
		}
		leaseTTL = time.Duration(n) * time.Second
		return nil
	})
	return fs.Lookup("lease-ttl-secs")
}

// addIntFlag adds an integer flag for which a leading zero does not mean octal.
func addIntFlag(fs *pflag.FlagSet, name, usage string, set func(int64)) {
	option.Add(fs, option.Number, name, usage, func(text string) error {
		n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		if err != nil {
			return errors.New("want a whole number")
		}
		set(n)
		return nil
	})
}

// durationValue is a flag read by parseDuration.
type durationValue time.Duration

func (v *durationValue) Type() string { return string(option.Duration) }

func (v *durationValue) String() string {
	if *v == 0 {
		return "0"
	}
	return strings.Replace(time.Duration(*v).String(), "h0m0s", "h", 1)
}

func (v *durationValue) Set(s string) error {
	d, err := parseDuration(s)
	*v = durationValue(d)
	return err
}

var errNotSeconds = errors.New("that is too many seconds, and may be a Unix time; " +
	"give a duration with its unit, such as 8h, or a deadline such as 2030-01-02T15:04:05Z")

// parseDuration reads Go's durations, with a leading number of days (1d12h)
// allowed and a bare number meaning seconds.
func parseDuration(s string) (time.Duration, error) {
	bad := errors.New("want a duration such as 90s, 1h30m or 2d, not negative and under 292 years")
	s = strings.TrimSpace(s)
	if s == "" || strings.ContainsAny(s, "+-") {
		return 0, bad
	}
	if strings.Trim(s, "0123456789.") == "" {
		// Eight digits are most likely a date or a Unix time, and as seconds would limit nothing.
		if whole, _, _ := strings.Cut(s, "."); len(whole) > 7 {
			return 0, errNotSeconds
		}
		s += "s"
	}
	var days time.Duration
	if count, rest, ok := strings.Cut(s, "d"); ok {
		hours, err := time.ParseDuration(count + "h")
		if err != nil || strings.Trim(count, "0123456789.") != "" || hours > math.MaxInt64/24 {
			return 0, bad
		}
		days = hours * 24
		if rest == "" {
			return days, nil
		}
		s = rest
	}
	d, err := time.ParseDuration(s)
	if err != nil || d > math.MaxInt64-days {
		return 0, bad
	}
	return days + d, nil
}

// parseSize reads a number with a unit, in which K, KB and KiB are all 1024 bytes, as for Docker.
func parseSize(s string) (int64, error) {
	s = strings.ToUpper(strings.TrimSpace(s))
	unit := strings.TrimLeft(s, "0123456789.")
	size, err := strconv.ParseFloat(strings.TrimSuffix(s, unit), 64)
	for i, letter := range []string{"K", "M", "G", "T"} {
		scaled := math.Ldexp(size, 10*(i+1))
		named := slices.Contains([]string{letter, letter + "B", letter + "I", letter + "IB"}, strings.TrimSpace(unit))
		if err == nil && named && scaled >= 1<<20 && scaled < 1<<62 {
			return int64(scaled), nil
		}
	}
	return 0, errors.New("want a size of 1M or more with its unit, such as 512M or 1.5G")
}

// parseDeadline reads a time, or a duration from now.
func parseDeadline(s string) (time.Time, error) {
	d, err := parseDuration(s)
	if err == nil || errors.Is(err, errNotSeconds) {
		return time.Now().Add(d), err
	}
	at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(strings.TrimSpace(s)), " ", "T", 1))
	if err != nil || at.IsZero() {
		return at, errors.New("want a duration such as 8h, or a time with its zone such as 2030-01-02T15:04:05Z")
	}
	return at, nil
}
