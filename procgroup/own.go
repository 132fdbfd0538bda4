package procgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Own starts cmd with this process as the tree's keeper. Unless the
// containment is Group, the process becomes a subreaper and reaps all its
// children for the rest of its life. So it must have one owned tree at a time,
// and start no other children except through [Start].
//
// If the command cannot be executed, the error is a [*StartError].
func Own(cmd Command) (*Tree, error) {
	me, err := Self()
	if err != nil {
		return nil, err
	}
	choices := Containments()
	if cmd.Containment != "" {
		choices = []Containment{cmd.Containment}
	}
	for _, containment := range choices {
		t := &Tree{handle: Handle{Containment: containment, Keepers: []Identity{me}}}
		if err = t.contain(cmd); err == nil {
			return t, nil
		}
		if !errors.As(err, new(unavailableError)) {
			break
		}
	}
	return nil, err
}

// unavailableError means that another containment may still work.
type unavailableError struct {
	containment Containment
	cause       error
}

func (e unavailableError) Error() string {
	return fmt.Sprintf("containment %s is not available here: %v", e.containment, e.cause)
}

// contain starts cmd in t's containment.
func (t *Tree) contain(cmd Command) (err error) {
	h := &t.handle
	sys := &syscall.SysProcAttr{Setpgid: true, Credential: cmd.User}
	switch h.Containment {
	case Cgroup:
		cg, createErr := createCgroup(cgroupName(h.Keepers[0]))
		if createErr != nil {
			return unavailableError{Cgroup, createErr}
		}
		h.Cgroup = string(cg)
		defer func() {
			if err != nil {
				err = errors.Join(err, cg.remove())
			}
		}()
		fd, openErr := syscall.Open(h.Cgroup, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
		if openErr != nil {
			return unavailableError{Cgroup, openErr}
		}
		defer syscall.Close(fd)
		bearInto(sys, fd)
		fallthrough
	case Subreaper:
		if err := becomeSubreaper(); err != nil {
			return unavailableError{h.Containment, err}
		}
		t.adopted, sys.Pgid = true, cmd.JoinGroup
	case Group:
	default:
		return h.Containment.Available()
	}

	t.leader, err = reaper.start(false, func() (int, error) { return execute(cmd, sys) })
	if err != nil {
		// What a seccomp filter or a threaded cgroup says to clone3.
		if h.Containment == Cgroup && isErrno(err, syscall.ENOSYS, syscall.EPERM, syscall.EOPNOTSUPP, syscall.EBUSY) {
			return unavailableError{Cgroup, fmt.Errorf("start a process in a cgroup: %w", err)}
		}
		return err
	}
	// Some kernels kill whatever is started in a new cgroup, if cgroup.kill was
	// ever used on the starter's own.
	if h.Containment == Cgroup && t.leader.stillborn && reaper.reap(t.leader, 0).Signal() == syscall.SIGKILL {
		return unavailableError{Cgroup, errors.New("the kernel killed the command as it was started in a cgroup")}
	}
	h.Leader = t.leader.Identity
	if t.adopted {
		t.exited = t.leader.done
		reaper.adopt()
	} else {
		t.track()
	}
	return nil
}

// A Guard stands behind a child that owns a tree. If that child dies, the tree
// falls to the guard instead of to init.
type Guard struct{ subreaper bool }

// CanGuard reports whether every child that this process will have is one that
// it starts from now on. That is not so if it inherited children across exec,
// or if it is init, to which strangers' orphans come.
func CanGuard() bool { return os.Getpid() != 1 && !hasChild(0) }

// NewGuard makes this process the guard of a child that it is about to start,
// and that will own a tree under the given containment. The process must start
// no other children; see [CanGuard].
func NewGuard(containment Containment) (Guard, error) {
	if containment == Group || canSubreap() != nil {
		return Guard{}, nil
	}
	return Guard{subreaper: true}, becomeSubreaper()
}

// Collects reports whether the tree's orphans will come to the guard, which
// makes it one of the tree's keepers.
func (g Guard) Collects() bool { return g.subreaper }

// Inherit returns the tree of owner, which has died and been reaped. last is
// the latest handle that it sent, if any.
func (g Guard) Inherit(owner Identity, last Handle) *Tree {
	last.Keepers = []Identity{owner}
	if last.Containment == "" {
		last.Containment = Group
		if g.subreaper {
			last.Containment = Subreaper
		}
	}
	if parent, err := ownCgroup(); err == nil {
		last.Cgroup = filepath.Join(parent, cgroupName(owner)) // harmless if never made
	}
	if g.subreaper {
		me, _ := Self() // NewGuard has checked
		last.Keepers = append(last.Keepers, me)
		reaper.adopt()
	}
	return &Tree{handle: last, adopted: g.subreaper}
}

// Prepare looks up ahead of time what [Own] needs to know of the host.
func Prepare() { _, _ = ownCgroup() }
