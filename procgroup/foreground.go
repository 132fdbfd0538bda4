package procgroup

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// startInForeground has the child take the terminal before it executes its command, if
// the group from has it, or one that has ended, as an earlier tree's. Call done after the start.
func startInForeground(sys *syscall.SysProcAttr, from int) (done func()) {
	tty, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return func() {}
	}
	holder, err := unix.IoctlGetInt(tty, unix.TIOCGPGRP)
	if err == nil && (holder == from || GroupEnded(holder)) {
		sys.Foreground, sys.Ctty = true, tty
	}
	return func() { unix.Close(tty) }
}

// GroupEnded reports whether a process group has no member left. It sends no signal.
func GroupEnded(group int) bool {
	return group > 1 && errors.Is(syscall.Kill(-group, 0), syscall.ESRCH)
}
