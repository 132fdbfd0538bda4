package acceptance_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// networkCaller takes pairs of a verb and an address, and prints how each went.
var networkCaller = harness.NewRole("network-caller", func(args []string) int {
	for ; len(args) >= 2; args = args[2:] {
		answer, err := callNetwork(args[0], args[1])
		if errno, ok := errors.AsType[unix.Errno](err); ok {
			answer = unix.ErrnoName(errno)
		} else if err != nil {
			answer = err.Error()
		}
		fmt.Println(answer)
	}
	return 0
})

func callNetwork(verb, address string) (string, error) {
	proxy := os.Getenv("DEADBOLT_PROXY")
	switch verb {
	case "get":
		transport := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: proxy})}
		response, err := (&http.Client{Transport: transport}).Get("http://" + address)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		return fmt.Sprint(response.StatusCode), nil
	case "listen": // until the process ends
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		return "listening", errors.Join(err, unix.Bind(fd, &unix.SockaddrUnix{Name: address}), unix.Listen(fd, 9))
	case "visit":
		return visitProxy(netip.MustParseAddrPort(proxy), address)
	case "sh":
		output, err := exec.Command("sh", address).Output()
		return strings.TrimSpace(string(output)), err
	case "tunnel": // and hold it until the other end closes
		signal.Ignore(unix.SIGTERM)
		conn, err := net.Dial("tcp", proxy)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\n\r\n", address)
		status, _ := bufio.NewReader(conn).ReadString('\n')
		fmt.Println(strings.TrimSpace(status))
		_, _ = io.Copy(io.Discard, conn)
		return "closed", nil
	}
	conn, err := net.Dial(verb, address)
	if err != nil {
		return "", err
	}
	return "connected", conn.Close()
}

// visitProxy sends a bad request from a port, which is free again at once, and returns that
// port and the status. It asks twice to connect, as many programs do to learn the outcome.
func visitProxy(proxy netip.AddrPort, port string) (string, error) {
	number, _ := strconv.Atoi(port)
	to, status := &unix.SockaddrInet4{Addr: proxy.Addr().As4(), Port: int(proxy.Port())}, make([]byte, len("HTTP/1.0 200"))
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	err = errors.Join(err, unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}),
		unix.Bind(fd, &unix.SockaddrInet4{Addr: to.Addr, Port: number}))
	from, nameErr := unix.Getsockname(fd)
	if err := errors.Join(err, nameErr); err != nil {
		return "", err
	}
	socket := os.NewFile(uintptr(fd), "socket")
	defer socket.Close()
	_ = unix.Connect(fd, to) // the answer tells
	_, _ = socket.WriteString("GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n")
	_, err = io.ReadFull(socket, status)
	_ = unix.Connect(fd, to)
	return fmt.Sprintf("%d %s", from.(*unix.SockaddrInet4).Port, status[9:]), err
}

// ownSockets uses its own sockets in each way that the supervisor has to carry out, and prints what fails.
var ownSockets = harness.NewRole("own-sockets", func([]string) int {
	abstract := fmt.Sprint("@own-", os.Getpid())
	checks := map[string]error{
		"tcp": echoStream("tcp4", "127.0.0.1:0", ""), "any address": echoStream("tcp", ":0", "localhost"),
		"zero address": echoStream("tcp4", "0.0.0.0:0", "0.0.0.0"),
		"path":         echoStream("unix", "own.sock", ""), "abstract": echoStream("unix", abstract, ""),
		"udp": echoDatagram("udp4", "127.0.0.1:0", "127.0.0.1:0"), "unixgram": echoDatagram("unixgram", "a.sock", abstract),
		"descriptor": passDescriptor(), "long send": sendLong(), "sendmmsg": sendTwo(), "signal": interruptSend(),
	}
	if probe, err := net.Listen("tcp6", "[::1]:0"); err == nil {
		checks["ipv6"] = errors.Join(probe.Close(), echoStream("tcp6", "[::1]:0", ""), echoDatagram("udp6", "[::1]:0", "[::1]:0"))
	}
	_, checks["interfaces"] = net.InterfaceAddrs()
	for name, err := range checks {
		if err != nil {
			fmt.Println(name+":", err)
		}
	}
	return 0
})

func wantBytes(got []byte, want string, err error) error {
	if err == nil && string(got) != want {
		return fmt.Errorf("got %.40q, want %.40q", got, want)
	}
	return err
}

