package sockets

import (
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

// Rules returns the rules that leave a tree only sockets whose every destination
// passes through the calls of [Broker.Trap]. The filter must also refuse io_uring.
func Rules() []confine.Rule {
	const family, protocol, level, option = 0, 2, 1, 2 // arguments
	is, not := confine.Is, confine.Not
	ofType := func(t uint64) confine.Test { return confine.Test{Arg: 1, Mask: 0xf, Value: t} } // the rest are flags
	var rules []confine.Rule
	add := func(syscall int, then confine.Action, tests ...confine.Test) {
		rules = append(rules, confine.Rule{Syscall: syscall, If: tests, Then: then})
	}
	// The errors are those of a kernel that was built without the feature, so programs fall back.
	noFamily, noProtocol := confine.Fail(unix.EAFNOSUPPORT), confine.Fail(unix.EPROTONOSUPPORT)

	add(unix.SYS_SOCKETPAIR, noFamily, not(is(family, unix.AF_UNIX)))
	add(unix.SYS_SOCKET, confine.Allow, is(family, unix.AF_UNIX))
	for _, p := range []uint32{unix.NETLINK_ROUTE, unix.NETLINK_SOCK_DIAG} { // these list interfaces and sockets
		add(unix.SYS_SOCKET, confine.Allow, is(family, unix.AF_NETLINK), is(protocol, p))
	}
	add(unix.SYS_SOCKET, noProtocol, is(family, unix.AF_NETLINK))
	add(unix.SYS_SOCKET, noFamily, not(is(family, unix.AF_INET)), not(is(family, unix.AF_INET6)))
	for _, p := range []uint32{0, unix.IPPROTO_TCP} {
		add(unix.SYS_SOCKET, confine.Allow, ofType(unix.SOCK_STREAM), is(protocol, p))
	}
	for _, p := range []uint32{0, unix.IPPROTO_UDP, unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6} {
		add(unix.SYS_SOCKET, confine.Allow, ofType(unix.SOCK_DGRAM), is(protocol, p))
	}
	add(unix.SYS_SOCKET, noProtocol) // raw sockets, and MPTCP and SCTP, which add addresses of their own

	for _, o := range routingOptions {
		add(unix.SYS_SETSOCKOPT, confine.Fail(unix.EPERM), is(level, uint32(o[0])), is(option, uint32(o[1])))
	}
	return rules
}

// routingOptions send a packet to another address first. Each is a level and a
// name, of a socket's option or of a control message.
var routingOptions = [][2]int32{
	{unix.IPPROTO_IP, unix.IP_OPTIONS}, {unix.IPPROTO_IP, unix.IP_RETOPTS},
	{unix.IPPROTO_IPV6, unix.IPV6_RTHDR}, {unix.IPPROTO_IPV6, unix.IPV6_2292RTHDR}, {unix.IPPROTO_IPV6, unix.IPV6_2292PKTOPTIONS},
}
