package procgroup

import (
	"errors"
	"time"
)

func cpuTime(p Process) (time.Duration, error) {
	times, err := p.stats().Times()
	if err != nil {
		return 0, err
	}
	return time.Duration((times.User + times.System) * float64(time.Second)), nil
}

func runTime(Process) (time.Duration, error) { return 0, errors.ErrUnsupported }
func ioCounts(Process) (IO, error)           { return IO{}, errors.ErrUnsupported }

func memory(p Process) int64 {
	size, _ := p.ResidentSize() // it fails once p is gone
	return int64(size)
}

func memoryShare(p Process) int64 { return memory(p) }
