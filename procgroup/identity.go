package procgroup

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"sync"
	"syscall"
)

// An Identity names one process for all time: a PID is reused, but not with
// the same start time in the same boot. It can be stored and sent.
type Identity struct {
	PID int `json:"pid"`
	// Start is in clock ticks since boot on Linux, and in microseconds since
	// the epoch on macOS.
	Start uint64 `json:"start"`
	Boot  string `json:"boot"`
	// Namespace is the PID namespace in which PID counts.
	Namespace uint64 `json:"namespace"`
}

// Self returns this process's identity.
func Self() (Identity, error) { return self() }

var self = sync.OnceValues(func() (Identity, error) { return Identify(os.Getpid()) })

// Identify returns the identity of the process that holds pid now. For a
// process that is gone the error is [os.ErrProcessDone].
func Identify(pid int) (Identity, error) {
	p, err := lookup(pid)
	return p.Identity, err
}

// String is a short form that is safe in a file name.
func (id Identity) String() string {
	return fmt.Sprintf("%d-%x-%x-%.8s", id.PID, id.Start, id.Namespace, id.Boot)
}

// Visible reports whether id belongs to this boot and PID namespace. Only then
// does Alive mean anything.
func (id Identity) Visible() bool {
	here, err := host()
	return err == nil && id.Boot == here.Boot && id.Namespace == here.Namespace
}

// Alive reports whether the process has yet to exit. One that cannot be looked
// at, but may be there, counts as alive.
func (id Identity) Alive() bool {
	p, err := id.current()
	return id.Visible() && !errors.Is(err, os.ErrProcessDone) && p.state != exited
}

// Stopped reports whether the process is stopped, as by SIGSTOP.
func (id Identity) Stopped() bool {
	p, err := id.current()
	return err == nil && p.state == stopped
}

// Signal sends the signals, in order, to this very process. It returns
// [os.ErrProcessDone] if the process was gone before the first. It refuses init,
// the caller itself, and the PIDs that kill(2) reads as a group or as everyone.
func (id Identity) Signal(signals ...syscall.Signal) error {
	return Process{Identity: id}.Signal(signals...)
}

// Signal is like [Identity.Signal], and also reaches a hidden process that was
// found as another's child.
func (p Process) Signal(signals ...syscall.Signal) error {
	if err := signalable(p.PID); err != nil {
		return err
	}
	return gone(signalProcess(p, signals))
}

// verify returns nil if p still holds its PID. A hidden process has no start
// time to compare, so it is known as our child, or as its parent's.
func (p Process) verify() error {
	_, err := p.current()
	if !errors.Is(err, errHidden) {
		return err
	}
	if hasChild(p.PID) {
		return nil
	}
	siblings, _ := childrenOf(p.foundUnder.PID) // a failure vouches for nobody
	if _, parentErr := p.foundUnder.current(); parentErr == nil && slices.Contains(siblings, p.PID) {
		return nil
	}
	return err
}

func signalable(pid int) error {
	if pid <= 1 || pid == os.Getpid() {
		return fmt.Errorf("refusing to signal PID %d", pid)
	}
	return nil
}

// Ancestors yields the process's parent, its parent in turn, and so on. It
// passes over those that /proc hides.
func (id Identity) Ancestors() iter.Seq[Identity] {
	return func(yield func(Identity) bool) {
		child, err := id.current()
		for err == nil && child.Parent > 0 {
			parent, lookupErr := lookup(child.Parent)
			for parent.hidden {
				parent, lookupErr = lookup(parentOfHidden(parent.PID))
			}
			if lookupErr == nil && parent.precedes(child) {
				if !yield(parent.Identity) {
					return
				}
				child = parent
				continue
			}
			// The parent has just exited, so the child has a new one. If that
			// is not so, the parent cannot be read.
			was := child.Parent
			child, err = child.current()
			if child.Parent == was {
				return
			}
		}
	}
}

// errHidden means that a process holds the PID, and that /proc will not say which.
var errHidden = fmt.Errorf("/proc hides the process: %w", syscall.EPERM)

// current returns what the process table says of id now.
func (id Identity) current() (Process, error) {
	p, err := lookup(id.PID)
	if err == nil && p.Identity != id || p.hidden && !id.Visible() {
		return Process{}, os.ErrProcessDone
	}
	return p, err
}

// signalChecked compares the identity and then signals the PID. The process
// could be replaced between the two calls, which only a pidfd rules out.
func signalChecked(p Process, signals []syscall.Signal) error {
	return sendEach(signals, func(sig syscall.Signal) error {
		if err := p.verify(); err != nil {
			return err
		}
		return syscall.Kill(p.PID, sig)
	})
}

func sendEach(signals []syscall.Signal, send func(syscall.Signal) error) error {
	for i, sig := range signals {
		if err := gone(send(sig)); err != nil && i == 0 {
			return err
		} else if err != nil {
			return ignoreGone(err) // an earlier one may well have ended it
		}
	}
	return nil
}

// gone turns the kernel's ways of saying "no such process" into one error.
func gone(err error) error {
	if errors.Is(err, syscall.ESRCH) || errors.Is(err, syscall.ENOENT) {
		return os.ErrProcessDone
	}
	return err
}

func ignoreGone(err error) error {
	if errors.Is(err, os.ErrProcessDone) {
		return nil
	}
	return err
}
