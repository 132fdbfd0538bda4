// Package launch starts processes without disturbing what they inherit.
//
// [Process] starts a command, and [Step.Process] one that must first do
// something to itself. A [Helper] is the running program executed again, with a
// [Link] to its parent.
//
// It serves procgroup and supervisor. Its API is not covered by their
// compatibility promise.
package launch

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Files says which open file a child gets under which descriptor number.
type Files map[int]*os.File

// inherited reports whether fd is open and stays so across an exec. In a Go
// program that holds for just the descriptors that it was started with.
func inherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// Process starts path with the given files and every inherited descriptor,
// and returns its PID. A standard stream that files leaves out is the null
// device. The caller reaps the child.
func Process(path string, args []string, attr syscall.ProcAttr, files Files) (int, error) {
	const closed = ^uintptr(0)
	highest := 0
	place := func(at int, fd uintptr) {
		highest = max(highest, at, int(fd))
		for len(attr.Files) <= at {
			attr.Files = append(attr.Files, closed)
		}
		attr.Files[at] = fd
	}
	for fd := range 3 {
		if files[fd] == nil {
			null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
			if err != nil {
				return 0, err
			}
			defer null.Close()
			place(fd, null.Fd())
		}
	}
	for at, file := range files {
		if file != nil {
			place(at, file.Fd())
		}
	}
	// ForkExec closes the gaps in its list, and uses a few numbers past the
	// highest as scratch space. Inherited descriptors there must be listed.
	for fd := 3; fd <= highest+len(files)+6; fd++ {
		if files[fd] == nil && inherited(fd) {
			place(fd, uintptr(fd))
		}
	}
	defer runtime.KeepAlive(files)
	pid, err := syscall.ForkExec(path, args, &attr)
	if errors.Is(err, syscall.EBADF) {
		err = syscall.EMFILE // the scratch space lay past the limit of open files
	}
	return pid, err
}

// Catch leaves alone a signal that we were started ignoring, as under nohup.
// Catching it would give it back to the command.
func Catch(to chan<- os.Signal, signals ...os.Signal) {
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(to, sig)
		}
	}
}

// Reap waits for a child that is on its way out. The status is zero if another
// waiter took it.
func Reap(pid int) (status syscall.WaitStatus) {
	for {
		if _, err := syscall.Wait4(pid, &status, 0, nil); !errors.Is(err, syscall.EINTR) {
			return status
		}
	}
}

// Release lets go of the descriptors that this process holds only to pass them
// on, so that a pipe ends when the child closes it. The given standard streams
// become the null device, and the inherited descriptors are closed.
func Release(streams ...int) error {
	dir, err := os.Open(descriptorDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return err
	}
	for _, name := range names {
		if fd, err := strconv.Atoi(name); err == nil && fd > 2 && inherited(fd) {
			unix.Close(fd)
		}
	}
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", os.DevNull, err)
	}
	defer unix.Close(null)
	for _, fd := range streams {
		if err := unix.Dup2(null, fd); err != nil {
			return err
		}
	}
	return nil
}
