package protocol

import "golang.org/x/sys/unix"

// Unlike Linux's, this clock goes on while the host sleeps.
const clockCountingSleep = unix.CLOCK_MONOTONIC_RAW

// refuseInspection does nothing: macOS shows any process's first environment to
// its user.
func refuseInspection() {}
