package registry

import (
	"bytes"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// A Candidate is a supervisor whose run this process may be inside. Only that
// supervisor can say that it is not.
type Candidate struct {
	// Socket is its gate socket. It is a bare name if no file was found.
	Socket string
	// MayBeOver is set if the supervisor may have ended its run and closed its
	// sockets. Otherwise one that cannot be reached counts as enclosing.
	MayBeOver bool
}

// Candidates yields the supervisors above this process, nearest first. They are
// known by what the kernel keeps, so removing or hiding files loses none. Most
// callers want only the nearest, so it looks no further than it is asked to.
func Candidates() (iter.Seq[Candidate], error) {
	me, err := procgroup.Self()
	return func(yield func(Candidate) bool) {
		seen := map[string]bool{}
		for c := range traces(me) {
			name := filepath.Base(c.Socket)
			if !seen[name] && !yield(c) {
				return
			}
			seen[name] = true
		}
	}, err
}

// traces yields a supervisor above this process once for each trace of it.
func traces(me procgroup.Identity) iter.Seq[Candidate] {
	return func(yield func(Candidate) bool) {
		folders := slices.DeleteFunc([]folder{private(), lent()}, func(f folder) bool { return f.check() != nil })
		var child procgroup.Identity
		for ancestor := range Lineage(me) {
			socket, ok := socketFileOf(ancestor.String(), folders)
			// What a supervisor starts under a keeper is not its job, and may come
			// after the end, as the command of --on-stop does.
			if (ok || isHelper(ancestor, "run-supervisor")) &&
				!yield(Candidate{Socket: socket, MayBeOver: !ok && isHelper(child, "tree-keeper")}) {
				return
			}
			child = ancestor
		}
		// A PID namespace hides the ancestors, and a lost run has none. The cgroup and
		// the environment may still name the supervisor.
		for _, keeper := range cgroupKeepers() {
			socket, ok := socketFileOf(keeper, folders)
			if !yield(Candidate{Socket: socket, MayBeOver: !ok}) {
				return
			}
		}
		if socket := os.Getenv("DEADBOLT_SOCK"); isGateSocket(socket) {
			yield(Candidate{Socket: socket})
		}
	}
}

// socketFileOf returns the gate socket that the files give for a supervisor or a
// guard. If they give none, it returns the socket's bare name.
func socketFileOf(process string, folders []folder) (socket string, found bool) {
	for _, f := range folders {
		socket = filepath.Join(f.path, process+gateSuffix)
		if target, err := os.Readlink(socket); err == nil {
			return target, true
		}
		if exists(ControlSocketOf(socket)) {
			return socket, true
		}
	}
	return process + gateSuffix, false
}

// CommandOf returns the latest command that a supervisor is known to have started, or the zero identity.
func CommandOf(supervisor procgroup.Identity) procgroup.Identity {
	paths, _ := filepath.Glob(filepath.Join(private().path, "*."+supervisor.String()+entrySuffix)) // the pattern is sound
	if len(paths) == 0 || private().check() != nil {
		return procgroup.Identity{}
	}
	e, _ := read(paths[0])
	return e.Tree.Leader
}

func isGateSocket(path string) bool {
	matches, _ := filepath.Match("/tmp/deadbolt-[0-9]*/*-*-*-*"+gateSuffix, path) // the pattern is sound
	return matches
}

// isHelper reports whether a process is deadbolt, run again under that name.
func isHelper(process procgroup.Identity, name string) bool {
	return bytes.Contains(arguments(process.PID), []byte(name+"\x00--helper-link\x00"))
}

// cgroupKeepers returns the processes that our cgroups are named after, innermost first.
func cgroupKeepers() (keepers []string) {
	memberships, _ := os.ReadFile("/proc/self/cgroup") // not every system has cgroups
	_, path, _ := strings.Cut("\n"+string(memberships), "\n0::")
	for _, name := range slices.Backward(strings.Split(strings.TrimSpace(path), "/")) {
		if keeper, ok := strings.CutPrefix(name, "deadbolt-"); ok {
			keepers = append(keepers, keeper)
		}
	}
	return keepers
}

// Lineage yields a process's ancestors, nearest first. An orphan that is still in
// its process group gets those of the group's leader, so that it stays inside a
// run that has no subreaper to adopt it.
func Lineage(id procgroup.Identity) iter.Seq[procgroup.Identity] {
	return func(yield func(procgroup.Identity) bool) {
		seen := map[procgroup.Identity]bool{}
		for above := parentOf(id); above.PID != 0 && !seen[above] && yield(above); above = parentOf(above) {
			seen[above] = true
		}
	}
}

// parentOf is one step of a lineage. It returns the zero identity at the top.
func parentOf(id procgroup.Identity) (parent procgroup.Identity) {
	for parent = range id.Ancestors() {
		break
	}
	group, err := syscall.Getpgid(id.PID)
	if err != nil || group == id.PID || group == parent.PID {
		return parent
	}
	if parentsGroup, _ := syscall.Getpgid(parent.PID); parent.PID != 0 && parentsGroup == group {
		return parent
	}
	leader, err := procgroup.Identify(group) // a group's number is not reused while it has a member
	if err != nil {
		return parent
	}
	aboveLeader := slices.Collect(leader.Ancestors())
	adopted := parent.PID <= 1 || slices.Contains(aboveLeader, parent)
	if adopted && len(aboveLeader) > 0 {
		return aboveLeader[0]
	}
	return parent
}
