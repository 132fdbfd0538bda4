package procgroup

import (
	"cmp"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/internal/xnu"
)

var ticksPerSecond = sync.OnceValues(func() (uint64, error) { return unix.SysctlUint64("hw.tbfrequency") })

// usageOf asks the kernel itself. Without cgo, gopsutil would start ps for each reading.
func usageOf(p Process) (*xnu.Usage, error) {
	const callPIDRusage, flavorV1 = 9, 1
	var usage xnu.Usage
	_, err := procInfo(callPIDRusage, p.PID, flavorV1, 0, usage[:])
	return &usage, gone(err)
}

func cpuTime(p Process) (time.Duration, error) {
	usage, err := usageOf(p)
	rate, rateErr := ticksPerSecond()
	if err != nil || rateErr != nil {
		return 0, cmp.Or(err, rateErr)
	}
	return usage.CPU(rate), nil
}

func residentSize(p Process) (uint64, error) {
	usage, err := usageOf(p)
	return usage.Resident(), err
}

func fullName(p Process) string { return filepath.Base(cmp.Or(programOf(p.PID).File, p.Name)) }

func runTime(Process) (time.Duration, error) { return 0, errors.ErrUnsupported }
func ioCounts(Process) (IO, error)           { return IO{}, errors.ErrUnsupported }

func memory(p Process) int64 {
	size, _ := residentSize(p) // it fails once p is gone
	return int64(size)
}

func memoryShare(p Process) int64 { return memory(p) }
