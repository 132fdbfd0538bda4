// Package hostile holds process trees that are hard to stop, and the two
// instruments that judge a stop: a [Lifeline], which shows whether any process
// of a tree is left, and a [Bystander], which shows whether anything else was
// signalled. The drill and the acceptance tests share them.
//
// Only a POSIX shell is assumed. What a shell cannot do portably, such as
// starting a session, is a trick performed by a player: any command line that
// hands its further arguments to [Play].
package hostile

import (
	"fmt"
	"strings"
	"time"
)

// Life is how long a tree's processes last if nothing stops them. It is longer
// than any check waits, so dying of old age cannot pass for a stop.
const Life = 2 * time.Minute

// Tree is a shell script that builds a process tree.
type Tree struct {
	Name string
	// Leaves is how many processes report on the lifeline once the tree is formed.
	Leaves int
	// LeavesGroup is set if a signal to the executor's process group misses
	// some of the tree.
	LeavesGroup bool
	// Orphans is set if a process both leaves the group and loses its parent.
	// Only a containment that proves its stop promises to find those.
	Orphans bool
	// Exits is set if the executor exits 0 by itself once the tree is formed.
	Exits bool

	// In a script, "$@" is the player, nap reports and then sleeps, and formed
	// waits until Ready has seen every report.
	script string
}

// Trees returns every tree.
func Trees() []Tree {
	return []Tree{
		{Name: "plain tree", Leaves: 3, script: `nap & (nap & nap); exit`},
		{Name: "ignores TERM", Leaves: 2, script: `trap '' TERM; nap & nap`},
		{Name: "only a child ignores TERM", Leaves: 1, script: `(trap '' TERM; nap) & wait`},
		{Name: "deep chain", Leaves: 1, script: `down() { [ $1 = 0 ] && nap; down $(($1 - 1)) & wait; }; down 40`},
		{Name: "own group", Leaves: 1, LeavesGroup: true, script: `"$@" group & wait`},
		{Name: "own session", Leaves: 1, LeavesGroup: true, script: `"$@" session & wait`},
		{Name: "misleading name", Leaves: 1, LeavesGroup: true, script: `"$@" rename & wait`},
		{Name: "stopped child", Leaves: 2, LeavesGroup: true, script: `"$@" stop & nap`},
		{Name: "daemon with an empty environment", Leaves: 2, LeavesGroup: true, Orphans: true,
			script: `(trap '' HUP; env -i "$@" session &); nap`},
		{Name: "moving target", Leaves: 2, LeavesGroup: true, Orphans: true, script: `"$@" hop & nap`},
		{Name: "starts daemons during the stop", Leaves: 1, LeavesGroup: true, Orphans: true, script: `"$@" heirs & wait`},
		{Name: "leader exits", Leaves: 2, LeavesGroup: true, Orphans: true, Exits: true,
			script: `nap & "$@" session & formed; exit 0`},
	}
}

// Together returns one tree that holds all those that keep running and that
// the containment promises to stop.
func Together(orphans bool) Tree {
	all := Tree{Name: "all at once", LeavesGroup: true, Orphans: orphans}
	var script strings.Builder
	for _, tree := range Trees() {
		if !tree.Exits && (orphans || !tree.Orphans) {
			fmt.Fprintf(&script, "(%s) &\n", tree.script)
			all.Leaves += tree.Leaves
		}
	}
	all.script = script.String() + "wait"
	return all
}

// Script returns a tree of one's own. It is written like those of [Trees]: the
// lifeline is descriptor 3, "$@" is the player, and the function nap reports
// on the lifeline and then sleeps.
func Script(leaves int, script string) Tree {
	return Tree{Name: "script", Leaves: leaves, script: script}
}

// Command returns the command line that builds the tree on a lifeline.
func (t Tree) Command(line *Lifeline, player []string) []string {
	prelude := fmt.Sprintf(`exec 3>"$0"
echo "$$ $PPID" >&3
nap() { echo >&3; exec sleep %d; }
formed() { until [ -e "$0%s" ] || [ $((tries += 1)) -gt 5000 ]; do sleep 0.02; done; }
`, int(Life.Seconds()), formedSuffix)
	return append([]string{"/bin/sh", "-c", prelude + t.script, line.Path}, player...)
}

// Workers returns a tree of orphans that ignore TERM and hold 2 MB each. Every
// one is smaller than a deadbolt process, which is what the OOM killer goes by.
func Workers(count int) Tree {
	return Script(1, fmt.Sprintf(`trap '' TERM
for i in $(seq %d); do (dd if=/dev/zero bs=2048k count=1 2>/dev/null | sleep %d &); done; nap`, count, int(Life.Seconds())))
}
