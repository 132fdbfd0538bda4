package sidecar

import (
	"context"
	"errors"
	"syscall"
	"time"
)

// whileAwaited is for a request that may take long. The context it returns ends
// when the peer closes its end or sends more, or the server drops the
// connection, which it may until done is called.
func (c *connection) whileAwaited(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(ctx)
	if !c.wait() {
		cancel()
	}
	var raw syscall.RawConn
	if socket, ok := c.Conn.(syscall.Conn); ok {
		raw, _ = socket.SyscallConn()
	}
	if raw == nil {
		return ctx, func() { cancel(); c.work() }
	}
	_ = c.SetReadDeadline(time.Time{})
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		defer cancel()
		_ = raw.Read(func(fd uintptr) bool { return !silent(fd) }) // any end means the same
	}()
	return ctx, func() {
		_ = c.SetReadDeadline(time.Unix(1, 0))
		<-stopped
		c.work() // if it was dropped, the reply's write fails
	}
}

// silent reports whether the peer has neither sent anything nor closed its end.
func silent(fd uintptr) bool {
	_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
	return errors.Is(err, syscall.EAGAIN)
}
