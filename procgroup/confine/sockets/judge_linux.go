package sockets

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

const dnsPort = 53

// A destination is an address that has been allowed, in the form to give the kernel.
type destination struct {
	address []byte
	proxy   bool
}

// judge decides whether the caller's socket may reach an address.
func (c *call) judge(address []byte) (destination, error) {
	if len(address) < 2 {
		return destination{}, unix.EINVAL
	}
	if c.kind == unix.SOCK_DGRAM {
		c.own.add(c.fd, c.Specs(c.Thread)) // the call may give it an address, to which the answer comes
	}
	internet := c.family == unix.AF_INET || c.family == unix.AF_INET6
	family := int(native.Uint16(address))
	switch {
	case internet && family == unix.AF_INET && len(address) >= unix.SizeofSockaddrInet4:
		return c.judgeInternet(address, address[4:8])
	case c.family == unix.AF_INET6 && family == unix.AF_INET6 && len(address) >= 24:
		return c.judgeInternet(address, address[8:24])
	case c.family == unix.AF_UNIX && family == unix.AF_UNIX && len(address) > 2 && len(address) <= unix.SizeofSockaddrUnix:
		return c.judgeUnix(address)
	case c.family == unix.AF_NETLINK && family == unix.AF_NETLINK && len(address) >= unix.SizeofSockaddrNetlink:
		if native.Uint64(address[4:]) != 0 { // a port or a group, and not the kernel
			return destination{}, unix.EPERM
		}
		return destination{address: address}, nil
	case family == c.family:
		return destination{}, unix.EINVAL
	}
	return destination{}, unix.EAFNOSUPPORT // also for AF_UNSPEC, which UDP would take for AF_INET
}

// judgeInternet is judge for an address of which ip is a part.
func (c *call) judgeInternet(address, ip []byte) (destination, error) {
	host, _ := netip.AddrFromSlice(ip)
	// The kernel takes a zero address for the socket's own, which could be any.
	if host == netip.IPv6Unspecified() {
		ip[15] = 1
	} else if host.Unmap().IsUnspecified() {
		copy(ip[len(ip)-4:], []byte{127, 0, 0, 1})
	}
	host, _ = netip.AddrFromSlice(ip)
	to := netip.AddrPortFrom(host.Unmap(), binary.BigEndian.Uint16(address[2:]))
	protocol, known := protocolNames[c.protocol]
	if !known || c.kind == unix.SOCK_RAW { // it was inherited
		return destination{}, unix.EPERM
	}
	allowed := destination{address: address, proxy: protocol == "tcp" && to == c.Proxy}
	if allowed.proxy {
		return allowed, nil
	}
	local, listened := to.Addr().IsLoopback(), false
	if local {
		var own bool
		own, listened = c.listeners(c.Thread, c.protocol, to)
		if own {
			return allowed, nil
		}
	}
	who, err := c.caller()
	switch {
	case err != nil || c.Policy.Free(who):
		return allowed, err
	case local && !listened && to.Port() != dnsPort: // no refusal: it waits for its server, or tries ::1 first
		return destination{}, unix.ECONNREFUSED
	case !local && c.owns(c.Thread, c.protocol, to):
		return allowed, nil
	case c.Policy.Admit(who, protocol, to) != nil:
		return destination{}, unix.EACCES
	}
	return allowed, nil
}

var protocolNames = map[int]string{
	unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp", unix.IPPROTO_ICMP: "icmp", unix.IPPROTO_ICMPV6: "icmp",
}

// Owns reports whether a process's TCP connection to an address would reach a listener of its own tree.
func (b *Broker) Owns(pid int, to netip.AddrPort) bool {
	return b.owns(pid, unix.IPPROTO_TCP, netip.AddrPortFrom(to.Addr().Unmap(), to.Port()))
}

