package launch

import (
	"os"
	"strconv"
	"strings"
	"sync"
)

// Values of oom_score_adj, each point of which counts as a thousandth of the
// memory that has run out.
const (
	oomExempt = -1000
	oomMost   = 1000
	// oomLead outweighs a helper of 20 MB under a limit of 40 MB. With no more
	// than that, a stranger that holds most of the host's memory still goes first.
	oomLead = 500
)

// oomScore is this process's oom_score_adj. A helper opens it at once, because
// a process that has refused inspection can no longer open it for writing.
var oomScore = sync.OnceValues(func() (*os.File, error) { return os.OpenFile("/proc/self/oom_score_adj", os.O_RDWR, 0) })

// Expendable calls fork, and has the kernel kill the new process and its
// descendants before this one when memory runs out. Otherwise a helper, being
// larger than each of many small workers, would go first and leave them running.
//
// The child inherits a score that is raised just for the fork, so it has no
// moment without it. Calls must not overlap with any other fork.
func Expendable(fork func() (int, error)) (int, error) {
	file, err := oomScore()
	if err != nil {
		return fork() // the system has no such score, or lets nobody set it
	}
	var text [16]byte
	n, _ := file.ReadAt(text[:], 0) // a failure leaves no number
	own, err := strconv.Atoi(strings.TrimSpace(string(text[:n])))
	if err != nil || own == oomExempt {
		return fork()
	}
	// The kernel refuses only a score below a floor that root has set.
	set := func(score int) { _, _ = file.WriteAt([]byte(strconv.Itoa(score)), 0) }
	set(min(own+oomLead, oomMost))
	pid, err := fork()
	set(own)
	if own+oomLead > oomMost {
		set(oomMost - oomLead) // no room is left above, as in a deeply nested tree
	}
	return pid, err
}
