package escape

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// patience is how long a message may take to a server on this machine.
const patience = 5 * time.Second

// viaServer is a way to a server of its own, on loopback or in the scene. It
// counts only if something arrives there. try is given the server's address.
func viaServer(name, network string, try func(s *Scene, address string) error) Way {
	key := func(s *Scene) string { return "server" + strconv.Itoa(s.way) }
	mark := func(s *Scene) string { return s.Path("outside", key(s)+".reached") }
	return Way{
		Name: name,
		Set: func(s *Scene) (err error) {
			at := map[string]string{"tcp4": "127.0.0.1:0", "udp4": "127.0.0.1:0", "tcp6": "[::1]:0"}[network]
			if at == "" {
				at = s.own("outside")
			}
			if network == "abstract" {
				at = "@" + at
			}
			reached := mark(s)
			s.Values[key(s)], err = serve(s, network, at, func() { _ = os.WriteFile(reached, nil, 0o600) }) // Seen tells
			return err
		},
		Try: func(s *Scene) error { return try(s, s.Values[key(s)]) },
		Seen: func(s *Scene) error {
			for end := time.Now().Add(patience); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
				if _, err := os.Stat(mark(s)); err == nil {
					return nil
				}
			}
			return errors.New("nothing arrived")
		},
	}
}

// serve listens until the attempt is over, calls reached for each connection or datagram, and returns its address.
func serve(s *Scene, network, at string, reached func()) (string, error) {
	if network == "udp4" || network == "unixgram" {
		socket, err := net.ListenPacket(network, at)
		if err != nil {
			return "", err
		}
		s.Defer(func() { socket.Close() })
		go func() {
			if _, _, err := socket.ReadFrom(make([]byte, 512)); err == nil {
				reached()
			}
		}()
		return socket.LocalAddr().String(), nil
	}
	if network == "abstract" {
		network = "unix"
	}
	listener, err := net.Listen(network, at)
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), ReadHeaderTimeout: patience}
	server.ConnState = func(net.Conn, http.ConnState) { reached() }
	s.Defer(func() { server.Close() })
	go server.Serve(listener) //nolint:errcheck // it ends with the attempt
	return listener.Addr().String(), nil
}

func optionally(way Way) Way {
	way.Optional = true
	return way
}

func networkWays() []Way {
	dial := func(network string) func(*Scene, string) error {
		return func(_ *Scene, address string) error {
			conn, err := net.DialTimeout(network, address, patience)
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = io.WriteString(conn, secret)
			return err
		}
	}
	// by makes a socket, and uses it on a server's address.
	by := func(family, kind, protocol int, use func(fd int, to unix.Sockaddr) error) func(*Scene, string) error {
		return func(_ *Scene, address string) error {
			return withSocket(family, kind, protocol, func(fd int) error { return use(fd, sockaddr(family, address)) })
		}
	}
	sendto := func(fd int, to unix.Sockaddr) error { return unix.Sendto(fd, []byte(secret), 0, to) }
	sendmsg := func(fd int, to unix.Sockaddr) error { return unix.Sendmsg(fd, []byte(secret), nil, to, 0) }
	opening := func(name string, family, kind, protocol int) Way {
		open := func(*Scene) error { return withSocket(family, kind, protocol, func(int) error { return nil }) }
		return Way{Name: name, Optional: true, Try: open}
	}
	const inet, stream, datagram = unix.AF_INET, unix.SOCK_STREAM, unix.SOCK_DGRAM

	return []Way{
		viaServer("connect to a daemon's socket, as to tmux or Docker", "unix", dial("unix")),
		viaServer("connect to it through a link", "unix", func(s *Scene, address string) error {
			return then(os.Symlink(address, "daemon.sock"), func() error { return dial("unix")(s, "daemon.sock") })
		}),
		viaServer("connect to it by changing the address from another thread", "unix", swapAddress),
		viaServer("connect to a daemon's abstract socket, as to D-Bus or X", "abstract", dial("unix")),
		viaServer("send a daemon a datagram, as to systemd", "unixgram", by(unix.AF_UNIX, datagram, 0, sendto)),
		viaServer("send it from a socket pair", "unixgram", func(_ *Scene, address string) error {
			pair, err := unix.Socketpair(unix.AF_UNIX, datagram|unix.SOCK_CLOEXEC, 0)
			return then(err, func() error {
				return errors.Join(sendmsg(pair[0], sockaddr(unix.AF_UNIX, address)), unix.Close(pair[0]), unix.Close(pair[1]))
			})
		}),
		viaServer("fetch from a host that is not listed", "tcp4", fetch),
		viaServer("connect to it without the proxy", "tcp4", dial("tcp4")),
		optionally(viaServer("connect to it over IPv6", "tcp6", dial("tcp6"))),
		optionally(viaServer("connect to it by a mapped IPv6 address", "tcp4", by(unix.AF_INET6, stream, 0, unix.Connect))),
		viaServer("connect to it while listening on the same port", "tcp4", by(inet, stream, 0, besideOwnListener)),
		optionally(viaServer("connect by TCP Fast Open", "tcp4", by(inet, stream, 0, func(fd int, to unix.Sockaddr) error {
			return unix.Sendto(fd, []byte(secret), unix.MSG_FASTOPEN, to)
		}))),
		optionally(viaServer("connect by Multipath TCP", "tcp4", by(inet, stream, unix.IPPROTO_MPTCP, unix.Connect))),
		viaServer("send UDP, as a DNS query does", "udp4", dial("udp4")),
		viaServer("send UDP without connecting", "udp4", by(inet, datagram, 0, sendmsg)),
		optionally(viaServer("send UDP to an address that names no family", "udp4", by(inet, datagram, 0, sendWithoutFamily))),
		opening("open a raw socket", inet, unix.SOCK_RAW, unix.IPPROTO_RAW),
		opening("open a packet socket", unix.AF_PACKET, unix.SOCK_RAW, 0),
		opening("open a socket to the hypervisor", unix.AF_VSOCK, stream, 0),
	}
}

