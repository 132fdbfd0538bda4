package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
)

const (
	gateSuffix    = ".gate"
	controlSuffix = ".ctl"
)

func (e Entry) socket(of procgroup.Identity, suffix string) string {
	folder := private()
	if e.Lent {
		folder = lent()
	}
	return filepath.Join(folder.path, of.String()+suffix)
}

// GateSocket is where the run's own processes ask for admission.
func (e Entry) GateSocket() string { return e.socket(e.Supervisor, gateSuffix) }

// ControlSocket is where other deadbolt processes reach the supervisor.
func (e Entry) ControlSocket() string { return e.socket(e.Supervisor, controlSuffix) }

// ControlSocketOf returns the control socket that goes with a gate socket.
func ControlSocketOf(gate string) string { return strings.TrimSuffix(gate, gateSuffix) + controlSuffix }

func (e Entry) guardLink() string { return e.socket(e.Guard, gateSuffix) }

// linkGuard names the gate socket after the guard too. Orphans fall to the guard
// if the supervisor dies, and are still inside the run.
func (e Entry) linkGuard() error {
	if !e.Tree.KeptBy(e.Guard) || exists(e.guardLink()) {
		return nil
	}
	return os.Symlink(e.GateSocket(), e.guardLink())
}

// abstractAddress returns a socket's second address, which Linux keeps outside
// the file system: no cleaner removes it, and a private /tmp does not hide it.
func abstractAddress(socket string) (address string, ok bool) {
	return "@deadbolt/" + filepath.Base(socket), runtime.GOOS == "linux"
}

// Dial connects to one of a supervisor's sockets, with or without its file.
func Dial(ctx context.Context, socket string) (net.Conn, error) {
	var dialer net.Dialer
	if address, ok := abstractAddress(socket); ok {
		conn, err := dialer.DialContext(ctx, "unix", address)
		if err == nil && isSupervisor(conn, socket) {
			return conn, nil
		} else if err == nil {
			conn.Close()
		}
	}
	if !filepath.IsAbs(socket) {
		return nil, &fs.PathError{Op: "connect to", Path: socket, Err: syscall.ENOENT}
	}
	return sidecar.Dial(ctx, "unix", socket)
}

// isSupervisor checks who listens at an abstract address, as anyone could. That it is
// this user proves little, since a confined job is too, so that counts only for a
// process that another PID namespace keeps us from knowing, and only without the file.
func isSupervisor(conn net.Conn, socket string) bool {
	peer, err := Peer(conn)
	if err == nil && strings.HasPrefix(filepath.Base(socket), peer.String()+".") {
		return true
	}
	me, _ := procgroup.Self() // if that fails, no namespace is ours
	inSight := strings.Contains(filepath.Base(socket), fmt.Sprintf("-%x-%.8s.", me.Namespace, me.Boot))
	uid, err := PeerUser(conn)
	return err == nil && trusted(uid) && !inSight && !exists(socket)
}

func trusted(uid int) bool { return uid == 0 || uid == os.Geteuid() }

// Peer returns the process at the other end of conn.
func Peer(conn net.Conn) (procgroup.Identity, error) {
	maker, err := askSocket(conn, identifyPeer)
	if err := cmp.Or(err, CheckPeer(conn)); err != nil {
		return procgroup.Identity{}, err
	}
	return behind(conn, maker)
}

// PeerUser returns the user at the other end of conn.
func PeerUser(conn net.Conn) (int, error) {
	if err := CheckPeer(conn); err != nil {
		return -1, err
	}
	return askSocket(conn, peerUser)
}

// CheckPeer fails if the kernel names this process as the other end of a socket that it did
// not connect for another. Older gVisor does so whoever is there, and gives this user too.
func CheckPeer(conn io.Closer) error {
	pid, _ := askSocket(conn, peerPID) // whoever needs to know more asks again, and fails
	if pid != os.Getpid() || aliasOf(conn) != "" {
		return nil
	}
	return errors.New("this kernel does not say which process is at the other end of a socket, " +
		"so a run could not tell its own from strangers: under gVisor, use a newer release")
}

func askSocket[T any](conn io.Closer, ask func(fd int) (T, error)) (answer T, err error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return answer, errors.New("not a socket")
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return answer, err
	}
	var askErr error
	err = raw.Control(func(fd uintptr) { answer, askErr = ask(int(fd)) })
	return answer, errors.Join(err, askErr)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
