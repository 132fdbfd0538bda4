package confine

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// capabilities are a thread's three sets, in the kernel's two halves.
type capabilities [2]unix.CapUserData

func (c capabilities) set() error {
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &c[0])
}

// dropCapabilities takes all from this thread. With no_new_privs, no program gives any back, even to root.
func dropCapabilities() error {
	return errors.Join(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), capabilities{}.set())
}

type rights struct {
	syscall.Credential
	capabilities
}

var ownRights = sync.OnceValues(func() (own rights, err error) {
	own.Uid, own.Gid = uint32(unix.Geteuid()), uint32(unix.Getegid())
	groups, err := unix.Getgroups()
	for _, group := range groups {
		own.Groups = append(own.Groups, uint32(group))
	}
	return own, errors.Join(err, unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &own.capabilities[0]))
})

// AsJob calls f with only the rights that a confined job has: those of
// user, or if that is nil of this process, and no capability. Goroutines that f starts are not bound.
func AsJob(user *syscall.Credential, f func() error) error {
	own, err := ownRights()
	if err != nil {
		return err
	}
	job := own.capabilities
	job[0].Effective, job[1].Effective = 0, 0
	if user == nil && job == own.capabilities {
		return f()
	}
	runtime.LockOSThread()
	defer func() {
		err := own.set()
		if err == nil && user != nil {
			err = errors.Join(actAs(own.Credential), own.set())
		}
		if err != nil {
			panic(fmt.Sprintf("a thread cannot have its rights back: %v", err))
		}
		runtime.UnlockOSThread()
	}()
	if user != nil {
		err = actAs(*user)
	}
	err = errors.Join(err, job.set())
	if err != nil {
		return fmt.Errorf("take on the job's rights: %w", err)
	}
	return f()
}

// actAs changes this thread alone, which the functions of package syscall would not.
func actAs(user syscall.Credential) error {
	_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(user.Groups)), uintptr(unsafe.Pointer(unsafe.SliceData(user.Groups))), 0)
	if errno != 0 {
		return errno
	}
	// A socket's peer is shown the real and effective ids. The saved one stays, as the way back.
	const unchanged = ^uintptr(0)
	_, _, errno = unix.RawSyscall(unix.SYS_SETRESGID, uintptr(user.Gid), uintptr(user.Gid), unchanged)
	if errno == 0 {
		_, _, errno = unix.RawSyscall(unix.SYS_SETRESUID, uintptr(user.Uid), uintptr(user.Uid), unchanged)
	}
	if errno != 0 {
		return errno
	}
	return nil
}
