package procgroup

import (
	"errors"
	"maps"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

// reaper is the one place where this package waits for children. There is one
// per process, as there is one set of children.
var reaper = childReaper{started: map[int]*child{}}

type childReaper struct {
	// mu is held to start, reap or kill a child. While it is held, no child's
	// PID can pass to another process.
	mu      sync.Mutex
	started map[int]*child // by us, and not yet reaped
	// adopting is set once every child of this process is ours to reap.
	adopting bool
	// reaped is poked after each batch of children is reaped.
	reaped chan struct{}
	// background is write-locked to reap in the background.
	background sync.RWMutex
}

// A child is a process that we started ourselves.
type child struct {
	Identity
	keeper bool          // it keeps a separate tree
	done   chan struct{} // closed once reaped
	status syscall.WaitStatus
	// neverExecuted is set if a signal ended it before its exec, which
	// syscall.ForkExec takes for success.
	neverExecuted bool
}

// start registers the child that fork makes, before anyone can reap it.
func (r *childReaper) start(keeper bool, fork func() (int, error)) (*child, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := fork()
	if err != nil {
		return nil, err
	}
	// If this fails the PID is enough to reap it, and the tree is found from its keeper.
	p, _ := lookup(pid)
	p.PID = pid
	c := &child{Identity: p.Identity, keeper: keeper, neverExecuted: p.onlyForked, done: make(chan struct{})}
	r.started[pid] = c
	return c, nil
}

// adopt begins reaping every child of this process as it ends.
func (r *childReaper) adopt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.adopting {
		return
	}
	r.adopting, r.reaped = true, make(chan struct{}, 1)
	go func() {
		ended := make(chan os.Signal, 1)
		signal.Notify(ended, syscall.SIGCHLD)
		for {
			r.background.Lock()
			r.reapAll() // first for any child that beat Notify
			r.background.Unlock()
			<-ended
		}
	}()
}

// suspend leaves ended children unreaped until resume is called.
func (r *childReaper) suspend() (resume func()) {
	r.background.RLock()
	return r.background.RUnlock
}

// reapAll reaps the children that have ended, and reports whether none is
// left. For a subreaper that is the kernel's proof of an empty tree.
func (r *childReaper) reapAll() (childless bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		pid, _, err := r.wait4(-1, syscall.WNOHANG)
		if pid <= 0 {
			return errors.Is(err, syscall.ECHILD)
		}
		offer(r.reaped, struct{}{})
	}
}

// offer sends a value unless that would block.
func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

// onlyKeepers reports whether every child of this process is the keeper of a
// separate tree. That is a proof too: no child is reaped during the look, so
// none that was there at its start is missed.
func (r *childReaper) onlyKeepers() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.started {
		if !c.keeper {
			return false
		}
	}
	if len(r.started) == 0 {
		return false
	}
	children, err := childPIDs()
	return err == nil && slices.Equal(slices.Sorted(slices.Values(children)), slices.Sorted(maps.Keys(r.started)))
}

// reap reaps c, if nobody has. Without WNOHANG, c must be on its way out.
func (r *childReaper) reap(c *child, options int) syscall.WaitStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started[c.PID] != c {
		return c.status
	}
	_, status, err := r.wait4(c.PID, options)
	if err != nil {
		delete(r.started, c.PID) // the program ignores SIGCHLD, or reaps for itself
	}
	return status
}

func (r *childReaper) wait4(pid, options int) (int, syscall.WaitStatus, error) {
	for {
		var status syscall.WaitStatus
		got, err := syscall.Wait4(pid, &status, options|waitAll, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if c := r.started[got]; c != nil && (status.Exited() || status.Signaled()) {
			c.status = status
			close(c.done)
			delete(r.started, got)
		}
		return got, status, err
	}
}

// killChildren sends SIGKILL to each child of this process, and returns the
// PIDs. An unreaped child's PID is an identity: nobody else can have it.
func (r *childReaper) killChildren() []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	var killed []int
	children, _ := childPIDs() // those that are missed keep the tree from being empty
	for _, pid := range children {
		if c := r.started[pid]; c != nil && c.keeper {
			continue
		}
		if signalable(pid) == nil && syscall.Kill(pid, syscall.SIGKILL) == nil {
			killed = append(killed, pid)
		}
	}
	return killed
}

// keepers returns the PIDs of the keepers that this process started.
func (r *childReaper) keepers() map[int]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	pids := map[int]bool{}
	for pid, c := range r.started {
		pids[pid] = c.keeper
	}
	return pids
}
