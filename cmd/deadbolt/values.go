package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
)

// leaseTTL is the global --lease-ttl-secs flag.
var leaseTTL = ttlValue(60 * time.Second)

// ttlValue is a flag in whole seconds, from one second to one day.
type ttlValue time.Duration

func (v *ttlValue) duration() time.Duration { return time.Duration(*v) }

func (v *ttlValue) Type() string   { return string(option.Seconds) }
func (v *ttlValue) String() string { return strconv.Itoa(int(time.Duration(*v) / time.Second)) }

func (v *ttlValue) Set(s string) error {
	n, err := strconv.Atoi(s)
	if err != nil || n < 1 || n > 86400 {
		return errors.New("want a whole number of seconds from 1 to 86400")
	}
	*v = ttlValue(time.Duration(n) * time.Second)
	return nil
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

// deadlineValue is a flag that takes a time, or a duration from now.
type deadlineValue time.Time

func (v *deadlineValue) Type() string   { return string(option.Time) }
func (v *deadlineValue) String() string { return "" }

func (v *deadlineValue) Set(s string) error {
	d, err := parseDuration(s)
	if err == nil || errors.Is(err, errNotSeconds) {
		*v = deadlineValue(time.Now().Add(d))
		return err
	}
	at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(strings.TrimSpace(s)), " ", "T", 1))
	if err != nil || at.IsZero() {
		return errors.New("want a duration such as 8h, or a time with its zone such as 2030-01-02T15:04:05Z")
	}
	*v = deadlineValue(at)
	return nil
}
