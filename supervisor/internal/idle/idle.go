// Package idle tells a tree that works from one that only waits.
package idle

import (
	"errors"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// A waiting Node process uses 0.01% of a core with a one-second timer, 0.1%
// with a 100 ms timer and 0.7% with a 10 ms one.
const (
	busyPercent = 2
	// leastCPU is three clock ticks. User and system time are each rounded, so
	// two can appear at once with next to nothing used.
	leastCPU = 30 * time.Millisecond
	// wakeUp is the size of the eventfd write and read by which an event loop
	// wakes itself.
	wakeUp = 8
	// trickle is the bytes per second that a process may read and still be
	// idle. Runtimes reread their own limits from /proc and /sys.
	trickle = 32
)

// Usage is what one process has used since it started.
type Usage struct {
	CPU time.Duration
	IO  procgroup.IO
	// Ran stands in for IO if the process refuses inspection, as ssh-agent does.
	// It may be writing whenever it runs at all.
	Ran time.Duration
	// Unknown is set if the process could not be read. It is not taken for idle.
	Unknown bool
}

// UsageOf reads a process.
func UsageOf(p procgroup.Process) Usage {
	cpu, err := p.CPUTime()
	if err != nil {
		return Usage{Unknown: true}
	}
	io, err := p.IOCounts()
	if err == nil || errors.Is(err, errors.ErrUnsupported) { // macOS goes by CPU time alone
		return Usage{CPU: cpu, IO: io}
	}
	ran, err := p.RunTime()
	return Usage{CPU: cpu, Ran: ran, Unknown: err != nil}
}

// A Sample is the state of a tree at one moment.
type Sample struct {
	Processes  map[procgroup.Identity]Usage
	Admissions int64
}

// A Meter measures how long a tree has gone without progress.
type Meter struct {
	last Sample
	idle time.Duration
	cpu  time.Duration // used during idle
}

// Observe takes a sample made elapsed after the last, and returns the time
// since the last progress.
func (m *Meter) Observe(now Sample, elapsed time.Duration) time.Duration {
	progress := now.Admissions != m.last.Admissions
	var cpu time.Duration
	for id, usage := range now.Processes {
		before := m.last.Processes[id]
		cpu += max(0, usage.CPU-before.CPU)
		progress = progress || usage.Unknown || usage.Ran != before.Ran || moved(before.IO, usage.IO, elapsed)
	}
	m.last = now
	m.idle += elapsed
	m.cpu += cpu
	// The first catches a burst, and the second slow work that ticks round away.
	if progress || busy(cpu, elapsed) || busy(m.cpu, m.idle) {
		m.idle, m.cpu = 0, 0
	}
	return m.idle
}

func busy(cpu, elapsed time.Duration) bool {
	return cpu >= leastCPU && cpu >= elapsed*busyPercent/100
}

// moved reports whether a process read or wrote more than waiting takes.
func moved(before, now procgroup.IO, elapsed time.Duration) bool {
	read, written := now.BytesRead-before.BytesRead, now.BytesWritten-before.BytesWritten
	if read >= wakeUp && written == wakeUp*(now.Writes-before.Writes) {
		read, written = read-min(read, written), 0
	}
	return written > 0 || float64(read) > trickle*max(1, elapsed.Seconds())
}
