package protocol

import (
	"sync"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
)

// An Outbox sends updates in order without ever making the sender wait. The reader
// may be suspended for days, and a deadline must fire meanwhile.
type Outbox struct {
	Link *launch.Link

	mu      sync.Mutex
	queue   []Update // the first is being sent
	sending sync.WaitGroup
}

// Put sends an update in the background.
func (o *Outbox) Put(n Update) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = append(o.queue, n)
	if len(o.queue) == 1 {
		o.sending.Go(func() { o.send(n) })
	}
}

func (o *Outbox) send(n Update) {
	for more := true; more; {
		_ = o.Link.Send(n) // if the reader is gone, its orders end
		o.mu.Lock()
		o.queue = o.queue[1:]
		more = len(o.queue) > 0
		if more {
			n = o.queue[0]
		}
		o.mu.Unlock()
	}
}

// Flush waits until all is sent. Nothing may be put meanwhile.
func (o *Outbox) Flush() { o.sending.Wait() }
