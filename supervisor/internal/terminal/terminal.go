// Package terminal is what a guard needs of its controlling terminal: who has
// the foreground, and putting back the modes that a killed program left behind.
package terminal

import (
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// resetDisplay leaves the alternate screen, shows the cursor, and turns off
// mouse, focus and paste reports and text attributes.
const resetDisplay = "\x1b[?1047l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[0m"

// A Terminal is this process's controlling terminal. Nil stands for having
// none, which is normal. Errors are not reported, as a terminal may hang up at
// any moment.
type Terminal struct {
	fd    int
	modes *unix.Termios // nil if we started in the background
	piped bool          // standard output is a pipe
}

// Open returns the controlling terminal, remembering its modes.
func Open() *Terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	stdout, err := os.Stdout.Stat()
	t := &Terminal{fd: fd, piped: err == nil && stdout.Mode()&os.ModeNamedPipe != 0}
	if t.Foreground() {
		t.modes, _ = unix.IoctlGetTermios(fd, getModes)
	}
	return t
}

// Close releases the terminal.
func (t *Terminal) Close() {
	if t != nil {
		unix.Close(t.fd)
	}
}

// HeldBy reports whether group is the foreground process group.
func (t *Terminal) HeldBy(group int) bool {
	if t == nil {
		return false
	}
	foreground, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	return err == nil && foreground == group
}

// Lost reports whether the terminal has hung up, or its session's leader has exited.
func (t *Terminal) Lost() bool {
	_, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	return err != nil
}

// Foreground reports whether this process is in the foreground.
func (t *Terminal) Foreground() bool { return t.HeldBy(syscall.Getpgrp()) }

// Pass moves the foreground from one process group to another, if the first has it.
func (t *Terminal) Pass(from, to int) bool {
	if !t.HeldBy(from) {
		return false
	}
	signal.Ignore(syscall.SIGTTOU) // or taking it back would stop us
	return unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, to) == nil
}

// Attended reports whether a command with these streams is the one that the user is working
// with. One that a script starts in the background, or that feeds a pager, is not.
func (t *Terminal) Attended(stdin, stdout *os.File) bool {
	if t == nil || t.piped && feedsPager() {
		return false
	}
	input, err := stdin.Stat()
	fed := err == nil && input.Mode()&os.ModeDevice == 0
	return syscall.Getpgrp() == os.Getpid() && isTerminal(stdout) || isTerminal(stdin) || fed && isTerminal(stdout)
}

func isTerminal(file *os.File) bool { return file != nil && term.IsTerminal(int(file.Fd())) }

// Reclaim takes the foreground from a process group that has ended.
func (t *Terminal) Reclaim() {
	if t == nil {
		return
	}
	holder, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	if err == nil && procgroup.GroupEnded(holder) {
		t.Pass(holder, syscall.Getpgrp())
	}
}

// Restore puts back the modes that Open saw, if they were changed and the
// terminal is ours to change.
func (t *Terminal) Restore() {
	if !t.Foreground() || t.modes == nil {
		return
	}
	now, err := unix.IoctlGetTermios(t.fd, getModes)
	if err != nil || *now == *t.modes || t.piped && feedsPager() {
		return
	}
	_ = unix.IoctlSetTermios(t.fd, setModes, t.modes)
	if now.Lflag&unix.ICANON == 0 {
		_, _ = unix.Write(t.fd, []byte(resetDisplay))
	}
}

// Tell shows a printable line to the person at the terminal. A program that draws the
// screen is not written over: the line is then a desktop notification, with the bell.
func (t *Terminal) Tell(line string) {
	if t == nil {
		return
	}
	modes, err := unix.IoctlGetTermios(t.fd, getModes)
	switch {
	case err != nil || modes.Lflag&unix.TOSTOP != 0 && !t.Foreground():
	case modes.Lflag&unix.ICANON == 0:
		_, _ = unix.Write(t.fd, []byte("\x1b]9;"+line+"\a\a"))
	default:
		_, _ = unix.Write(t.fd, []byte(line+"\n"))
	}
}

// feedsPager reports whether another command of our pipeline is still running,
// in which case the modes may be that command's.
func feedsPager() bool {
	table, err := procgroup.ReadTable()
	if err != nil {
		return false
	}
	return slices.ContainsFunc(table.Children(os.Getppid()), func(sibling procgroup.Process) bool {
		return sibling.PID != os.Getpid() && sibling.Group == syscall.Getpgrp()
	})
}
