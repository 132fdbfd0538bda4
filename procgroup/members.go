package procgroup

import (
	"errors"
	"os"
	"slices"
)

// A search finds the members of one tree in a table.
type search struct {
	*Table
	tree     Handle
	separate map[int]bool // PIDs whose subtrees belong to other trees
	visited  map[int]bool
	found    []Process
	err      error // why some members may be missing
}

// members lists a tree depth first, unreaped processes included. It leaves out
// the calling process, and the subtrees of the PIDs in separate. With an error
// it returns those that it could find.
func (t *Table) members(h Handle, separate map[int]bool) ([]Process, error) {
	s := &search{Table: t, tree: h, separate: separate, visited: map[int]bool{}}
	known := append([]Identity{h.Leader}, h.Seen...)
	for _, id := range slices.Concat(h.Keepers, known) {
		if p, ok := t.find(id); ok {
			s.visit(p)
		}
	}
	// While a keeper lives, everything in the cgroup descends from it, though
	// perhaps through hidden processes.
	kept := slices.ContainsFunc(h.Keepers, func(id Identity) bool {
		p, ok := t.find(id)
		return ok && p.state != exited
	})
	if !kept || t.partial {
		for pid := range h.cgroup().processes() {
			if p, ok := s.row(pid); ok {
				s.visit(p)
			}
		}
	}
	// A group's number is not reused while the group has a member, so one
	// member known to be ours vouches for the rest.
	inGroup := func(p Process) bool { return p.Group == h.Leader.PID }
	// Zero is the group of one whose leader is outside our PID namespace.
	if h.Leader.PID > 0 && (h.Containment == Group || !kept) && slices.ContainsFunc(s.found, inGroup) {
		for _, p := range t.byPID {
			if inGroup(p) {
				s.visit(p)
			}
		}
	}
	// A hidden process that has a member's PID may be that member. It is listed,
	// but nothing vouches for it, so neither it nor its children are signalled.
	for _, id := range known {
		if p, _ := s.row(id.PID); p.hidden && !kept && id.Visible() && !s.visited[id.PID] {
			s.visited[id.PID] = true
			s.found = append(s.found, p)
		}
	}
	return s.found, s.err
}

// row returns the process with that PID, whether it is in the table or hidden.
func (s *search) row(pid int) (Process, bool) {
	if p, ok := s.byPID[pid]; ok || !s.partial {
		return p, ok
	}
	p, _ := lookup(pid) // one that shows only now is left for the next table
	return p, p.hidden
}

func (s *search) visit(p Process) {
	isKeeper := slices.ContainsFunc(s.tree.Keepers, func(id Identity) bool { return id == p.Identity || p.hidden && id.PID == p.PID })
	if s.visited[p.PID] || s.separate[p.PID] && !isKeeper {
		return
	}
	s.visited[p.PID] = true
	if !isKeeper && p.PID != os.Getpid() {
		s.found = append(s.found, p)
	}
	children, err := s.childrenOf(p)
	if len(children) == 0 && err == nil {
		return
	}
	// The table is not read in an instant. Only if p still holds its PID was it
	// p that these rows named as their parent.
	now, nowErr := p.current()
	if nowErr != nil && !now.hidden {
		s.err = errors.Join(s.err, ignoreGone(nowErr))
		return
	}
	s.err = errors.Join(s.err, ignoreGone(err))
	for _, child := range children {
		if child.hidden || p.precedes(child) {
			s.visit(child)
		}
	}
}

// childrenOf returns p's children in the table, and those that are hidden.
func (s *search) childrenOf(p Process) ([]Process, error) {
	children := slices.Clip(s.children[p.PID])
	if !s.partial || p.hidden || p.state == exited {
		return children, nil
	}
	pids, err := childrenOf(p.PID)
	for _, pid := range pids {
		if child, _ := s.row(pid); child.hidden {
			child.Parent, child.foundUnder = p.PID, p.Identity
			children = append(children, child)
		}
	}
	return children, err
}
