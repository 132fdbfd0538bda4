package confine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// patience is how long a handler that has not called Hold may keep the next call waiting.
const patience = 5 * time.Millisecond

// A Handler answers one call, before it returns. A call that it leaves unanswered fails with EPERM.
type Handler func(*Request)

// A Server answers the calls that filters notify of, for any number of trees.
type Server struct {
	handlers   map[int]Handler
	door, hall *os.File // the ends of a socket pair: listeners go in at one, and come out of the other
}

// NewServer returns a server with a handler for each system call's number.
func NewServer(handlers map[int]Handler) (*Server, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("make a socket for seccomp listeners: %w", err)
	}
	_ = unix.SetNonblock(ends[1], true) // joins the runtime's poller; the descriptor is good
	return &Server{handlers, os.NewFile(uintptr(ends[0]), "door"), os.NewFile(uintptr(ends[1]), "hall")}, nil
}

// Door returns the socket that [Filter.Install] sends a listener through.
func (s *Server) Door() *os.File { return s.door }

// Serve answers calls until ctx ends. Those that come later fail with ENOSYS.
// It must be running before a command starts, whose execve may be the first call.
func (s *Server) Serve(ctx context.Context) error {
	defer s.hall.Close()
	ended, end, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ended.Close()
	var listeners sync.WaitGroup
	defer listeners.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() {
		end.Close()
		_ = s.hall.SetReadDeadline(time.Now()) // fails only if Serve has returned
	})
	for ctx.Err() == nil {
		fd, err := s.accept()
		if err != nil {
			fail(fmt.Errorf("receive a seccomp listener: %w", err))
			break
		}
		l := &listener{Server: s, fd: fd, ctx: ctx, fail: fail, ended: int(ended.Fd())}
		listeners.Go(l.serve)
	}
	fail(nil)
	if errors.Is(context.Cause(ctx), context.Canceled) {
		return nil
	}
	return context.Cause(ctx)
}

func (s *Server) accept() (fd int, err error) {
	raw, err := s.hall.SyscallConn()
	if err != nil {
		return 0, err
	}
	control, size := make([]byte, unix.CmsgSpace(4)), 0
	waitErr := raw.Read(func(hall uintptr) bool {
		_, size, _, _, err = unix.Recvmsg(int(hall), make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	})
	if waitErr != nil || err != nil {
		return 0, errors.Join(waitErr, err)
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	if err != nil || len(messages) == 0 {
		return 0, unix.EMFILE // the kernel drops what it has no room for
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return 0, err
	}
	return fds[0], nil
}

// A listener is the source of one tree's calls. One goroutine at a time receives
// them and runs their handlers itself, which saves each call a change of threads.
// If a handler takes long, a new goroutine takes over.
type listener struct {
	*Server
	fd, ended int
	ctx       context.Context
	fail      context.CancelCauseFunc
	receivers sync.WaitGroup
	current   atomic.Pointer[Request] // what the receiving goroutine is handling
	watched   atomic.Bool
}

func (l *listener) serve() {
	// The caller and we then take turns on one core. Before Linux 6.6 it is only slower.
	_ = unix.IoctlSetInt(l.fd, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	l.receivers.Go(l.receive)
	l.receivers.Wait()
	unix.Close(l.fd)
}

// receive handles calls until the tree is gone, the server ends or another goroutine takes over.
func (l *listener) receive() {
	for {
		// Before Linux 6.11, only poll tells that the tree is gone.
		ready := []unix.PollFd{{Fd: int32(l.fd), Events: unix.POLLIN}, {Fd: int32(l.ended), Events: unix.POLLIN}}
		_, err := unix.Poll(ready, -1)
		if err == nil && (ready[0].Revents&unix.POLLHUP != 0 || ready[1].Revents != 0) {
			return
		}
		var n notification
		if err == nil && ready[0].Revents&unix.POLLIN != 0 {
			_, err = l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n))
			if err == nil && !l.handle(n) {
				return
			}
		}
		if err != nil && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT) { // ENOENT: the caller was interrupted
			l.fail(fmt.Errorf("receive a system call: %w", err))
			return
		}
	}
}

// handle reports whether this goroutine is still the one that receives.
func (l *listener) handle(n notification) bool {
	r := l.newRequest(n)
	l.current.Store(r)
	l.watch()
	handler := l.handlers[r.Syscall]
	if handler != nil {
		handler(r)
	}
	r.finish()
	return l.current.CompareAndSwap(r, nil)
}

// watch relieves a handler that is stuck, as on a slow file system. One timer
// serves all the calls that come within its time.
func (l *listener) watch() {
	r := l.current.Load()
	if r != nil && l.watched.CompareAndSwap(false, true) {
		time.AfterFunc(patience, func() {
			l.relieve(r)
			l.watched.Store(false)
			l.watch()
		})
	}
}

// relieve has another goroutine receive, if r still keeps the present one from it.
func (l *listener) relieve(r *Request) {
	r.mu.Lock() // r's goroutine cannot end meanwhile, which would end the listener
	defer r.mu.Unlock()
	if !r.finished && l.current.CompareAndSwap(r, nil) {
		l.receivers.Go(l.receive)
	}
}

func (l *listener) ioctl(request uintptr, argument unsafe.Pointer) (result uintptr, err error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l.fd), request, uintptr(argument))
		if errno == 0 {
			return result, nil
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}
