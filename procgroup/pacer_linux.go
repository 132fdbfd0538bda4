package procgroup

import (
	"context"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Pacer spaces the looks of a loop that runs for as long as a tree does. It waits on
// a timer of the kernel's, as one of Go's wakes several threads and costs three times as much.
type Pacer struct{ timer syscall.RawConn }

// NewPacer returns a pacer that lasts until ctx ends.
func NewPacer(ctx context.Context) (*Pacer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "timer")
	context.AfterFunc(ctx, func() { file.Close() })
	timer, err := file.SyscallConn()
	return &Pacer{timer}, err
}

// Wait returns true after d, which must be positive, or false once the pacer has ended.
func (p *Pacer) Wait(d time.Duration) bool {
	armed := false
	return p.timer.Read(func(fd uintptr) bool {
		if !armed {
			armed = true
			return unix.TimerfdSettime(int(fd), 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil) != nil
		}
		var expiries uint64
		_, _, errno := unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&expiries)), unsafe.Sizeof(expiries))
		return errno != unix.EAGAIN
	}) == nil
}
