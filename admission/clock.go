package admission

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Instant is one reading of a host's clocks.
type Instant struct {
	Wall   time.Time
	Boot   string        // names this boot of the host
	Uptime time.Duration // since the boot, with sleep
	Awake  time.Duration // since the boot, without sleep
}

// Clock tells the time. The nil Clock is the host's.
type Clock func() Instant

func hostClock() (Clock, error) { return clockOf(readClocks, readOrigin) }

// readClocks reads the clocks as this process is shown them.
func readClocks() Instant {
	read := func(clock int32) time.Duration {
		var ts unix.Timespec
		_ = unix.ClockGettime(clock, &ts) // fails only for an unknown clock
		return time.Duration(ts.Nano())
	}
	return Instant{Wall: time.Now(), Uptime: read(uptimeClock), Awake: read(awakeClock)}
}

// An origin says what a process's clocks count from. A time namespace shifts
// them, and processes that share a store have to agree.
type origin struct {
	boot          string
	uptime, awake time.Duration // the shifts
	epoch         time.Time     // the wall clock less the shifted uptime, when this was read
}

func readOrigin() (o origin, err error) {
	o.boot, err = readBootID()
	if err == nil {
		o.uptime, o.awake, err = readOffsets()
	}
	return o, err
}

// clockOf takes the shifts out of raw. A process that is restored from a
// checkpoint gets new ones, of which the sign is that its wall clock has jumped.
func clockOf(raw func() Instant, locate func() (origin, error)) (Clock, error) {
	const jump = 20 * time.Millisecond
	epochOf := func(at Instant) time.Time { return at.Wall.Round(0).Add(-at.Uptime) }
	var known atomic.Pointer[origin]
	refresh := func(epoch time.Time) error {
		o, err := locate()
		o.epoch = epoch
		if err == nil {
			known.Store(&o)
		}
		return err
	}
	if err := refresh(epochOf(raw())); err != nil {
		return nil, errorf(CodeUnavailable, "cannot tell this boot of the host from others: %v", err)
	}
	return func() Instant {
		at := raw()
		if epoch := epochOf(at); epoch.Sub(known.Load().epoch).Abs() > jump {
			_ = refresh(epoch) // the next reading tries again
		}
		o := known.Load()
		return Instant{Wall: at.Wall, Boot: o.boot, Uptime: at.Uptime - o.uptime, Awake: at.Awake - o.awake}
	}, nil
}

func (c Clock) now() store.Time {
	at := c()
	return store.Time{Wall: at.Wall.UnixMilli(), Boot: at.Boot, Uptime: at.Uptime.Milliseconds(), Awake: at.Awake.Milliseconds()}
}

// Seconds returns t in Unix seconds, rounded up, as deadlines and expiries are
// shown. The zero time is 0.
func Seconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return ceilSeconds(t.UnixMilli())
}

func ceilSeconds(ms int64) int64 { return (ms + 999) / 1000 }

// timeOf converts a stored time, in which 0 is none.
func timeOf(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms).UTC()
}
