package confine

import "golang.org/x/sys/unix"

// newestCall is the last that has been checked for ways round Landlock. Check the later ones before raising it.
const newestCall = unix.SYS_RSEQ_SLICE_YIELD

// barredCalls returns the rules that close what Landlock leaves open, and that need no server.
// ENOSYS is for a call that programs know how to do without.
func barredCalls() []Rule {
	denied, absent := Fail(unix.EPERM), Fail(unix.ENOSYS)
	rules := []Rule{
		// In a user namespace the job would have capabilities, and paths that a server cannot follow.
		{unix.SYS_UNSHARE, []Test{HasAny(0, unix.CLONE_NEWUSER)}, denied},
		{unix.SYS_CLONE, []Test{HasAny(0, unix.CLONE_NEWUSER)}, denied},
		// A lease on a file that it can read would keep deadbolt from opening it.
		{unix.SYS_FCNTL, []Test{Is(1, unix.F_SETLEASE)}, denied},
		// A file can signal a process group, which from Linux 6.15 to 7.1 may get past Landlock.
		{unix.SYS_FCNTL, []Test{Is(1, unix.F_SETOWN), HasAny(2, signBit)}, denied},
		{unix.SYS_FCNTL, []Test{Is(1, unix.F_SETOWN_EX)}, denied},
		{unix.SYS_FCNTL, []Test{Is(1, unix.F_SETSIG)}, denied},
		// A server must be able to read the caller. The call seems to succeed, as some programs insist.
		{unix.SYS_PRCTL, []Test{Is(0, unix.PR_SET_DUMPABLE), IsNull(1)}, Fail(0)},
		{unix.SYS_PRCTL, []Test{Is(0, insideOption)}, Fail(0)},
		// A process group or a user takes in processes outside the tree.
		{unix.SYS_SETPRIORITY, []Test{Not(Is(0, unix.PRIO_PROCESS))}, denied},
		{unix.SYS_IOPRIO_SET, []Test{Not(Is(0, ioprioWhoProcess))}, denied},
	}
	for _, call := range []int{
		unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER, // no filter sees a ring's work
		unix.SYS_CLONE3,                                         // it can start a child in another cgroup, and no filter can read its flags
		unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, // the user's keyrings
		unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK, // queues and semaphores have no path, and no known maker
		unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL,
		unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL,
		unix.SYS_SETXATTRAT, unix.SYS_REMOVEXATTRAT, unix.SYS_FILE_SETATTR, // the older calls are served
	} {
		rules = append(rules, Rule{Syscall: call, Then: absent})
	}
	for _, call := range []int{unix.SYS_SETNS, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN} {
		rules = append(rules, Rule{Syscall: call, Then: denied})
	}
	for _, request := range []uint32{
		unix.TIOCSTI, unix.TIOCLINUX, unix.TIOCSETD, // type into the terminal, or take it over
		fioSetown, unix.SIOCSPGRP, // F_SETOWN again, where no filter can read the owner
		unix.FS_IOC_REMOVE_ENCRYPTION_KEY, // through any folder, it locks the user's encrypted ones
		// These change a file that is open only for reading.
		unix.FS_IOC_SETFLAGS, fsIocFssetxattr, fsIocSetversion, ext4IocSetversion, fatSetAttributes,
		unix.FS_IOC_ENABLE_VERITY, unix.FS_IOC_SET_ENCRYPTION_POLICY,
	} {
		rules = append(rules, Rule{unix.SYS_IOCTL, []Test{Is(1, request)}, denied})
	}
	// Btrfs makes and removes snapshots unseen by Landlock. Cloning a file shares its type of request.
	btrfs := Test{Arg: 1, Mask: 0xff00, Value: 0x9400}
	return append(rules, Rule{unix.SYS_IOCTL, []Test{btrfs, Not(Is(1, unix.FICLONE)), Not(Is(1, unix.FICLONERANGE))}, denied})
}

// insideOption is an option of prctl that only our filter knows.
const insideOption = 0x424f4c54

// Inside reports whether this process is in a confined tree.
func Inside() bool { return unix.Prctl(insideOption, 0, 0, 0, 0) == nil }

// Numbers that package unix lacks. They are the same on both architectures.
const (
	ioprioWhoProcess  = 1
	signBit           = 1 << 31
	fioSetown         = 0x8901
	fatSetAttributes  = 0x40047211
	fsIocFssetxattr   = 0x401c5820
	fsIocSetversion   = 0x40087602
	ext4IocSetversion = 0x40086604
)
