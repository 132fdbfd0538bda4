package mcpproxy

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// lineWriter writes whole lines for several goroutines.
type lineWriter struct {
	mu     sync.Mutex
	out    io.Writer
	broken func(error) // called after each failed write
}

func (w *lineWriter) send(line []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sendLocked(line)
}

func (w *lineWriter) sendLocked(line []byte) (written int) {
	written, err := w.out.Write(line)
	if err != nil {
		w.broken(err)
	}
	return written
}

// socketPair makes the server's input. Unlike a pipe, a socket can be shut from the
// reading end, so that a stop can take back the queued calls and no other can follow.
func socketPair() (theirs, ours *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	// The size keeps the queue within the one read that takes it back.
	err = cmp.Or(unix.SetNonblock(fds[1], true), unix.SetsockoptInt(fds[1], unix.SOL_SOCKET, unix.SO_SNDBUF, 128<<10))
	if err != nil {
		return nil, nil, errors.Join(err, unix.Close(fds[0]), unix.Close(fds[1]))
	}
	return os.NewFile(uintptr(fds[0]), "server input"), os.NewFile(uintptr(fds[1]), "server input"), nil
}

// serverInput is the write end of the server's stdin. While a write waits, the proxy
// reads nothing from the client, so the write itself must notice the client's end.
type serverInput struct {
	file, clientInput *os.File
	// patience is how long the server may read nothing, once the client's input has ended.
	patience time.Duration
}

func (in serverInput) Write(p []byte) (written int, err error) {
	for since := time.Now(); ; {
		_ = in.file.SetWriteDeadline(time.Now().Add(lookEvery)) // if the file is closed, Write says so
		n, err := in.file.Write(p[written:])
		written += n
		switch {
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return written, err
		case n > 0 || !inputEnded(in.clientInput):
			since = time.Now()
		case time.Since(since) > in.patience:
			return written, err
		}
	}
}

// quietLimit is how long output is awaited once the server's tree is gone.
const quietLimit = 200 * time.Millisecond

// serverOutput is the read end of the server's stdout. The end of the tree need
// not close it: ssh, for one, hands its streams to a master process elsewhere.
type serverOutput struct {
	file     *os.File
	treeGone atomic.Bool
}

// finish makes Read end the stream once it has run dry.
func (o *serverOutput) finish() {
	o.treeGone.Store(true)
	_ = o.file.SetReadDeadline(time.Now().Add(quietLimit)) // for a Read that is waiting; pipes always take deadlines
}

func (o *serverOutput) Read(p []byte) (int, error) {
	if o.treeGone.Load() {
		_ = o.file.SetReadDeadline(time.Now().Add(quietLimit))
	}
	n, err := o.file.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = io.EOF
	}
	return n, err
}

// watchClient notices a client that has gone while something else holds its input open.
func (p *proxy) watchClient() {
	for !hungUp(p.Out, unix.POLLOUT) {
		select {
		case <-p.clientGone.done:
			return
		case <-time.After(2 * time.Second):
		}
	}
	p.clientGone.set()
}

// inputEnded reports whether nothing more will be added to in, read or not.
func inputEnded(in *os.File) bool {
	info, err := in.Stat()
	return err != nil || info.Mode().IsRegular() || hungUp(in, unix.POLLIN|pollPeerShut)
}

// hungUp reports whether the other end of a pipe or a socket has been closed.
func hungUp(file *os.File, events int16) (closed bool) {
	raw, err := file.SyscallConn()
	if err != nil {
		return true
	}
	_ = raw.Control(func(fd uintptr) {
		state := []unix.PollFd{{Fd: int32(fd), Events: events}}
		_, _ = unix.Poll(state, 0)
		closed = state[0].Revents&(unix.POLLERR|unix.POLLHUP|pollPeerShut) != 0
	})
	return closed
}
