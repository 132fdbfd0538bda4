package supervise

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

// A tree has one listener, so the outermost confined run answers for the runs nested
// in it. The kernel stacks their Landlock rules; for the rest, each tells its
// confinement to the supervisors above it, before its command starts.

// confinements holds those of nested runs, by their supervisors.
type confinements struct {
	mu    sync.Mutex
	specs map[procgroup.Identity]*confine.Spec
}

// confineService sees to it that a supervisor answers the calls that Landlock does not guard.
func (s *supervision) confineService() (service, error) {
	if s.Confinement() == nil {
		return service{}, nil
	}
	served, err := s.announceConfinement()
	switch {
	case err != nil || served:
	case confine.Inside():
		err = errors.New("this process is confined already, but no supervisor above it takes on a narrower confinement")
	default:
		s.trapForWarden()
	}
	return service{}, err
}

// announceConfinement reports whether one of the supervisors above answers for this tree.
func (s *supervision) announceConfinement() (served bool, err error) {
	if s.Enclosing == "" && !confine.Inside() {
		return false, nil
	}
	above, err := registry.Candidates()
	for candidate := range above {
		if candidate.Socket == s.entry.GateSocket() {
			continue // our own guard leads to us
		}
		r, callErr := protocol.CallParent(context.Background(), candidate.Socket, protocol.Request{Confine: s.Confinement()})
		served = served || r.Serves
		if candidate.Socket == s.Enclosing {
			err = errors.Join(err, callErr)
		}
	}
	return served, err
}

// noteConfinement binds the caller and its descendants by spec too, and reports
// whether it is this supervisor that answers their calls.
func (s *supervision) noteConfinement(conn net.Conn, spec *confine.Spec) (serves bool, err error) {
	peer, err := registry.Peer(conn)
	if err != nil {
		return false, err
	}
	c := &s.confined
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.specs == nil {
		c.specs = map[procgroup.Identity]*confine.Spec{}
	}
	maps.DeleteFunc(c.specs, func(id procgroup.Identity, _ *confine.Spec) bool { return !id.Alive() })
	c.specs[peer] = spec
	return s.Confinement() != nil && !confine.Inside(), nil
}

// confinementsOf returns all that confine a process or thread of the tree.
func (s *supervision) confinementsOf(pid int) []*confine.Spec {
	specs, _ := s.confinedUnder(pid)
	return specs
}

// confinedUnder is confinementsOf, and also returns the supervisor of the innermost.
func (s *supervision) confinedUnder(pid int) (specs []*confine.Spec, top procgroup.Identity) {
	top = s.peers.self.Supervisor
	if s.Confinement() != nil {
		specs = append(specs, s.Confinement())
	}
	s.confined.mu.Lock()
	nested := maps.Clone(s.confined.specs)
	s.confined.mu.Unlock()
	if len(nested) == 0 {
		return specs, top
	}
	caller, _ := procgroup.Identify(pid) // if it is gone, the trail is lost
	traced := false
	for id := range caller.Ancestors() {
		traced = traced || id == s.peers.self.Supervisor
		if nested[id] == nil {
			continue
		}
		specs = append(specs, nested[id])
		if top == s.peers.self.Supervisor {
			top = id
		}
	}
	if !traced { // as when a parent exits meanwhile, so it could be under any of them
		specs = slices.AppendSeq(specs, maps.Values(nested))
	}
	return specs, top
}

// isConfined reports whether the process at the other end of conn may be confined.
func (s *supervision) isConfined(conn net.Conn) bool {
	peer, err := registry.Peer(conn)
	s.confined.mu.Lock()
	announced := s.confined.specs[peer] != nil // a confining supervisor connects for its job
	s.confined.mu.Unlock()
	return err != nil || announced || len(s.confinementsOf(peer.PID)) > 0
}

// sameTree reports whether target belongs to the innermost confined tree that caller is in.
func (s *supervision) sameTree(caller, target int) bool {
	_, top := s.confinedUnder(caller)
	id, err := procgroup.Identify(target)
	if err != nil {
		return false
	}
	for above := range registry.Lineage(id) {
		run, isRoot := s.peers.root(id)
		if isRoot && run == "" { // the operator's own command
			return false
		} else if above == top {
			return true
		}
		id = above
	}
	return false
}
