package registry

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// RemoveStraySockets removes the control sockets of supervisors that were killed
// after they had withdrawn their entries. One that has an entry marks a lost run.
func RemoveStraySockets() {
	f := private()
	me, err := procgroup.Self()
	if err != nil || f.check() != nil {
		return
	}
	dir, err := os.Open(f.path)
	if err != nil {
		return
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1) // any that is missed only stays

	// An identity is a PID, a start time, and the namespace and boot in which they count.
	here := strings.SplitN(me.String(), "-", 3)[2]
	for _, name := range names {
		supervisor, isSocket := strings.CutSuffix(name, controlSuffix)
		digits, _, _ := strings.Cut(supervisor, "-")
		pid, _ := strconv.Atoi(digits)
		entered := func(other string) bool { return strings.HasSuffix(other, "."+supervisor+entrySuffix) }
		if isSocket && strings.HasSuffix(supervisor, "-"+here) && isFree(pid) && !slices.ContainsFunc(names, entered) {
			_ = syscall.Unlink(filepath.Join(f.path, name)) // another process may have been first
		}
	}
}
