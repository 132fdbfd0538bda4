package confine

import "golang.org/x/sys/unix"

const nativeArch = unix.AUDIT_ARCH_X86_64

// foreignBit marks the calls of x32, which shares the native architecture.
const foreignBit = 0x40000000

// foreignStarts lists how the other ABIs start a program. Before Linux 5.4, x32
// took the native numbers too, but a filter needs a later kernel.
var foreignStarts = []foreignCall{
	{unix.AUDIT_ARCH_I386, 11, unix.SYS_EXECVE},
	{unix.AUDIT_ARCH_I386, 358, unix.SYS_EXECVEAT},
	{nativeArch, foreignBit | 520, unix.SYS_EXECVE},
	{nativeArch, foreignBit | 545, unix.SYS_EXECVEAT},
}
