package procgroup

import (
	"os"
	"slices"
	"time"
)

// A Process is one row of the host's process table.
type Process struct {
	Identity
	Parent int    `json:"parent"` // PID
	Group  int    `json:"group"`
	Name   string `json:"name"` // chosen by the process: escape it before printing

	state      state
	serial     uint64 // its place among all that were made since boot, where the kernel tells
	threads    int
	cpu        time.Duration // where the table has it
	onlyForked bool          // it has executed no program of its own; likewise
	// A hidden process is one that /proc does not show. Its start time is zero,
	// and its hidden children cannot be listed.
	hidden     bool
	foundUnder Identity // a hidden process's parent, if known
}

// precedes reports whether p may have been made before other. A start time on macOS
// follows the wall clock, so there the serials decide.
func (p Process) precedes(other Process) bool {
	if p.serial != 0 && other.serial != 0 {
		return p.serial < other.serial
	}
	return p.Start <= other.Start
}

// unknownName is the Name of a process whose own cannot be read.
const unknownName = "unknown"

type state byte

const (
	running state = iota // or asleep, in a way that a signal ends
	blocked              // in the kernel, where a signal has to wait
	stopped
	exited // and not yet reaped
)

// A Table is the host's processes at about one moment. One reading serves any
// number of trees.
type Table struct {
	byPID    map[int]Process
	children map[int][]Process
	partial  bool // /proc may have left processes out
}

// ReadTable reads the host's process table.
func ReadTable() (*Table, error) {
	all, err := listProcesses()
	if err != nil {
		return nil, err
	}
	table := tableOf(all)
	table.partial = table.partial || procHides()
	return table, nil
}

// readDescendants reads only this process and those below it, so that its cost
// does not grow with the host's. It fails where the kernel cannot list children.
func readDescendants() (*Table, error) {
	var all []Process
	for queue := []int{os.Getpid()}; len(queue) > 0; queue = queue[1:] {
		p, err := lookup(queue[0])
		if err != nil && len(all) > 0 && ignoreGone(err) == nil {
			continue
		}
		if err != nil {
			return nil, err
		}
		children, err := childrenOf(p.PID)
		if err != nil && (len(all) == 0 || ignoreGone(gone(err)) != nil) {
			return nil, err
		}
		all, queue = append(all, p), append(queue, children...)
	}
	return tableOf(all), nil
}

func tableOf(all []Process) *Table {
	t := &Table{byPID: make(map[int]Process, len(all)), children: map[int][]Process{}}
	for _, p := range all {
		if p.hidden {
			t.partial = true
			continue
		}
		t.byPID[p.PID] = p
		t.children[p.Parent] = append(t.children[p.Parent], p)
	}
	return t
}

// Alive is [Identity.Alive] at the moment of the table.
func (t *Table) Alive(id Identity) bool {
	p, ok := t.find(id)
	if !ok {
		return t.partial && id.Alive()
	}
	return p.state != exited
}

// Children lists the live children of the process with that PID.
func (t *Table) Children(pid int) []Process { return live(t.children[pid]) }

// Processes lists the live processes of the tree that h names, each parent
// before its children. Unlike [Tree.Processes], it does not say if any may be missing.
func (t *Table) Processes(h Handle) []Process {
	members, _ := t.members(h, nil)
	return live(members)
}

func (t *Table) find(id Identity) (Process, bool) {
	p, ok := t.byPID[id.PID]
	return p, ok && p.Identity == id
}

func live(all []Process) []Process {
	return slices.DeleteFunc(slices.Clone(all), func(p Process) bool { return p.state == exited })
}
