package registry

import (
	"errors"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// A listener accepts connections at a socket file, which can be made again, and
// at that socket's abstract address.
type listener struct {
	path       string
	uid        int // the user who may connect, besides this one and root
	supervisor procgroup.Identity
	accepted   chan accepted
	closed     chan struct{}

	mu       sync.Mutex // guards the rest
	file     net.Listener
	abstract net.Listener
}

type accepted struct {
	conn net.Conn
	err  error
}

func newListener(path string, uid int, supervisor procgroup.Identity) *listener {
	l := &listener{path: path, uid: uid, supervisor: supervisor, accepted: make(chan accepted), closed: make(chan struct{})}
	if address, ok := abstractAddress(path); ok {
		// Another process may have taken the address. Dial notices that, and uses the file.
		if abstract, err := net.Listen("unix", address); err == nil {
			l.abstract = abstract
			go l.acceptFrom(abstract, l.permits)
		}
	}
	return l
}

// makeFile listens at the path, unless its file is there.
func (l *listener) makeFile() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if exists(l.path) {
		return nil
	}
	file, err := net.ListenUnix("unix", &net.UnixAddr{Name: l.path, Net: "unix"})
	if err != nil {
		return err
	}
	file.SetUnlinkOnClose(false) // a dead socket still says "you are inside a run"
	if l.file != nil {
		l.file.Close()
	}
	l.file = file
	go l.acceptFrom(file, func(net.Conn) bool { return true })
	return errors.Join(os.Chmod(l.path, 0o600), os.Lchown(l.path, l.uid, -1))
}

// permits stands in for the permissions that an abstract address lacks. It also
// lets in the job's processes that have become another user.
func (l *listener) permits(conn net.Conn) bool {
	uid, err := PeerUser(conn)
	if err == nil && (uid == l.uid || trusted(uid)) {
		return true
	}
	peer, err := Peer(conn)
	return err == nil && slices.Contains(slices.Collect(Lineage(peer)), l.supervisor)
}

func (l *listener) acceptFrom(source net.Listener, permitted func(net.Conn) bool) {
	for {
		conn, err := source.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil && !permitted(conn) {
			conn.Close()
			continue
		}
		select {
		case l.accepted <- accepted{conn, err}:
		case <-l.closed:
			if err == nil {
				conn.Close()
			}
		}
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case next := <-l.accepted:
		return next.conn, next.err
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Addr() net.Addr { return &net.UnixAddr{Name: l.path, Net: "unix"} }

func (l *listener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.closed:
		return net.ErrClosed
	default:
	}
	close(l.closed)
	if l.abstract != nil {
		l.abstract.Close()
	}
	if l.file == nil {
		return nil
	}
	return l.file.Close()
}
