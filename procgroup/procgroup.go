// Package procgroup starts a process tree, then lists, freezes, stops and
// reaps it, whatever groups and sessions its processes move to.
//
// Begin with [Start], which is safe in any program, and end with [Tree.Stop],
// whose [Result] says whether the kernel confirmed that no process is left.
// Every tree has a keeper: a process above it that collects its orphans. Start
// runs a small helper as the keeper, so the program's other children are left
// alone.
//
// The rest is for building supervisors. [Own] makes the calling process the
// keeper, an [Heir] takes over if that process dies, and [Find] reaches a tree
// from any other process.
//
// A process is only ever signalled by its [Identity], never by a bare PID. What
// cannot be read of a process is unknown: it never counts as gone, at rest or
// zero. When memory runs out, Linux kills a tree's processes before its keeper.
package procgroup

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
)

// Containment is the mechanism that keeps track of a tree.
type Containment string

// The containments, strongest first. The zero value asks for the strongest
// that the host gives.
const (
	// Cgroup starts the tree in a child cgroup (Linux 5.14, cgroup v2), and
	// backs that with a subreaper for whatever moves out.
	Cgroup Containment = "cgroup"
	// Subreaper collects the tree's orphans. It works on any Linux, for any
	// user, and proves a stop as well as Cgroup does.
	Subreaper Containment = "subreaper"
	// Group follows the descendants that it sees, and the process groups that they
	// lead. An orphan whose group's leader came and went between two looks escapes,
	// so a stop is never proved. It is all that macOS offers.
	Group Containment = "group"
)

// Containments lists every containment, strongest first.
func Containments() []Containment { return []Containment{Cgroup, Subreaper, Group} }

// Available returns nil if this process can use c, and otherwise the reason.
func (c Containment) Available() error {
	switch c {
	case Cgroup:
		if err := canSubreap(); err != nil {
			return err
		}
		cg, err := createCgroup(fmt.Sprintf("deadbolt-probe-%d", os.Getpid()))
		if err != nil {
			return err
		}
		return cg.remove()
	case Subreaper:
		return canSubreap()
	case Group:
		_, err := Self()
		if err == nil && procHides() && os.Geteuid() != 0 {
			return errors.New("/proc is mounted with hidepid, so only subreaper or cgroup containment can follow every process")
		}
		return err
	}
	return fmt.Errorf("unknown containment %q: use cgroup, subreaper or group", string(c))
}

// AvailableByDefault is like Available, but also gives the reason why c is used only if it is demanded.
func (c Containment) AvailableByDefault() error {
	if c == Cgroup {
		if err := checkDelegated(); err != nil {
			return err
		}
	}
	return c.Available()
}

// Command describes the first process of a tree, its leader.
type Command struct {
	// Args is the command line. Args[0] is looked up as a shell would, in the
	// PATH of Env or, if that has none, of this process.
	Args []string
	// Env is the whole environment. Nil means this process's.
	Env []string
	// Dir is the working directory. Empty means this process's.
	Dir string
	// The standard streams. Nil means the null device. Descriptors that this
	// process inherited are passed on too.
	Stdin, Stdout, Stderr *os.File `json:"-"`
	// User, if set, is who the command runs as.
	User *syscall.Credential
	// Containment, if set, is demanded: no other is used in its place.
	Containment Containment
	// JoinGroup, if not zero, is a process group of this session for the leader
	// to join, so that it shares that group's terminal. The group is never
	// signalled as a whole. Under Group containment the leader always gets a
	// group of its own.
	JoinGroup int
	// Foreground gives that group of its own the terminal from the start, if
	// JoinGroup has it. The caller must take it back.
	Foreground bool
	// Step is what the leader does to itself just before it executes the command.
	Step launch.Step
}

// A StartError means that the command itself could not be executed.
type StartError struct {
	Name  string
	Errno syscall.Errno
	// Found is true if there is such a file.
	Found bool
}

func (e *StartError) Error() string {
	if e.Errno == syscall.ENOENT && e.Found {
		return fmt.Sprintf("%q needs an interpreter that is not found: check its #! line, which must not end in CRLF", e.Name)
	}
	if e.Errno == syscall.ENOENT {
		return fmt.Sprintf("%q: command not found", e.Name)
	}
	return fmt.Sprintf("%q cannot be executed: %v", e.Name, e.Errno)
}

// Unwrap lets errors.Is(err, fs.ErrNotExist) tell a missing command.
func (e *StartError) Unwrap() error { return e.Errno }

// Result says how a stop went.
type Result struct {
	// Leader is how the leader ended, or nil if another process reaped it.
	Leader *syscall.WaitStatus
	// Stopped counts the processes that had to be signalled.
	Stopped int
	// Proved is true if the kernel confirmed that no process is left.
	Proved bool
	// Survivors are the processes that outlived SIGKILL, or refused it. It is
	// not empty while the tree is not: a PID of zero stands for processes that
	// could not be listed.
	Survivors []Process
}
