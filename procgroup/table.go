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
	threads    int
	cpu        time.Duration // where the table has it
	onlyForked bool          // it has executed no program of its own; likewise
}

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
}

// ReadTable reads the host's process table.
func ReadTable() (*Table, error) {
	all, err := listProcesses()
	if err != nil {
		return nil, err
	}
	return tableOf(all), nil
}

func tableOf(all []Process) *Table {
	t := &Table{byPID: make(map[int]Process, len(all)), children: map[int][]Process{}}
	for _, p := range all {
		t.byPID[p.PID] = p
		t.children[p.Parent] = append(t.children[p.Parent], p)
	}
	return t
}

// Alive reports whether the table has id, not yet exited.
func (t *Table) Alive(id Identity) bool {
	p, ok := t.find(id)
	return ok && p.state != exited
}

// Children lists the live children of the process with that PID.
func (t *Table) Children(pid int) []Process { return live(t.children[pid]) }

// Processes lists the live processes of the tree that h names, each parent
// before its children.
func (t *Table) Processes(h Handle) []Process { return live(t.members(h, nil)) }

func (t *Table) find(id Identity) (Process, bool) {
	p, ok := t.byPID[id.PID]
	return p, ok && p.Identity == id
}

// members lists a tree depth first, unreaped processes included. It leaves out
// the calling process, and the subtrees of the PIDs in aside.
func (t *Table) members(h Handle, aside map[int]bool) []Process {
	var found []Process
	seen, me := map[int]bool{}, os.Getpid()
	var visit func(Process)
	visit = func(p Process) {
		keeper := h.KeptBy(p.Identity)
		if seen[p.PID] || aside[p.PID] && !keeper {
			return
		}
		seen[p.PID] = true
		if !keeper && p.PID != me {
			found = append(found, p)
		}
		children := t.children[p.PID]
		if len(children) == 0 {
			return
		}
		// The table is not read in an instant. Only if p still holds its PID
		// was it p that these rows named as their parent.
		if _, err := p.current(); err != nil {
			return
		}
		for _, child := range children {
			if child.Start >= p.Start {
				visit(child)
			}
		}
	}
	for _, id := range slices.Concat(h.Keepers, []Identity{h.Leader}, h.Seen) {
		if p, ok := t.find(id); ok {
			visit(p)
		}
	}
	// While a keeper lives, everything in the cgroup descends from it.
	kept := slices.ContainsFunc(h.Keepers, t.Alive)
	if !kept {
		for pid := range h.cgroup().processes() {
			if p, ok := t.byPID[pid]; ok {
				visit(p)
			}
		}
	}
	// A group's number is not reused while the group has a member, so one
	// member known to be ours vouches for the rest.
	inGroup := func(p Process) bool { return p.Group == h.Leader.PID }
	// Zero is the group of one whose leader is outside our PID namespace.
	if h.Leader.PID > 0 && (h.Containment == Group || !kept) && slices.ContainsFunc(found, inGroup) {
		for _, p := range t.byPID {
			if inGroup(p) {
				visit(p)
			}
		}
	}
	return found
}

func live(all []Process) []Process {
	return slices.DeleteFunc(slices.Clone(all), func(p Process) bool { return p.state == exited })
}
