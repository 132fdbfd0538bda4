package sockets

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

// A Policy answers for the processes of a tree. It is not asked about the tree's own sockets.
type Policy interface {
	// Free reports whether a process may reach any Internet address.
	Free(procgroup.Identity) bool
	// Admit returns why a process that is not free may not reach an address, or nil.
	// The protocol is "tcp", "udp" or "icmp".
	Admit(who procgroup.Identity, protocol string, to netip.AddrPort) error
	// Grants reports whether a process may reach a Unix socket, whoever owns it. The
	// address is a path without links, or an abstract name after an "@".
	Grants(who procgroup.Identity, address string) bool
	// Refused is told of a Unix socket that a process was kept from.
	Refused(who procgroup.Identity, address string)
	// Introduce returns the abstract name to give a socket that connects to a Unix
	// address, or "". The kernel tells the listener only that the broker connected.
	Introduce(who procgroup.Identity, address string) string
}

// A Broker makes a tree's connections. Set its fields before any call comes.
type Broker struct {
	Policy Policy
	// Specs returns all that confine a process or thread.
	Specs func(pid int) []*confine.Spec
	// User, if set, is the tree's. The broker makes each call as that user.
	User *syscall.Credential
	// Proxy is a TCP listener that the tree may always reach, and that learns who connects from [Broker.Caller].
	Proxy netip.AddrPort

	own owned

	mu      sync.Mutex
	callers map[netip.AddrPort]visitor // of the proxy, by their socket's address
}

// A visitor is a connection to the proxy that has not been accepted yet.
type visitor struct {
	who procgroup.Identity
	at  time.Time
}

// Trap calls trap for each system call that b must answer. It fails if this kernel cannot tell whose a socket is.
func (b *Broker) Trap(trap func(syscall int, handler confine.Handler, tests ...confine.Test)) error {
	_, unixErr := unixSockets(0)
	_, tcpErr := inetSockets(unix.AF_INET, unix.IPPROTO_TCP, 1)
	if unixErr != nil || tcpErr != nil {
		return fmt.Errorf("the kernel lists no sockets; it needs the modules unix_diag and tcp_diag: %w", errors.Join(unixErr, tcpErr))
	}
	trap(unix.SYS_BIND, b.adopt)
	trap(unix.SYS_LISTEN, b.adopt)
	trap(unix.SYS_CONNECT, b.handler((*call).connect))
	trap(unix.SYS_SENDTO, b.handler((*call).sendto), confine.Not(confine.IsNull(4)))
	trap(unix.SYS_SENDMSG, b.handler((*call).sendmsg))
	trap(unix.SYS_SENDMMSG, b.handler((*call).sendmmsg))
	return nil
}

// adopt notes a socket that is about to get an address. The kernel may then make
// the call: a caller that swaps the socket meanwhile only fails to own the other.
func (b *Broker) adopt(r *confine.Request) {
	fd, err := r.Descriptor(int(int32(r.Args[0])))
	if err == nil {
		b.own.add(fd, b.Specs(r.Thread))
		unix.Close(fd)
	}
	_ = r.Continue() // or it is gone
}

// handler answers a request with the result of act.
func (b *Broker) handler(act func(*call) (int, error)) confine.Handler {
	return func(r *confine.Request) {
		c := &call{Broker: b, Request: r}
		var result int
		err := c.open()
		if err == nil {
			result, err = act(c)
		}
		c.close() // first, or the caller could close a socket and find it still open
		errno := unix.EPERM
		if err == nil {
			_ = r.Return(int64(result)) // or it is gone
		} else {
			errors.As(err, &errno)
			_ = r.Fail(errno)
		}
	}
}

// Caller returns the process for which conn, just accepted by the proxy, was made.
func (b *Broker) Caller(conn net.Conn) (procgroup.Identity, bool) {
	from := conn.RemoteAddr().(*net.TCPAddr).AddrPort()
	from = netip.AddrPortFrom(from.Addr().Unmap(), from.Port())
	b.mu.Lock()
	defer b.mu.Unlock()
	v, found := b.callers[from]
	delete(b.callers, from)
	// One that never arrived must not vouch for whoever has its port later.
	return v.who, found && time.Since(v.at) < 10*time.Second
}

// visit connects to the proxy, and notes for whom before the proxy can ask.
func (c *call) visit(connect func() error) error {
	who, err := c.caller()
	if err != nil {
		return err
	}
	if _, err := unix.Getpeername(c.fd); err == nil {
		return connect() // it only asks for the outcome, and a second note would be left for a stranger
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err = connect()
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return err
	}
	var from netip.AddrPort
	name, _ := unix.Getsockname(c.fd) // without one, the proxy sees a stranger
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		from = netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		from = netip.AddrPortFrom(netip.AddrFrom16(name.Addr).Unmap(), uint16(name.Port))
	}
	if c.callers == nil || len(c.callers) > 1<<16 {
		c.callers = map[netip.AddrPort]visitor{}
	}
	c.callers[from] = visitor{who, time.Now()}
	return err
}

// Tell writes a line to a process's standard error, unless that would have to wait, or
// would spoil the screen of a program that draws it.
func (b *Broker) Tell(who procgroup.Identity, line string) {
	process, err := unix.PidfdOpen(who.PID, 0)
	if err != nil {
		return
	}
	defer unix.Close(process)
	fd, err := unix.PidfdGetfd(process, 2, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	if modes, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil && modes.Lflag&unix.ICANON == 0 {
		return
	}
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 0)
	if ready == 1 && who.Alive() { // so its PID was not another's
		_ = confine.AsJob(b.User, func() error { // nobody is left to tell
			_, err := unix.Write(fd, []byte(line+"\n"))
			return err
		})
	}
}

// A call is a system call on one socket.
type call struct {
	*Broker
	*confine.Request
	fd                     int // our copy of the socket
	family, kind, protocol int
	flags                  int   // of the open file
	opened                 []int // descriptors to close at the end
	who                    procgroup.Identity
	held                   context.Context // set once the call has had to wait
}

func (c *call) open() (err error) {
	c.fd, err = c.copyOf(int32(c.Args[0]))
	for option, into := range map[int]*int{unix.SO_DOMAIN: &c.family, unix.SO_TYPE: &c.kind, unix.SO_PROTOCOL: &c.protocol} {
		if err == nil {
			*into, err = unix.GetsockoptInt(c.fd, unix.SOL_SOCKET, option)
		}
	}
	if err == nil {
		c.flags, err = unix.FcntlInt(uintptr(c.fd), unix.F_GETFL, 0)
	}
	return err
}

// copyOf returns a copy of one of the caller's descriptors, which lasts as long as the call.
func (c *call) copyOf(theirs int32) (int, error) {
	fd, err := c.Descriptor(int(theirs))
	if err == nil {
		c.opened = append(c.opened, fd)
	}
	return fd, err
}

func (c *call) close() { c.closeFrom(0) }

func (c *call) closeFrom(first int) {
	for _, fd := range c.opened[first:] {
		unix.Close(fd)
	}
	c.opened = c.opened[:first]
}

// caller returns the process that makes the call.
func (c *call) caller() (procgroup.Identity, error) {
	if c.who.PID != 0 {
		return c.who, nil
	}
	pid, err := c.Process()
	if err != nil {
		return c.who, err
	}
	who, err := procgroup.Identify(pid)
	if err != nil || !c.Valid() {
		return c.who, os.ErrProcessDone
	}
	c.who = who
	return who, nil
}
