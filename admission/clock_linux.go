package admission

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	uptimeClock = unix.CLOCK_BOOTTIME
	awakeClock  = unix.CLOCK_MONOTONIC
)

func readBootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// readOffsets returns how far this process's time namespace shifts each clock.
func readOffsets() (uptime, awake time.Duration, err error) {
	text, err := os.ReadFile("/proc/self/timens_offsets")
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) { // no time namespaces, or a sandbox
		return 0, 0, nil
	}
	uptime, awake = parseOffsets(string(text))
	return uptime, awake, err
}

func parseOffsets(text string) (uptime, awake time.Duration) {
	for row := range slices.Chunk(strings.Fields(text), 3) {
		if len(row) < 3 {
			break
		}
		seconds, _ := strconv.ParseInt(row[1], 10, 64) // the kernel wrote them
		nanoseconds, _ := strconv.ParseInt(row[2], 10, 64)
		switch offset := time.Duration(seconds)*time.Second + time.Duration(nanoseconds); row[0] {
		case "boottime":
			uptime = offset
		case "monotonic":
			awake = offset
		}
	}
	return uptime, awake
}
