package procgroup

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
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
	} else if checkDelegated() != nil {
		choices = []Containment{Subreaper, Group}
	}
	for _, containment := range choices {
		t := &Tree{handle: Handle{Containment: containment, Keepers: []Identity{me}}}
		err = t.contain(cmd)
		if err == nil {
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
		startInCgroup(sys, fd)
		fallthrough
	case Subreaper:
		if err := becomeSubreaper(); err != nil {
			return unavailableError{h.Containment, err}
		}
		t.adopted, sys.Pgid = true, cmd.JoinGroup
	default:
		if err := h.Containment.Available(); err != nil {
			return err
		}
		if cmd.Foreground {
			defer startInForeground(sys, cmd.JoinGroup)()
		}
	}

	t.leader, err = reaper.start(false, func() (int, error) {
		return launch.Expendable(func() (int, error) { return execute(cmd, sys) })
	})
	if h.Containment == Cgroup {
		// Some kernels kill whatever is started in a new cgroup, if cgroup.kill
		// was ever used on the starter's own.
		if err == nil && t.leader.neverExecuted && reaper.reap(t.leader, 0).Signal() == syscall.SIGKILL {
			err = launch.ErrKilled
		}
		// These are what a seccomp filter or a threaded cgroup says to clone3.
		if errors.Is(err, launch.ErrKilled) || isErrno(err, syscall.ENOSYS, syscall.EPERM, syscall.EOPNOTSUPP, syscall.EBUSY) {
			return unavailableError{Cgroup, fmt.Errorf("start a process in a cgroup: %w", err)}
		}
	}
	if err != nil {
		return err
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
