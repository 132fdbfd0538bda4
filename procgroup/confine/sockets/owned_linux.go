package sockets

import (
	"maps"
	"sync"

	"golang.org/x/sys/unix"
)

// recent is how many of the latest sockets are kept although the kernel does not
// list them. They may be about to get their address.
const recent = 4096

// owned is the set of sockets that the tree has given an address.
type owned struct {
	mu      sync.Mutex
	cookies map[uint64]int // to the count of additions at the time
	added   int
	kept    int // at the last sweep
}

func (o *owned) add(fd int) {
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE)
	if err != nil { // it is no socket
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.cookies == nil {
		o.cookies = map[uint64]int{}
	}
	o.added++
	o.cookies[cookie] = o.added
	if len(o.cookies) > 2*max(o.kept, recent) {
		o.sweep()
	}
}

func (o *owned) has(cookie uint64) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.cookies[cookie] != 0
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
	maps.DeleteFunc(o.cookies, func(cookie uint64, at int) bool { return !open[cookie] && at <= o.added-recent })
	o.kept = len(o.cookies)
}
