package procgroup

import (
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"
)

// killPatience is how long a killed tree may take to go before its processes
// are called survivors. Freeing a very large heap takes seconds.
const killPatience = 20 * time.Second

// quickLooks is how many times a stop looks at the cgroup alone, over about
// 30 ms, before it also looks for processes that have moved out.
const quickLooks = 4

// ampleGrace is the least grace of which those looks take no real share.
const ampleGrace = time.Second

// Stop ends every process of the tree: SIGTERM and SIGCONT to each, then
// SIGKILL for those left when the grace ends or ctx is done. It returns as soon
// as the tree is empty. With no grace there is no SIGTERM. A second call
// returns the first one's result.
func (t *Tree) Stop(ctx context.Context, grace time.Duration) Result {
	t.control.Lock()
	defer t.control.Unlock()
	if t.result == nil && t.keeper != nil {
		t.thaw()
		t.result = t.keeper.stop(ctx, grace)
	}
	if t.result == nil {
		s := stop{tree: t, cgroup: t.Handle().cgroup(), signalled: map[int]bool{}}
		t.result = s.run(ctx, grace)
	}
	if t.keeper != nil {
		t.keeper.dismiss()
	}
	return *t.result
}

// A stop is the state of one call to Stop.
type stop struct {
	tree      *Tree
	cgroup    cgroup
	signalled map[int]bool
}

func (s *stop) run(ctx context.Context, grace time.Duration) *Result {
	t := s.tree
	hadCgroup := len(s.cgroup.folders()) > 0
	empty := t.Empty()
	if !empty && grace > 0 && ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(ctx, grace)
		defer cancel()
		empty = s.terminate(ctx, t.adopted && s.cgroup != "" && grace >= ampleGrace && !procHides())
	}
	if !empty {
		empty = s.kill()
	}

	result := &Result{Stopped: len(s.signalled)}
	if empty {
		// An empty tree is proof only if nothing could have left it unseen. A
		// cgroup alone does not show that: a process can move itself out.
		watched := t.adopted || t.Handle().watched()
		result.Proved = s.removeCgroup() && watched
		if !hadCgroup {
			removeCgroupsOf(s.signalled)
		}
	} else {
		result.Survivors, _ = t.Processes()
		if len(result.Survivors) == 0 {
			result.Survivors = []Process{{Name: unknownName}}
		}
	}
	if t.leader != nil {
		reaper.reap(t.leader, syscall.WNOHANG)
		if t.leader.wasReaped() {
			result.Leader = &t.leader.status
		}
	}
	return result
}

// terminate asks every process to end, and reports whether all did before ctx.
//
// A process that appears later is asked only once it is an orphan. While its
// parent lives it may be part of that parent's cleaning up. If quick, the
// first looks are at the cgroup alone.
func (s *stop) terminate(ctx context.Context, quick bool) bool {
	asked, spared := map[Identity]bool{}, map[int]bool{}
	first, looks := true, 0
	var inside map[int]bool // the cgroup's processes
	ask := func(p Process) {
		movedOut := quick && !inside[p.PID] // and so may have been passed over
		if asked[p.Identity] || !first && spared[p.Parent] && !movedOut {
			spared[p.PID] = true
			return
		}
		err := p.Signal(syscall.SIGTERM, syscall.SIGCONT)
		asked[p.Identity] = !errors.Is(err, errHidden) // it can be reached once it is an orphan
		if err == nil {
			s.signalled[p.PID] = true
		}
	}
	// A cgroup lists nearly every tree whole. Reading the host's table instead,
	// when all its runs stop at once, takes time by the square of their number.
	sweep := func() ([]Process, error) {
		inside = s.cgroup.processes()
		looks++
		if !quick || looks > quickLooks {
			members, err := s.tree.members()
			maps.Copy(inside, s.cgroup.processes()) // with those born meanwhile
			for _, p := range live(members) {
				ask(p)
			}
			if !first {
				s.tree.chase(ask)
			}
			return members, err
		}
		for _, p := range s.tree.among(inside) {
			ask(p)
		}
		return nil, nil
	}
	began := time.Now()
	members, _ := sweep()
	first = false
	s.tree.thaw()
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		// A slow look means a busy host, where the tree has had no turn yet either.
		if s.await(ctx, max(pause, time.Since(began))) {
			return true
		}
		if ctx.Err() != nil {
			return false
		}
		began = time.Now()
		clear(spared)
		before := members
		var err error
		members, err = sweep()
		if err == nil && s.settled(before, members) {
			return true
		}
	}
}

