package procgroup

import "time"

// A PID is taken for that of a member's group until looksMissed tables in a row have had no
// sign of either, as one that is read during a fork may lack both, or until groupMemory has
// passed. That is far less than the kernel takes to come round to the same PID again.
const (
	looksMissed = 2
	groupMemory = 3 * time.Second
)

// ledGroups remembers the process groups that a tree's members lead, or may have
// come to lead since they were seen. An agent gives each shell call a session of its
// own, and what that shell leaves running is then known by nothing but its group.
//
// It is never stored, as its numbers soon pass to strangers.
type ledGroups map[int]ledGroup

type ledGroup struct {
	leader Identity
	seen   time.Time
	looks  int // since then
}

// members returns the processes of the table that are in the groups.
func (g ledGroups) members(table *Table, now time.Time) (found []Identity) {
	for number, group := range g {
		holder, held := table.byPID[number]
		group.looks++
		g[number] = group
		if held && holder.Identity != group.leader || group.looks > looksMissed || now.Sub(group.seen).Abs() > groupMemory {
			delete(g, number)
		}
	}
	for _, p := range table.byPID {
		_, ours := g[p.Group]
		if ours {
			found = append(found, p.Identity)
		}
	}
	return found
}

// note takes in the tree's members. A group's number is not reused while it has one.
func (g ledGroups) note(members []Process, now time.Time) {
	for _, p := range members {
		g[p.PID] = ledGroup{leader: p.Identity, seen: now}
		group, ours := g[p.Group]
		if ours {
			g[p.Group] = ledGroup{leader: group.leader, seen: now}
		}
	}
}
