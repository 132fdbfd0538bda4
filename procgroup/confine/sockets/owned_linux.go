package sockets

import (
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

// recent is how many of the latest sockets are kept although the kernel does not
// list them. They may be about to get their address.
const recent = 4096

// owned is the set of sockets that the tree has given an address.
type owned struct {
	mu      sync.Mutex
	cookies map[uint64]owner
	added   int
	kept    int // at the last sweep
}

type owner struct {
	specs []*confine.Spec // that confine it
	added int             // the count of additions at the time
}

func (o *owned) add(fd int, specs []*confine.Spec) {
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE)
	if err != nil { // it is no socket
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.cookies == nil {
		o.cookies = map[uint64]owner{}
	}
	o.added++
	first, known := o.cookies[cookie]
	if known {
		specs = first.specs
	}
	o.cookies[cookie] = owner{specs, o.added}
	if len(o.cookies) > 2*max(o.kept, recent) {
		o.sweep()
	}
}

// has reports whether a socket's owner is confined by all of specs. One that is less
// confined could do for a nested run what that may not.
func (o *owned) has(cookie uint64, specs []*confine.Spec) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	owner, known := o.cookies[cookie]
	return known && !slices.ContainsFunc(specs, func(spec *confine.Spec) bool { return !slices.Contains(owner.specs, spec) })
}

// sweep forgets the sockets that have been closed. One that cannot be listed cannot be reached either.
func (o *owned) sweep() {
	open := map[uint64]bool{}
	local, _ := unixSockets(anyState)
	for _, s := range local {
		open[s.cookie] = true
	}
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		for _, protocol := range []int{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
			sockets, _ := inetSockets(family, protocol, 0)
			for _, s := range sockets {
				open[s.cookie] = true
			}
		}
	}
	maps.DeleteFunc(o.cookies, func(cookie uint64, w owner) bool { return !open[cookie] && w.added <= o.added-recent })
	o.kept = len(o.cookies)
}