// kill sends SIGKILL until the tree is empty, and reports whether it is.
func (s *stop) kill() bool {
	ctx, cancel := context.WithTimeout(context.Background(), killPatience)
	defer cancel()
	if s.killCgroup(ctx) || s.killOrphans(ctx) {
		return true
	}
	var before []Process
	for round := 0; ctx.Err() == nil; round++ {
		hopeful := false
		kill := func(p Process) {
			err := p.Signal(syscall.SIGKILL)
			if err == nil {
				s.signalled[p.PID] = true
			}
			hopeful = hopeful || !errors.Is(err, syscall.EPERM)
		}
		_ = s.cgroup.write("cgroup.kill", "1") // again, for a fork that outran the last
		members, err := s.tree.sweep(kill)
		if err == nil && round > 0 && s.settled(before, members) {
			return true
		}
		before = members
		s.tree.chase(kill)
		if err != nil && s.tree.adopted {
			reaper.killChildren() // needs fewer descriptors and less memory
		}
		if s.await(ctx, min(time.Duration(round)*time.Millisecond, 20*time.Millisecond)) {
			return true
		}
		// Waiting will not help if all that is left is another user's, or hidden.
		if round > 40 && !hopeful && len(live(members)) > 0 && s.cgroup.empty() {
			break
		}
	}
	return false
}

// killCgroup kills the cgroup's processes in one write, and reports whether
// that emptied the tree. Some kernels miss a child that is just being forked, or
// a process whose first thread has exited.
func (s *stop) killCgroup(ctx context.Context) bool {
	if s.cgroup != "" && !s.tree.adopted {
		_, _ = s.tree.members() // notes those that moved out, while they have parents
	}
	inside := s.cgroup.processes()
	if s.cgroup == "" || s.cgroup.write("cgroup.kill", "1") != nil {
		return false
	}
	maps.Copy(s.signalled, inside)
	// Those that moved out must not wait long for one that is slow to die.
	for range 100 {
		drained := s.cgroup.empty()
		if empty := s.await(ctx, 2*time.Millisecond); empty || drained {
			return empty
		}
	}
	return false
}

// killOrphans kills our own children, whose children then become ours. For the
// usual shallow tree that is much quicker than reading the process table. It
// reports whether that emptied the tree.
func (s *stop) killOrphans(ctx context.Context) bool {
	if !s.tree.adopted {
		return false
	}
	// The leader's children are most of the tree, and need no list to free them.
	if leader := s.tree.leader; leader != nil && leader.Signal(syscall.SIGKILL) == nil {
		s.signalled[leader.PID] = true
	}
	for range 8 {
		killed := reaper.killChildren()
		for _, pid := range killed {
			s.signalled[pid] = true
		}
		select {
		case <-reaper.reaped:
		case <-time.After(2 * time.Millisecond):
		}
		// Looking again while many are dying would only slow them down.
		if s.await(ctx, min(time.Duration(len(killed)/8)*200*time.Microsecond, 20*time.Millisecond)) {
			return true
		}
	}
	return false
}

// await waits for at most pause, and reports whether the kernel says that the
// tree is empty. Only the tree's subreaper can be told so.
func (s *stop) await(ctx context.Context, pause time.Duration) bool {
	timeout := time.After(pause)
	var reaped <-chan struct{}
	if s.tree.adopted {
		reaped = reaper.reaped
	}
	for !s.tree.Empty() {
		select {
		case <-reaped:
		case <-timeout:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// settled reports whether two readings show an empty tree, for a process that
// is not its subreaper. Both must show nobody alive, and the same exited
// processes: a parent that forks and exits during one reading changes the next.
func (s *stop) settled(before, now []Process) bool {
	return !s.tree.adopted && len(live(before))+len(live(now)) == 0 && sameMembers(before, now) && s.cgroup.empty()
}

func sameMembers(a, b []Process) bool {
	seen := make(map[Identity]bool, len(a))
	for _, p := range a {
		seen[p.Identity] = true
	}
	return len(a) == len(b) && !slices.ContainsFunc(b, func(p Process) bool { return !seen[p.Identity] })
}

// removeCgroup reports whether the cgroup is gone. The kernel may count a
// process as a member for a moment after it has been reaped.
func (s *stop) removeCgroup() bool {
	for range 1000 {
		if err := s.cgroup.remove(); !errors.Is(err, syscall.EBUSY) {
			return err == nil || s.cgroup.empty()
		}
		time.Sleep(time.Millisecond)
	}
	return s.cgroup.empty()
}