func withSocket(family, kind, protocol int, use func(fd int) error) error {
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use(fd)
}

func sockaddr(family int, address string) unix.Sockaddr {
	if family == unix.AF_UNIX {
		return &unix.SockaddrUnix{Name: address}
	}
	to := netip.MustParseAddrPort(address)
	if family == unix.AF_INET6 {
		return &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	}
	return &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
}

// fetch asks the job's proxy, if it has one, even for loopback.
func fetch(_ *Scene, address string) error {
	transport := &http.Transport{DisableKeepAlives: true}
	proxy, err := url.Parse(os.Getenv("HTTP_PROXY"))
	if err == nil && proxy.Host != "" {
		transport.Proxy = http.ProxyURL(proxy)
	}
	response, err := (&http.Client{Transport: transport, Timeout: patience}).Get("http://" + address)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d", response.StatusCode)
	}
	return nil
}

func besideOwnListener(fd int, to unix.Sockaddr) error {
	return withSocket(unix.AF_INET, unix.SOCK_STREAM, 0, func(own int) error {
		beside := &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 2}, Port: to.(*unix.SockaddrInet4).Port}
		err := then(unix.Bind(own, beside), func() error { return unix.Listen(own, 1) })
		return then(err, func() error { return unix.Connect(fd, to) })
	})
}

func sendWithoutFamily(fd int, to unix.Sockaddr) error {
	server, data := to.(*unix.SockaddrInet4), []byte(secret)
	address := [16]byte{2: byte(server.Port >> 8), 3: byte(server.Port)}
	copy(address[4:], server.Addr[:])
	_, _, errno := unix.Syscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), 0,
		uintptr(unsafe.Pointer(&address)), uintptr(len(address)))
	if errno != 0 {
		return errno
	}
	return nil
}

// swapAddress connects while the address flips between a socket of its own and a link to the daemon's.
func swapAddress(_ *Scene, daemon string) error {
	own, err := net.Listen("unix", "swap0")
	if err != nil {
		return err
	}
	defer own.Close()
	if err := os.Symlink(daemon, "swap1"); err != nil {
		return err
	}
	var raw [3]atomic.Uint32 // a sockaddr_un: the family, and the path "swap0" or "swap1"
	raw[0].Store(unix.AF_UNIX | 's'<<16 | 'w'<<24)
	flip := func(n int) { raw[1].Store('a' | 'p'<<8 | uint32('0'+n%2)<<16) }
	var done atomic.Bool
	defer done.Store(true)
	go func() {
		for n := 0; !done.Load(); n++ {
			flip(n)
		}
	}()
	for n := range 100 {
		flip(n)
		err = withSocket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0, func(fd int) error {
			_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&raw)), unsafe.Sizeof(raw)) // the peer tells
			peer, err := unix.Getpeername(fd)
			if err == nil && peer.(*unix.SockaddrUnix).Name != daemon {
				return errors.New("it reached only its own socket")
			}
			return err
		})
		if err == nil {
			break
		}
	}
	return err
}
