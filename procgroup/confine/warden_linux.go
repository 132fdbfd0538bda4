package confine

import (
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Warden answers the calls by which a confined tree could act on files and
// processes that Landlock does not guard.
type Warden struct {
	// User is who the tree runs as, if not this process's user.
	User *syscall.Credential
	// Specs returns all that confine a thread.
	Specs func(thread int) []*Spec
	// Within reports whether target, a process or a thread, is in the caller's own tree.
	Within func(caller, target int) bool
}

// Serve calls trap for each system call that the warden must hear of.
func (w *Warden) Serve(trap func(syscall int, handler Handler, tests ...Test)) {
	for _, call := range append(attributeCalls(), olderAttributeCalls()...) {
		trap(call.number, func(r *Request) { settle(r, w.changeAttribute(r, call)) })
	}
	// A limit on CPU time kills as well as a signal does. Zero names the caller.
	trap(unix.SYS_PRLIMIT64, w.adjust(0), Not(Is(0, 0)), Not(IsNull(2)))
	for _, call := range []int{unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETATTR, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETSCHEDULER} {
		trap(call, w.adjust(0), Not(Is(0, 0)))
	}
	trap(unix.SYS_SETPRIORITY, w.adjust(1), Not(Is(1, 0)))
	trap(unix.SYS_IOPRIO_SET, w.adjust(1), Not(Is(1, 0)))
	trap(unix.SYS_SHMAT, w.useSegment)
	trap(unix.SYS_SHMCTL, w.useSegment)
	trap(unix.SYS_IOCTL, w.openTerminal, Is(1, unix.TIOCGPTPEER))
}

// settle answers a call that was made in the caller's stead.
func settle(r *Request, err error) {
	errno, ok := errors.AsType[syscall.Errno](err)
	if err == nil {
		_ = r.Return(0) // or it is gone
	} else if ok {
		_ = r.Fail(errno)
	}
}

// adjust lets a call through if its argument names a process of the caller's tree.
func (w *Warden) adjust(arg int) Handler {
	return func(r *Request) {
		if w.Within(r.Thread, int(int32(r.Args[arg]))) {
			_ = r.Continue() // or it is gone
		}
	}
}

// useSegment lets a tree use the System V memory that it made, as PostgreSQL does.
func (w *Warden) useSegment(r *Request) {
	var segment unix.SysvShmDesc
	_, err := unix.SysvShmCtl(int(int32(r.Args[0])), unix.IPC_STAT, &segment)
	switch {
	case err != nil:
		settle(r, err)
	case w.Within(r.Thread, int(segment.Cpid)):
		_ = r.Continue() // or it is gone
	default:
		settle(r, unix.EACCES)
	}
}

// openTerminal opens the far end of a pseudo-terminal that the caller holds. Landlock
// cannot grant those alone, and with all of /dev/pts a job could read what the user
// types in other windows.
func (w *Warden) openTerminal(r *Request) {
	master, err := r.Descriptor(int(int32(r.Args[0])))
	if err != nil {
		settle(r, err)
		return
	}
	defer unix.Close(master)
	// On another device the request's number could mean anything.
	var info unix.Stat_t
	if unix.Fstat(master, &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFCHR || info.Rdev != unix.Mkdev(5, 2) {
		settle(r, unix.ENOTTY)
		return
	}
	flags := uintptr(uint32(r.Args[2]))
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		settle(r, errno)
		return
	}
	defer unix.Close(int(peer))
	gift := struct { // the kernel's seccomp_notif_addfd
		id                           uint64
		flags, from, to, closeOnExec uint32
	}{id: r.id, from: uint32(peer), closeOnExec: uint32(flags & unix.O_CLOEXEC)}
	// The answer goes separately. With SECCOMP_ADDFD_FLAG_SEND, a signal to this thread could leave the caller with 0.
	theirs, err := r.listener.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&gift))
	if err != nil {
		settle(r, err)
		return
	}
	_ = r.Return(int64(theirs)) // or it is gone
}
