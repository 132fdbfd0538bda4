package procgroup

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Handle is what another process needs to find a tree. It can be stored and
// sent, and a stale one finds nothing.
type Handle struct {
	Containment Containment `json:"containment"`
	// Keepers are the processes from which the whole tree descends. They are
	// not part of it.
	Keepers []Identity `json:"keepers"`
	Leader  Identity   `json:"leader,omitzero"`
	Cgroup  string     `json:"cgroup,omitzero"`
	// Seen are the descendants that Group containment has noticed.
	Seen []Identity `json:"seen,omitempty"`
}

// KeptBy reports whether id is one of the tree's keepers.
func (h Handle) KeptBy(id Identity) bool { return slices.Contains(h.Keepers, id) }

// watched reports whether every orphan of the tree comes to a keeper whose
// children can be listed.
func (h Handle) watched() bool {
	alive := false
	for _, keeper := range h.Keepers {
		p, err := keeper.current()
		if ignoreGone(err) != nil && p.state != exited {
			return false
		}
		alive = alive || err == nil && p.state != exited
	}
	return alive && h.Containment != Group
}

// cgroup returns the tree's cgroup, if it is one that a keeper made here.
func (h Handle) cgroup() cgroup {
	made := func(keeper Identity) bool { return keeper.Visible() && filepath.Base(h.Cgroup) == cgroupName(keeper) }
	if strings.HasPrefix(h.Cgroup, "/") && slices.ContainsFunc(h.Keepers, made) {
		return cgroup(h.Cgroup)
	}
	return ""
}

// A Tree is a process and all its descendants. Its methods may be called from
// any goroutine. Every tree must be stopped, also after its leader has exited.
type Tree struct {
	leader    *child      // nil unless this process started it
	keeper    *keeperLink // nil unless the tree came from Start
	adopted   bool        // this process is the tree's subreaper
	exited    <-chan struct{}
	changed   chan struct{}
	suspended chan syscall.Signal

	mu     sync.Mutex // guards handle and groups
	handle Handle
	groups ledGroups // nil unless this process tracks the tree

	control sync.Mutex // held for a whole Freeze, Thaw or Stop; guards the rest
	held    []Identity // stopped by Freeze, parents first
	result  *Result
}

// Find returns the tree that h names, for a process that did not start it.
func Find(h Handle) *Tree { return &Tree{handle: h} }

// Handle returns what another process needs to find the tree.
func (t *Tree) Handle() Handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.handle
}

// HandleChanged is poked when an owned tree's Handle has changed, which
// happens only under Group containment.
func (t *Tree) HandleChanged() <-chan struct{} { return t.changed }

// Exited is closed when the leader has exited; its descendants may live on.
// For a tree that was found or inherited it is never closed.
func (t *Tree) Exited() <-chan struct{} { return t.exited }

// Suspended delivers the signal each time one stops the leader of an owned tree
// under Group containment, whose terminal its caller has to manage.
func (t *Tree) Suspended() <-chan syscall.Signal { return t.suspended }

// Empty reports whether an owned tree is known to have no process left. The
// trees that this process has made with [Start] are no part of it.
func (t *Tree) Empty() bool { return t.adopted && (reaper.reapAll() || reaper.onlyKeepers()) }

// Processes lists the tree's live processes, each parent before its children.
// With an error, the list may lack some.
func (t *Tree) Processes() ([]Process, error) {
	members, err := t.members()
	return live(members), err
}

// Signal sends sig to the leader alone.
func (t *Tree) Signal(sig syscall.Signal) error {
	h := t.Handle()
	if h.Containment == Group {
		_, _ = t.members() // notes its children, which the signal may orphan
	}
	return h.Leader.Signal(sig)
}

// SignalGroup sends sig to the processes of the tree that share the leader's
// process group, as a terminal does for a key.
func (t *Tree) SignalGroup(sig syscall.Signal) error {
	members, err := t.Processes()
	leader := t.Handle().Leader
	group := leader.PID
	if p, err := leader.current(); err == nil || p.hidden {
		group = p.Group
	}
	for _, p := range members {
		if p.Group == group {
			err = errors.Join(err, ignoreGone(p.Signal(sig)))
		}
	}
	return err
}

// table reads as little as it can of the host's table. A subreaper's tree all
// descends from it, and many of them may be looking at once.
func (t *Tree) table() (*Table, error) {
	if t.adopted && !procHides() {
		if table, err := readDescendants(); err == nil {
			return table, nil
		}
	}
	return ReadTable()
}

// members reads the table and lists the tree, unreaped processes included.
func (t *Tree) members() ([]Process, error) {
	table, err := t.table()
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	h, now := t.handle, time.Now().Round(0) // the wall clock, which counts sleep
	if t.groups != nil {
		h.Seen = slices.Concat(h.Seen, t.groups.members(table, now))
	}
	members, err := table.members(h, reaper.keepers())
	if t.groups != nil {
		t.groups.note(members, now)
	}
	// With no subreaper to collect them, orphans are ours only if remembered.
	if !t.adopted {
		seen := identities(members)
		for _, id := range t.handle.Seen {
			if _, listed := table.find(id); !listed && id.Alive() {
				seen = append(seen, id) // noticed since this table was read
			}
		}
		slices.SortFunc(seen, func(a, b Identity) int { return a.PID - b.PID })
		if !slices.Equal(seen, t.handle.Seen) {
			t.handle.Seen = seen
			offer(t.changed, struct{}{})
		}
	}
	return members, err
}

// among lists the live members among the given PIDs, parents first, without
// reading the whole table. It misses those with an ancestor outside the set.
func (t *Tree) among(pids map[int]bool) []Process {
	h := t.Handle()
	var rows []Process
	for _, keeper := range h.Keepers {
		if p, err := keeper.current(); err == nil {
			rows = append(rows, p)
		}
	}
	for pid := range pids {
		if p, err := lookup(pid); err == nil {
			rows = append(rows, p)
		}
	}
	return tableOf(rows).Processes(h)
}

// sweep calls visit for each live process of the tree, parents first, and
// returns the tree's members, unreaped ones included.
func (t *Tree) sweep(visit func(Process)) ([]Process, error) {
	members, err := t.members()
	for _, p := range live(members) {
		visit(p)
	}
	return members, err
}

// chase calls visit for orphans among the host's newest processes. One that
// keeps forking and exiting is gone long before a table has been read, but it
// is always among the newest.
func (t *Tree) chase(visit func(Process)) {
	const rounds, window = 16, 4
	keepers, separate := t.Handle().Keepers, reaper.keepers()
	for range rounds {
		newest := newestPID()
		for pid := newest; pid > max(1, newest-window); pid-- {
			p, err := lookup(pid)
			if err != nil || p.state == exited || separate[pid] || slices.Contains(keepers, p.Identity) {
				continue
			}
			if slices.ContainsFunc(keepers, func(k Identity) bool { return k.PID == p.Parent && k.Alive() }) && !isThread(pid) {
				visit(p)
			}
		}
	}
}

func identities(processes []Process) []Identity {
	ids := make([]Identity, len(processes))
	for i, p := range processes {
		ids[i] = p.Identity
	}
	return ids
}
