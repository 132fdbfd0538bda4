package confine

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Install puts f on the calling thread, which must be locked and go on to execute
// the command. If f notifies, its listener is sent through door, a descriptor of
// a [Server.Door], and this process keeps neither.
//
// It sets no_new_privs only if the kernel demands that, as it does of a process
// without CAP_SYS_ADMIN.
func (f Filter) Install(door int) error {
	if len(f.Rules) == 0 {
		return nil
	}
	// A filter slows nothing else down: without this flag, older kernels also turn off speculation.
	flags := uintptr(unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW)
	if f.Notifies() {
		flags |= unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	}
	p := f.compile()
	listener, err := install(p, flags)
	if errors.Is(err, unix.EINVAL) && !f.Uninterrupted {
		flags &^= unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
		listener, err = install(p, flags)
	}
	if errors.Is(err, unix.EACCES) && unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == nil {
		listener, err = install(p, flags)
	}
	switch {
	case errors.Is(err, unix.EBUSY):
		return errors.New("another program already answers for this process's system calls, and Linux allows only one " +
			"(an enclosing run, a container's runtime, or WSL's mirrored networking)")
	case err != nil:
		return fmt.Errorf("install a seccomp filter: %w", err)
	case !f.Notifies():
		return nil
	}
	// Another thread sends it, as this one's sendmsg may already wait for the listener.
	sent := make(chan error)
	go func() {
		sent <- errors.Join(unix.Sendmsg(door, []byte{0}, unix.UnixRights(listener), nil, unix.MSG_NOSIGNAL),
			unix.Close(listener), unix.Close(door))
	}()
	err = <-sent
	if err != nil {
		return fmt.Errorf("hand the seccomp listener to the supervisor: %w", err)
	}
	return nil
}

func install(p program, flags uintptr) (listener int, err error) {
	header := unix.SockFprog{Len: uint16(len(p)), Filter: &p[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&header)))
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}
