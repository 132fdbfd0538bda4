package supervise

import (
	"context"
	"errors"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A nested run's OnStop is part of the tree of every run above it, and must still
// get its time when one of those stops. So the nested supervisor holds a
// connection to each supervisor above it, which spares it until it hangs up.
// A supervisor in between asks to be spared too, or it could be killed at a
// moment when it has frozen the one below.
//
// The command is never run on the nested run's behalf: that would let it out of
// whatever sandbox the nested run is in.

// longestSparing bounds how long, beyond the grace, a nested run may hold up a stop.
const longestSparing = 30 * time.Second

// A sparing is a message on such a connection, after the request. An empty one
// from below says that the nested tree is gone; one from above acknowledges.
type sparing struct {
	// Stop orders the nested run to stop, and to be done Within that time.
	Stop   *protocol.Ending
	Within time.Duration
}

// A sparedRun is a nested supervisor that has asked to be spared.
type sparedRun struct {
	link     *launch.Link
	treeGone bool // so whatever descends from it now is cleaning up
}

// sparedRuns holds them by their supervisors' identities.
type sparedRuns struct {
	mu   sync.Mutex
	runs map[procgroup.Identity]sparedRun
}

func (r *sparedRuns) snapshot() map[procgroup.Identity]sparedRun {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.runs)
}

// serve spares the caller until it hangs up.
func (r *sparedRuns) serve(conn net.Conn, link *launch.Link) error {
	peer, err := registry.Peer(conn)
	if err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Time{}) // if it is closed, the next read says so
	for treeGone := false; err == nil; treeGone = true {
		r.mu.Lock()
		r.runs[peer] = sparedRun{link, treeGone}
		r.mu.Unlock()
		err = errors.Join(link.Send(sparing{}), link.Receive(new(sparing)))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.runs, peer)
	return nil
}

// stopTree stops a tree, but lets the runs nested in it clean up.
func (s *supervision) stopTree(tree *attempt, reason outcome.Reason) procgroup.Result {
	nested := s.spared.snapshot()
	if len(nested) == 0 {
		return tree.Stop(s.grace, s.Grace)
	}
	grace, cancel := context.WithTimeout(s.grace, s.Grace)
	defer cancel()
	order := sparing{
		Stop:   protocol.EndingOf(admission.Standing{Over: admission.CodeKilled, Reason: string(reason)}),
		Within: s.Grace + min(s.OnStopTimeout, longestSparing),
	}
	order.Stop.Now = grace.Err() != nil
	for _, run := range nested {
		_ = run.link.SetWriteDeadline(time.Now().Add(order.Within))
		go run.link.Send(order) //nolint:errcheck // one that does not hear is killed in the end
	}
	giveUp := time.Now().Add(order.Within + time.Second) // which leaves time for its report

	signalled := map[procgroup.Identity]bool{}
	for first := true; grace.Err() == nil && !tree.Empty(); first = false {
		for _, p := range s.unspared(tree, true) {
			// One that appears later under a living parent may be part of its cleaning up.
			if !signalled[p.Identity] && (first || p.Parent == os.Getpid()) {
				signalled[p.Identity] = p.Signal(syscall.SIGTERM, syscall.SIGCONT) == nil
			}
		}
		tree.Thaw()
		protocol.Sleep(grace, 10*time.Millisecond)
	}
	for first := true; len(s.spared.snapshot()) > 0 && time.Now().Before(giveUp); first = false {
		if first { // so that nothing forks its way out of the list
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			_ = tree.Freeze(ctx) // what it misses is found by the next round
			cancel()
		}
		for _, p := range s.unspared(tree, false) {
			signalled[p.Identity] = p.Signal(syscall.SIGKILL) == nil
		}
		tree.Thaw()
		time.Sleep(20 * time.Millisecond)
	}
	result := tree.Stop(grace, 0)
	result.Stopped = max(result.Stopped, len(signalled))
	return result
}

// unspared lists the processes of the tree that are neither the guard or the
// supervisor of a spared run, nor its clean-up. During the grace, its job is
// left to its own supervisor too.
func (s *supervision) unspared(tree *attempt, inGrace bool) []procgroup.Process {
	processes, _ := tree.Processes() // the final stop has other ways
	nested := s.spared.snapshot()    // second, as a clean-up is announced before it starts
	spared, withChildren := map[int]bool{}, map[int]bool{}
	for _, p := range processes {
		run, isSupervisor := nested[p.Identity]
		if isSupervisor {
			spared[p.PID], spared[p.Parent] = true, true
		}
		withChildren[p.PID] = withChildren[p.Parent] || isSupervisor && (run.treeGone || inGrace)
	}
	return slices.DeleteFunc(processes, func(p procgroup.Process) bool { return spared[p.PID] || withChildren[p.PID] })
}

// A sparer is a supervisor above this one that has agreed to spare it.
type sparer struct {
	link         *launch.Link
	acknowledged chan struct{}
}

// askToBeSpared asks every supervisor above this one. If one cannot be asked and
// cuts OnStop short, the stored report says that it did not finish.
func (s *supervision) askToBeSpared() (sparers []sparer) {
	above, _ := registry.Candidates()
	for candidate := range above {
		if candidate.Socket == s.recorder.Entry.GateSocket() {
			continue // our own guard leads to us
		}
		call, err := protocol.DialParent(context.Background(), candidate.Socket, protocol.Request{Spare: true})
		if err != nil {
			continue
		}
		_, err = call.Receive()
		if err != nil {
			call.Close()
			continue
		}
		_ = call.Link.SetDeadline(time.Time{}) // if it is closed, the next read says so
		parent := sparer{call.Link, make(chan struct{})}
		sparers = append(sparers, parent)
		go s.obeySparer(parent)
	}
	return sparers
}

func (s *supervision) obeySparer(parent sparer) {
	acknowledge := sync.OnceFunc(func() { close(parent.acknowledged) })
	defer acknowledge()
	for message := range launch.Messages[sparing](parent.link) {
		if message.Stop == nil {
			acknowledge()
			continue
		}
		time.AfterFunc(message.Within, func() { s.endCleanup(errors.New("it was cut short by the stop of an enclosing run")) })
		s.post(event{kind: stopOrdered, end: *message.Stop})
	}
}

// announceCleanup tells the supervisors above that what we start from now on is
// to be spared.
func (s *supervision) announceCleanup() {
	for _, parent := range s.sparers() {
		_ = parent.link.Send(sparing{}) // if it is gone, acknowledged is closed
		select {
		case <-parent.acknowledged:
		case <-time.After(protocol.Timeout):
		}
	}
}
