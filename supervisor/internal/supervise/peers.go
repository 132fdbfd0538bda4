package supervise

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

// peers tells which run a process is inside: ours, one nested in it, or none.
// The nearest root among the process and its ancestors decides.
type peers struct {
	self   registry.Entry
	record *registry.Record // set before any socket is served

	mu sync.Mutex
	// roots maps the processes at the top of a tree to its run. The keepers of the
	// operator's own commands map to "".
	roots   map[procgroup.Identity]string
	waits   map[string]time.Duration // by run
	checked map[string]bool          // the runs whose starts the kernel reports
	pruneAt int
}

func (p *peers) init(self registry.Entry, wait time.Duration) {
	p.self = self
	p.roots = map[procgroup.Identity]string{self.Supervisor: self.Run}
	p.waits = map[string]time.Duration{self.Run: wait}
	p.checked = map[string]bool{}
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

// ApprovalWait is as in [starts.Tree], like Runs and RunOf.
func (p *peers) ApprovalWait(run string) time.Duration { return p.approvalWait(run) }

func (p *peers) Runs() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	runs := slices.Compact(slices.Sorted(maps.Values(p.roots)))
	return slices.DeleteFunc(runs, func(run string) bool { return run == "" })
}

func (p *peers) RunOf(id procgroup.Identity) string {
	run, _ := p.traceProcess(id)
	return cmp.Or(run, p.self.Run)
}

func (p *peers) checkStarts(run string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.checked[run] = true
}

func (p *peers) startsChecked(run string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.checked[run]
}

// runOf returns the run that the process at the other end of conn is inside.
func (p *peers) runOf(conn net.Conn) (run string, ok bool) {
	run, _ = p.trace(conn)
	return run, run != ""
}

// trace is runOf, but also says whether the process is known to descend from us.
func (p *peers) trace(conn net.Conn) (run string, descends bool) {
	peer, err := registry.Peer(conn)
	if err != nil {
		return "", false
	}
	return p.traceProcess(peer)
}

func (p *peers) traceProcess(peer procgroup.Identity) (run string, descends bool) {
	if run, found := p.root(peer); found {
		return run, true
	}
	// Without a subreaper, an orphan that left its group is ours if it was seen in time.
	seen := p.record.Tree().Seen
	descends = slices.Contains(seen, peer)
	for ancestor := range registry.Lineage(peer) {
		if run, found := p.root(ancestor); found {
			return run, true
		}
		descends = descends || slices.Contains(seen, ancestor)
	}
	if descends {
		return p.self.Run, true
	}
	return "", false
}

func (p *peers) root(id procgroup.Identity) (run string, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	run, found = p.roots[id]
	return run, found
}

// isNested reports whether id is the guard or the supervisor of a nested run.
func (p *peers) isNested(id procgroup.Identity) bool {
	run, _ := p.root(id)
	return run != "" && id != p.self.Supervisor
}

// addNested confines what descends from inner's processes to inner's run.
func (p *peers) addNested(inner registry.Entry, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.addRoot(inner.Supervisor, inner.Run)
	p.addRoot(inner.Guard, inner.Run)
	p.waits[inner.Run] = wait
}

// startOutside starts a command that descends from us but is not in the run, so
// that a notifier may approve what it is told of.
func (p *peers) startOutside(cmd procgroup.Command) (*procgroup.Tree, error) {
	p.mu.Lock() // nothing that it starts is looked up before it is added
	defer p.mu.Unlock()
	tree, err := procgroup.Start(cmd)
	if err == nil {
		p.addRoot(tree.Handle().Keepers[0], "")
	}
	return tree, err
}

func (p *peers) addRoot(id procgroup.Identity, run string) {
	if len(p.roots) > p.pruneAt {
		maps.DeleteFunc(p.roots, func(id procgroup.Identity, run string) bool {
			if id.Alive() {
				return false
			}
			delete(p.waits, run)
			delete(p.checked, run)
			return true
		})
		p.pruneAt = 2*len(p.roots) + 64
	}
	p.roots[id] = run
}
