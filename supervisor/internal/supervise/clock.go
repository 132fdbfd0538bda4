package supervise

import (
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// A leaseClock counts a lease as its store does: a shared store's time goes on
// while this host sleeps, and a local store's does not.
type leaseClock struct{ countsSleep bool }

func (c leaseClock) Now() time.Time {
	if c.countsSleep {
		return time.Unix(0, int64(protocol.Now().SinceBoot))
	}
	return time.Now()
}

func (c leaseClock) After(d time.Duration) <-chan time.Time {
	if c.countsSleep {
		d = min(d, protocol.SafetyNet)
	}
	return time.After(d)
}

// A runningClock leaves out the time for which this process was frozen, as it
// is while an enclosing run is paused. It must be read at least every step.
type runningClock struct {
	step time.Duration

	mu         sync.Mutex
	read, time time.Time
}

func (c *runningClock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	gap := time.Since(c.read)
	if gap > 2*c.step {
		gap = c.step
	}
	c.read, c.time = time.Now(), c.time.Add(gap)
	return c.time
}

func (c *runningClock) After(d time.Duration) <-chan time.Time { return time.After(min(d, c.step)) }
