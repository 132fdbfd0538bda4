package logfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// growPipe may fail, which costs only speed.
func growPipe(pipe *os.File, size int) {
	raw, err := pipe.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, size) })
	}
}
