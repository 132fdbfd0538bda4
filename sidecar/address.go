package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// DefaultAddress is where a sidecar listens, and a client looks, unless told
// otherwise.
const DefaultAddress = "~/.deadbolt/deadbolt.sock"

// addressError is the error of an address that is not allowed or cannot be listened on.
func addressError(address string, err error) error {
	return errorf("bind_refused", "cannot use %q: %w", address, err)
}

// CheckAddress returns address, with a leading "~/" replaced by the home folder.
// It fails with the code bind_refused unless address is a Unix socket path,
// 127.0.0.1:PORT or [::1]:PORT, the last two with or without "http://".
// It touches neither the file system nor the network.
func CheckAddress(address string) (string, error) {
	_, target, err := resolve(address)
	if strings.HasPrefix(address, "~/") {
		return target, err
	}
	return address, err
}

func resolve(address string) (network, target string, err error) {
	const remedy = "give a socket path, 127.0.0.1:PORT or [::1]:PORT"
	target, isURL := strings.CutPrefix(address, "http://")
	if isURL {
		target = strings.TrimSuffix(target, "/")
	}
	colon := strings.LastIndexByte(target, ':')
	host, port := target[:max(colon, 0)], target[colon+1:]
	hasPort := colon >= 0 && port != "" && strings.Trim(port, "0123456789") == ""

	network = "unix"
	switch {
	case target == "" || strings.Contains(target, "://"):
		err = errors.New(remedy)
	case hasPort && (host == "127.0.0.1" || host == "[::1]" || host == "::1"):
		network, target = "tcp", net.JoinHostPort(strings.Trim(host, "[]"), port)
		if _, bad := strconv.ParseUint(port, 10, 16); bad != nil {
			err = errors.New("a port is at most 65535")
		}
	case !isURL && strings.ContainsAny(target, `/\`):
		target, err = socketPath(target)
	case isURL || hasPort || target == "::" || strings.Contains(target, "0.0.0.0") || strings.Contains(target, "[::]"):
		err = errors.New("the sidecar is for this host only; " + remedy)
	default:
		target, err = socketPath(target)
	}
	if err != nil {
		return "", "", addressError(address, err)
	}
	return network, target, nil
}

func socketPath(path string) (string, error) {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		path = filepath.Join(home, rest)
	}
	// Go would take @name for an abstract socket, which has no permissions.
	if strings.HasPrefix(path, "@") {
		path = "./" + path
	}
	if limit := len(syscall.RawSockaddrUnix{}.Path) - 1; len(path) > limit {
		return "", fmt.Errorf("a socket path holds at most %d bytes and this has %d; choose a shorter or a relative one", limit, len(path))
	}
	return path, nil
}

// Listen listens on an address that CheckAddress accepts. A socket gets mode
// 0600, its folder is made if missing, and a dead socket in its place is
// replaced. Closing the listener removes it. Every error has the code bind_refused.
func Listen(address string) (net.Listener, error) {
	network, target, err := resolve(address)
	if err != nil {
		return nil, err
	}
	var listener net.Listener
	if network == "unix" {
		listener, err = listenUnix(target)
	} else {
		// Probes cannot tell more about a loopback peer than the kernel knows.
		listener, err = (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), network, target)
	}
	if err != nil {
		return nil, addressError(address, err)
	}
	return listener, nil
}

func listenUnix(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := removeDeadSocket(path); err != nil {
		return nil, err
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		// Linux gives the file this mode from birth. macOS refuses, and has
		// only the Chmod below.
		return raw.Control(func(fd uintptr) { _ = syscall.Fchmod(int(fd), 0o600) })
	}}
	listener, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// removeDeadSocket clears away what a crashed server left. Two servers that
// start at the same instant can both find it dead; the later one gets the path.
func removeDeadSocket(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return errors.New("a file that is not a socket is there; move it or choose another path")
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := Dial(ctx, "unix", path)
	if err == nil {
		conn.Close()
		return errors.New("another server is listening there; stop it or choose another path")
	}
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return err
	}
	return os.Remove(path)
}
