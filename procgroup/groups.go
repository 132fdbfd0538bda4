package procgroup

import "time"

// groupMemory is how long a PID is taken for that of a member's group after the last
// sign of either. That is longer than the pause between two looks, and far less than
// the kernel takes to come round to the same PID again.
const groupMemory = 3 * time.Second

// ledGroups remembers the process groups that a tree's members lead, or may have
// come to lead since they were seen. An agent gives each shell call a session of its
// own, and what that shell leaves running is then known by nothing but its group.
//
// It is never stored, as its numbers soon pass to strangers.
type ledGroups map[int]ledGroup

type ledGroup struct {
	leader Identity
	seen   time.Time
}

// members returns the processes of the table that are in the groups.
func (g ledGroups) members(table *Table, now time.Time) (found []Identity) {
	for number, group := range g {
		holder, held := table.byPID[number]
		if held && holder.Identity != group.leader || now.Sub(group.seen).Abs() > groupMemory {
			delete(g, number)
		}
	}
	for _, p := range table.byPID {
		if _, ours := g[p.Group]; ours {
			found = append(found, p.Identity)
		}
	}
	return found
}

// note takes in the tree's members. A group's number is not reused while it has one.
func (g ledGroups) note(members []Process, now time.Time) {
	for _, p := range members {
		g[p.PID] = ledGroup{p.Identity, now}
		if group, ours := g[p.Group]; ours {
			g[p.Group] = ledGroup{group.leader, now}
		}
	}
}
