package confine

import "golang.org/x/sys/unix"

// olderAttributeCalls are those that newer architectures have dropped.
func olderAttributeCalls() []attributeCall {
	return []attributeCall{
		{unix.SYS_CHMOD, none, 0, none, false, readMode},
		{unix.SYS_CHOWN, none, 0, none, false, readOwner},
		{unix.SYS_LCHOWN, none, 0, none, true, readOwner},
		{unix.SYS_UTIME, none, 0, none, false, readTimes(0)},
		{unix.SYS_UTIMES, none, 0, none, false, readTimes(1000)},
		{unix.SYS_FUTIMESAT, 0, 1, none, false, readTimes(1000)},
	}
}
