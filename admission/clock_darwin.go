package admission

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	uptimeClock = unix.CLOCK_MONOTONIC_RAW
	awakeClock  = unix.CLOCK_UPTIME_RAW
)

func readBootID() (string, error) { return unix.Sysctl("kern.bootsessionuuid") }

func readOffsets() (uptime, awake time.Duration, err error) { return 0, 0, nil }
