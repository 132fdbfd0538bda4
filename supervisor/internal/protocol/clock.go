package protocol

import (
	"context"
	"time"

	"golang.org/x/sys/unix"
)

// A Moment is a reading of the two clocks that a deadline is held against.
type Moment struct {
	Wall time.Time
	// SinceBoot counts sleep, and cannot be set.
	SinceBoot time.Duration
}

// Now is replaced by tests.
var Now = func() Moment {
	var ts unix.Timespec
	_ = unix.ClockGettime(clockCountingSleep, &ts) // fails only for an unknown clock
	return Moment{time.Now().Round(0), time.Duration(ts.Nano())}
}

// A Deadline has passed when either clock says so. The zero value never passes.
type Deadline Moment

// DeadlineAt returns the deadline of a time on the wall clock.
func DeadlineAt(wall time.Time) Deadline {
	if wall.IsZero() {
		return Deadline{}
	}
	const longest = 200 * 365 * 24 * time.Hour // keeps the sum below from overflowing
	n := Now()
	return Deadline{wall.Round(0), n.SinceBoot + min(wall.Sub(n.Wall), longest)}
}

// Earlier returns whichever of d and wall comes first.
func (d Deadline) Earlier(wall time.Time) Deadline {
	if d.Wall.IsZero() || !wall.IsZero() && wall.Before(d.Wall) {
		return DeadlineAt(wall)
	}
	return d
}

// Passed reports whether the deadline has come.
func (d Deadline) Passed() bool { return !d.Wall.IsZero() && d.left() <= 0 }

func (d Deadline) left() time.Duration {
	n := Now()
	return min(d.Wall.Sub(n.Wall), d.SinceBoot-n.SinceBoot)
}

// Alarm fires at the deadline if the host stays awake and its clock is left
// alone. Go's timers notice neither, so callers also ask passed regularly.
func (d Deadline) Alarm() <-chan time.Time {
	if d.Wall.IsZero() {
		return nil
	}
	return time.After(d.left())
}

// SafetyNet is how often the gate is looked at in case a notice was lost.
const SafetyNet = time.Second

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
