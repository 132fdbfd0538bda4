package sqlite

import (
	"time"

	"golang.org/x/sys/unix"
)

// nap can sleep for less than the millisecond to which Go rounds an idle
// process's timers on Linux. A signal may cut it short, which does no harm.
func nap(d time.Duration) {
	if d >= 2*time.Millisecond {
		time.Sleep(d) // which keeps no thread busy
		return
	}
	_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(d))), nil)
}
