package confine

import "golang.org/x/sys/unix"

const nativeArch = unix.AUDIT_ARCH_AARCH64

// foreignBit is set in no native call's number.
const foreignBit = 0x40000000

// foreignStarts lists how the other ABI starts a program.
var foreignStarts = []foreignCall{
	{unix.AUDIT_ARCH_ARM, 11, unix.SYS_EXECVE},
	{unix.AUDIT_ARCH_ARM, 387, unix.SYS_EXECVEAT},
}
