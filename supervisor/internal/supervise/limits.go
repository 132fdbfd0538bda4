package supervise

import (
	"context"
	"fmt"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// limitInterval is the time between looks at a tree's size, which decides how far it can overshoot.
const limitInterval = 50 * time.Millisecond

// watchLimits stops a tree that has too many processes or too much memory. It gives
// no grace, in which the tree would go on growing.
func (s *supervision) watchLimits(context.Context) error {
	if s.MaxProcesses == 0 && s.MaxMemory == 0 {
		return nil
	}
	for interval := limitInterval; protocol.Sleep(s.work, interval); {
		tree := s.active.Load()
		if tree == nil {
			continue
		}
		began := time.Now()
		end := s.exceeded(tree.Tree)
		if end.Reason != "" {
			end.Now = true
			s.post(event{kind: stopOrdered, end: end})
			break
		}
		// A large tree takes long to read, and must not cost a whole core.
		interval = min(max(limitInterval, 4*time.Since(began)), time.Second)
	}
	return nil
}

// exceeded returns the ending that the tree's size calls for, if any.
func (s *supervision) exceeded(tree *procgroup.Tree) protocol.Ending {
	processes, _ := tree.Processes() // those that are known count
	if s.MaxProcesses > 0 && len(processes) > s.MaxProcesses && atOnce(processes, s.MaxProcesses+1) {
		detail := fmt.Sprintf("%d processes, and --max-processes is %d", len(processes), s.MaxProcesses)
		return protocol.Ending{Reason: outcome.ProcessLimit, Detail: detail}
	}
	if s.MaxMemory == 0 {
		return protocol.Ending{}
	}
	// The first reading is quick, but too high where pages are shared. The second can be too
	// high if a process exits meanwhile and leaves its share to the others, so it is taken twice.
	var used int64
	var largest procgroup.Process
	quick, exact := procgroup.Process.Memory, procgroup.Process.MemoryShare
	for _, read := range []func(procgroup.Process) int64{quick, exact, exact} {
		used, largest = total(processes, read)
		if used <= s.MaxMemory {
			return protocol.Ending{}
		}
	}
	detail := fmt.Sprintf("%d MiB, the most in %s, and --max-memory is %d MiB", (used+1<<20-1)>>20, largest.Name, s.MaxMemory>>20)
	return protocol.Ending{Reason: outcome.MemoryLimit, Detail: detail}
}

// atOnce reports whether n of the processes still run. A list is not made in an
// instant, so it can hold some that never ran together.
func atOnce(processes []procgroup.Process, n int) bool {
	for _, p := range processes {
		if n > 0 && p.Alive() {
			n--
		}
	}
	return n == 0
}

func total(processes []procgroup.Process, read func(procgroup.Process) int64) (sum int64, largest procgroup.Process) {
	var most int64
	for _, p := range processes {
		size := read(p)
		sum += size
		if size > most {
			most, largest = size, p
		}
	}
	return sum, largest
}
