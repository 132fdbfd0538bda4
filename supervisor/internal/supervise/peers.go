package supervise

import (
	"maps"
	"net"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

// peers tells which run a process is inside: ours, one nested in it, or none.
// The nearest landmark among the process and its ancestors decides.
type peers struct {
	self registry.Entry

	mu sync.Mutex
	// landmarks maps the deadbolt processes of nested runs to those runs, and
	// the keepers of the operator's own commands to "".
	landmarks map[procgroup.Identity]string
	waits     map[string]time.Duration // by run
	pruneAt   int
}

func (p *peers) init(self registry.Entry, wait time.Duration) {
	p.self, p.landmarks, p.waits = self, map[procgroup.Identity]string{}, map[string]time.Duration{self.Run: wait}
}

// approvalWait returns how long a call of run may be held for an approval.
func (p *peers) approvalWait(run string) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if wait, ok := p.waits[run]; ok {
		return wait
	}
	return p.waits[p.self.Run]
}

// runOf returns the run that the process at the other end of conn is inside.
func (p *peers) runOf(conn net.Conn) (run string, ok bool) {
	peer, err := registry.Peer(conn)
	if err != nil {
		return "", false
	}
	if run, found := p.landmark(peer); found {
		return run, run != ""
	}
	for ancestor := range peer.Ancestors() {
		if run, found := p.landmark(ancestor); found {
			return run, run != ""
		}
	}
	return "", false
}

func (p *peers) landmark(id procgroup.Identity) (run string, found bool) {
	if id == p.self.Supervisor {
		return p.self.Run, true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	run, found = p.landmarks[id]
	return run, found
}

func (p *peers) isNested(id procgroup.Identity) bool {
	run, _ := p.landmark(id)
	return run != ""
}

// addNested confines what descends from inner's processes to inner's run.
func (p *peers) addNested(inner registry.Entry, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mark(inner.Supervisor, inner.Run)
	p.mark(inner.Guard, inner.Run)
	p.waits[inner.Run] = wait
}

// startOutside starts a command that descends from us but is not in the run, so
// that a notifier may approve what it is told of.
func (p *peers) startOutside(cmd procgroup.Command) (*procgroup.Tree, error) {
	p.mu.Lock() // nothing that it starts is looked up before it is marked
	defer p.mu.Unlock()
	tree, err := procgroup.Start(cmd)
	if err == nil {
		p.mark(tree.Handle().Keepers[0], "")
	}
	return tree, err
}

func (p *peers) mark(id procgroup.Identity, run string) {
	if len(p.landmarks) > p.pruneAt {
		maps.DeleteFunc(p.landmarks, func(id procgroup.Identity, run string) bool {
			if id.Alive() {
				return false
			}
			delete(p.waits, run)
			return true
		})
		p.pruneAt = 2*len(p.landmarks) + 64
	}
	p.landmarks[id] = run
}
