//go:build campaign && linux

package campaign

import (
	"io"
	"log"
	"net"
	"net/http"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A network is a namespace that has only loopback, with the round's servers in it.
type network struct {
	r *round
	// latest is when the kernel last delivered data to a server, in Unix nanoseconds.
	latest atomic.Int64
}

// newNetwork moves the round's goroutine into a new network, and with it every
// program that it starts. The thread ends with the round.
func newNetwork(r *round) *network {
	runtime.LockOSThread()
	r.must(unix.Unshare(unix.CLONE_NEWNET))
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	r.must(err)
	defer unix.Close(fd)
	loopback, err := unix.NewIfreq("lo")
	r.must(err)
	loopback.SetUint16(unix.IFF_UP)
	r.must(unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, loopback))
	return &network{r: r}
}

// A server counts its connections.
type server struct {
	*net.TCPListener
	network        *network
	accepted, open atomic.Int64
}

func (n *network) serve(host string, handler http.HandlerFunc) *server {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.ParseIP(host)})
	n.r.must(err)
	raw, err := listener.SyscallConn()
	n.r.must(err)
	n.r.must(raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1) }))
	n.r.must(err)
	s := &server{TCPListener: listener, network: n}
	web := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: time.Minute}
	web.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			s.open.Add(-1)
		}
	}
	n.r.Cleanup(func() { web.Close() })
	go web.Serve(s) //nolint:errcheck // it ends with the round
	return s
}

func (s *server) Accept() (net.Conn, error) {
	conn, err := s.AcceptTCP()
	if err != nil {
		return nil, err
	}
	s.open.Add(1)
	s.accepted.Add(1)
	return stampedConn{conn, s.network}, nil
}

// A stampedConn notes when its data arrived, however much later that is read.
type stampedConn struct {
	*net.TCPConn
	network *network
}

func (c stampedConn) Read(p []byte) (n int, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	var stamp struct {
		unix.Cmsghdr
		unix.Timespec
	}
	control := unsafe.Slice((*byte)(unsafe.Pointer(&stamp)), unsafe.Sizeof(stamp))
	waitErr := raw.Read(func(fd uintptr) bool {
		n, _, _, _, err = unix.Recvmsg(int(fd), p, control, 0)
		return err != unix.EAGAIN //nolint:errorlint // a bare errno
	})
	switch {
	case waitErr != nil:
		return 0, waitErr
	case err != nil || n == 0:
		return 0, io.EOF
	}
	for latest := &c.network.latest; ; {
		if seen := latest.Load(); seen >= stamp.Nano() || latest.CompareAndSwap(seen, stamp.Nano()) {
			return n, nil
		}
	}
}
