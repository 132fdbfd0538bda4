package procgroup

import (
	"slices"
	"time"
)

// A Program is what a process is running. What cannot be read is left empty.
type Program struct {
	File string // the executable, with its links resolved where the system does so
	Args []string
	Env  []string // as it was at the start; nil only if unknown
	Dir  string
	// Lone is true if the process is known to have one thread. So has one that is
	// between fork and exec, and the rest of this may then be its parent's.
	Lone bool
}

// Program returns what the process is running now.
func (id Identity) Program() Program { return programOf(id.PID) }

// Arrivals finds a tree's new processes, cheaply enough to be asked many times a
// second. The zero value is ready, and begins with the processes younger than this one.
type Arrivals struct {
	arrivals
	// rested holds how long each process of tree had run at the time listed. While
	// none runs longer, none has started anything.
	tree    *Tree
	rested  map[Identity]time.Duration
	listed  time.Time
	skipped bool // the last call found it at rest
}

// A tree at work is listed this often, to see whether it has come to rest, unless it is larger than that.
const relistEvery, maxResting = time.Second, 256

// Next returns the processes that have begun since the last call, and whose arguments
// are wanted. One that executes another program later is found again when that starts
// a thread. It may return a process twice, or a stranger's. The tree may be nil.
func (a *Arrivals) Next(tree *Tree, wanted func(args []string) bool) []Identity {
	if tree == a.tree && a.atRest() {
		a.skipped = true
		return nil
	}
	wasResting := tree != nil && tree == a.tree && a.skipped
	a.tree, a.rested, a.skipped = tree, nil, false
	if tree != nil && time.Since(a.listed) >= relistEvery {
		a.listed, a.rested = time.Now(), runTimes(tree)
	}
	if wasResting {
		return a.resume(tree, wanted)
	}
	return a.next(wanted)
}

func (a *Arrivals) atRest() bool {
	for id, before := range a.rested {
		if now, err := runTime(Process{Identity: id}); err != nil || now != before {
			return false
		}
	}
	return len(a.rested) > 0
}

// runTimes returns nil unless it has the time of every process of the tree.
func runTimes(tree *Tree) map[Identity]time.Duration {
	members, err := tree.Processes()
	if err != nil || len(members) > maxResting {
		return nil
	}
	times := map[Identity]time.Duration{}
	for _, p := range members {
		times[p.Identity], _ = runTime(p) // a failure shows again in atRest
	}
	members, err = tree.Processes() // one may have forked before its time was read
	if err != nil || slices.ContainsFunc(members, func(p Process) bool { _, known := times[p.Identity]; return !known }) {
		return nil
	}
	return times
}