func (b *Broker) owns(pid, protocol int, to netip.AddrPort) bool {
	own, _ := b.listeners(pid, protocol, to)
	if !own || to.Addr().IsLoopback() {
		return own
	}
	addresses, _ := net.InterfaceAddrs() // with none, it is not this machine's
	return slices.ContainsFunc(addresses, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(to.Addr().AsSlice())
	})
}

// listeners reports whether any socket receives at an address of this machine, and whether all that do are the tree's.
func (b *Broker) listeners(pid, protocol int, to netip.AddrPort) (own, listened bool) {
	// Docker redirects this port, so what listens there need not be what answers.
	if to.Port() == dnsPort || to.Port() == 0 || protocol != unix.IPPROTO_TCP && protocol != unix.IPPROTO_UDP {
		return false, false
	}
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		sockets, err := inetSockets(family, protocol, to.Port())
		if err != nil {
			return false, true
		}
		for _, s := range sockets {
			if !s.receives(to) {
				continue
			}
			if !b.own.has(s.cookie, b.Specs(pid)) {
				return false, true
			}
			listened = true
		}
	}
	return listened, listened
}

func (c *call) judgeUnix(address []byte) (to destination, err error) {
	var name string
	var matches func(unixSocket) bool
	if address[2] == 0 {
		to.address, name = address, "@"+string(address[3:])
		matches = func(s unixSocket) bool { return s.kind == c.kind && bytes.Equal(s.name, address[2:]) }
	} else {
		// The file stays open, and is reached through our descriptor, so a link that changes meanwhile changes nothing.
		fd, err := c.openPath(unix.ByteSliceToString(address[2:]))
		if err != nil {
			return to, err
		}
		pinned := "/proc/self/fd/" + strconv.Itoa(fd)
		name, err = os.Readlink(pinned)
		if err != nil {
			return to, err
		}
		to.address = append(address[:2:2], pinned...)
		file, err := identifyFile(fd)
		if err != nil {
			return to, err
		}
		matches = func(s unixSocket) bool { return s.file == file }
	}
	who, err := c.caller()
	if err != nil {
		return to, err
	}
	alias, specs := c.Policy.Introduce(who, name), c.Specs(c.Thread)
	if alias != "" { // a nested run's supervisor is less confined than its job, and learns who calls
		specs = nil
	}
	if !c.Policy.Grants(who, name) {
		own, listened := c.unixListeners(matches, specs)
		// No listener of a file may mean one in another network namespace.
		if !own && (listened || address[2] != 0) {
			c.Policy.Refused(who, name)
		}
		if !listened {
			return to, unix.ECONNREFUSED
		} else if !own {
			return to, unix.EACCES
		}
	}
	// This fails for a socket that has a name already, which its maker could have chosen to deceive.
	if alias != "" && c.kind == unix.SOCK_STREAM {
		err = unix.Bind(c.fd, &unix.SockaddrUnix{Name: alias})
	}
	return to, err
}

// unixListeners is like listeners, for the Unix sockets that match.
func (b *Broker) unixListeners(matches func(unixSocket) bool, specs []*confine.Spec) (own, listened bool) {
	sockets, err := unixSockets(anyState)
	if err != nil {
		return false, true
	}
	for _, s := range sockets {
		accepted := s.kind != unix.SOCK_DGRAM && s.state == established // it shows its listener's address
		if accepted || !matches(s) {
			continue
		}
		if !b.own.has(s.cookie, specs) {
			return false, true
		}
		listened = true
	}
	return listened, listened
}

// openPath opens a path as the caller sees it, for the length of the call.
func (c *call) openPath(path string) (fd int, err error) {
	self := "/proc/" + strconv.Itoa(c.Thread) + "/"
	rest, own := strings.CutPrefix(path, "/proc/self/")
	switch {
	case own:
		path = self + rest
	case strings.HasPrefix(path, "/"):
		path = self + "root" + path
	default:
		path = self + "cwd/" + path
	}
	err = confine.AsJob(c.User, func() error {
		fd, err = unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		return err
	})
	if err == nil {
		c.opened = append(c.opened, fd)
	}
	return fd, err
}
