package procgroup

import (
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

func cpuTime(p Process) (time.Duration, error) {
	if p.hidden {
		return 0, errHidden
	}
	return p.cpu, nil
}

// runTime reads the clock that clock_getcpuclockid(3) names, as anyone may.
func runTime(p Process) (time.Duration, error) {
	const schedulerClock = 2
	var used unix.Timespec
	err := unix.ClockGettime(int32(^p.PID<<3|schedulerClock), &used)
	return time.Duration(used.Nano()), err
}

// ioCounts reads the file itself, because gopsutil gives the bytes that reached
// a disk but not those that went through pipes, terminals and caches.
func ioCounts(p Process) (io IO, err error) {
	var buf [512]byte
	text, err := readSmall("/proc/"+strconv.Itoa(p.PID)+"/io", buf[:])
	if err == nil {
		const format = "rchar: %d\nwchar: %d\nsyscr: %d\nsyscw: %d"
		_, err = fmt.Sscanf(string(text), format, &io.BytesRead, &io.BytesWritten, &io.Reads, &io.Writes)
	}
	return io, err
}
