package protocol

import (
	"golang.org/x/sys/unix"
)

const clockCountingSleep = unix.CLOCK_BOOTTIME

// refuseInspection closes this process's files in /proc, and ptrace, to all but
// root. A child gets the usual rights back when it executes.
func refuseInspection() {
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // fails only for a bad argument
}