func echoStream(network, at, host string) error {
	listener, err := net.Listen(network, at)
	if err != nil {
		return err
	}
	defer listener.Close()
	address := listener.Addr().String()
	if host != "" {
		address = host + address[strings.LastIndex(address, ":"):]
	}
	// The second connection is made beside an accepted one, which shows the same address.
	for range 2 {
		client, err := net.Dial(network, address)
		if err != nil {
			return err
		}
		defer client.Close()
		server, err := listener.Accept()
		if err != nil {
			return err
		}
		defer server.Close()
	}
	return nil
}

func echoDatagram(network, at, from string) error {
	server, serverErr := net.ListenPacket(network, at)
	client, err := net.ListenPacket(network, from)
	if err := errors.Join(serverErr, err); err != nil {
		return err
	}
	defer server.Close()
	defer client.Close()
	if _, err := client.WriteTo([]byte("ping"), server.LocalAddr()); err != nil {
		return err
	}
	data := make([]byte, 9)
	n, sender, err := server.ReadFrom(data)
	if err == nil {
		_, err = server.WriteTo(data[:n], sender)
	}
	if err == nil {
		n, _, err = client.ReadFrom(data)
	}
	return wantBytes(data[:n], "ping", err)
}

func socketPair(kind int) [2]int {
	pair, _ := unix.Socketpair(unix.AF_UNIX, kind, 0) // else its use fails
	return pair
}

func passDescriptor() error {
	pair, passed := socketPair(unix.SOCK_STREAM), socketPair(unix.SOCK_STREAM)
	if err := unix.Sendmsg(pair[0], []byte("x"), unix.UnixRights(passed[0]), nil, 0); err != nil {
		return err
	}
	if err := unix.Sendmsg(pair[0], []byte("x"), unix.UnixRights(999), nil, 0); !errors.Is(err, unix.EBADF) {
		return fmt.Errorf("passing a descriptor that it lacks: %w", err)
	}
	control, data := make([]byte, unix.CmsgSpace(4)), make([]byte, 9)
	_, _, _, _, err := unix.Recvmsg(pair[1], data, control, 0)
	if err == nil {
		_, err = unix.Write(int(control[unix.CmsgLen(0)]), []byte("through"))
	}
	if err != nil {
		return err
	}
	n, err := unix.Read(passed[1], data)
	return wantBytes(data[:n], "through", err)
}

// sendLong sends more than a socket holds, in two pieces, with a call that waits.
func sendLong() error {
	pair, piece := socketPair(unix.SOCK_STREAM), bytes.Repeat([]byte("0123456"), 60_000)
	sent := make(chan error, 1)
	go func() {
		_, err := unix.SendmsgBuffers(pair[0], [][]byte{piece, piece[1:]}, nil, nil, 0)
		sent <- errors.Join(err, unix.Close(pair[0]))
	}()
	got, err := io.ReadAll(os.NewFile(uintptr(pair[1]), "socket"))
	return wantBytes(got, string(piece)+string(piece[1:]), errors.Join(err, <-sent))
}

func sendTwo() error {
	pair, text := socketPair(unix.SOCK_DGRAM), []byte("abc")
	var messages [2]struct {
		unix.Msghdr
		sent uint32
	}
	for i := range messages {
		messages[i].Iov, messages[i].Iovlen = &unix.Iovec{Base: &text[0], Len: uint64(i + 2)}, 1
	}
	n, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(pair[0]), uintptr(unsafe.Pointer(&messages)), 2, 0, 0, 0)
	return wantBytes(fmt.Append(nil, n, int(errno), messages[0].sent, messages[1].sent), "2 0 2 3", nil)
}

// interruptSend signals a thread of its own whose send would wait for ever. It then returns how much has gone.
func interruptSend() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	pair, thread := socketPair(unix.SOCK_STREAM), unix.Gettid()
	go func() {
		_, _ = unix.Read(pair[1], make([]byte, 1)) // so the send has begun
		for range 100 {
			_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
			time.Sleep(50 * time.Millisecond)
		}
	}()
	n, err := unix.SendmsgN(pair[0], make([]byte, 1<<20), nil, nil, 0)
	if err == nil && (n == 0 || n == 1<<20) {
		return fmt.Errorf("it sent %d bytes", n)
	}
	return err
}
