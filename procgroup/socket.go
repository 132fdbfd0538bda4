package procgroup

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
)

// Dialer returns the process of this host that holds the end from of a TCP
// connection, looking first among the tree's. The caller decides whether it is one of its own.
//
// A process can refuse inspection. If the socket is uid's and no other process
// is seen to hold it, it is taken to be that of such a process of the tree.
func (t *Tree) Dialer(from, to netip.AddrPort, uid int) (Identity, bool) {
	s, found := findSocket(from, to)
	if !found {
		return Identity{}, false
	}
	members, _ := t.Processes() // any that are missing are in the whole table
	var closed Identity
	for _, p := range slices.Backward(members) {
		holds, err := s.heldBy(p.PID)
		if holds {
			return p.Identity, true
		}
		if errors.Is(err, fs.ErrPermission) && closed.PID == 0 {
			closed = p.Identity
		}
	}
	all, err := listProcesses()
	if err != nil || !s.mayBeOf(uid) {
		return Identity{}, false
	}
	for _, p := range all {
		holds, _ := s.heldBy(p.PID)
		if holds && p.PID != os.Getpid() {
			return p.Identity, true
		}
	}
	return closed, closed.PID != 0 && s.isOf(uid)
}
