package procgroup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"
)

// cgroupRounds gives a cgroup about half a second to freeze.
const cgroupRounds = 35

// Freeze returns once no process of the tree can run, or with an error when
// ctx ends first. Calling it again catches whatever was woken meanwhile. A
// frozen tree can be stopped.
//
// Without a cgroup the processes are held by SIGSTOP, which a SIGCONT from
// outside the tree undoes, and one that /proc hides is an error.
func (t *Tree) Freeze(ctx context.Context) error {
	t.control.Lock()
	defer t.control.Unlock()
	if t.result != nil {
		return nil
	}
	cg := t.Handle().cgroup()
	if err := cg.write("cgroup.freeze", "1"); err != nil {
		return err
	}
	// Exited processes are left unreaped, so that a process that forks and exits
	// between two readings still changes the second.
	defer reaper.suspend()()
	sent := map[Identity]bool{}
	var before []Process
	for round := time.Duration(0); ; round++ {
		if round == cgroupRounds && !cg.frozen() {
			// A cgroup never freezes while one of its processes is blocked in the kernel,
			// as for an approval. So all get a signal, and are let go just to take it.
			if _, _, err := t.hold(nil, sent); err != nil {
				return err
			}
			_ = cg.write("cgroup.freeze", "0")   // otherwise they never come to rest
			defer cg.write("cgroup.freeze", "1") //nolint:errcheck // the signals hold them
			cg = ""
		}
		if cg.frozen() {
			frozen := cg.processes()
			members, atRest, err := t.hold(frozen, sent)
			if err != nil {
				return err
			}
			// A process that one reading misses changes the next, and so does the
			// exit of a parent whose children were on their way to another.
			if atRest && round > 0 && sameMembers(before, members) && sameMembers(live(before), live(members)) {
				return noneHidden(members, frozen)
			}
			before = members
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("some processes are still running: %w", ctx.Err())
		case <-time.After(min(round, 20) * time.Millisecond):
		}
	}
}

// noneHidden fails for a hidden process that no cgroup has frozen. A signal
// could stop it, but would miss any hidden children.
func noneHidden(members []Process, frozen map[int]bool) error {
	for _, p := range live(members) {
		if p.hidden && !frozen[p.PID] {
			return fmt.Errorf("process %d is still running: /proc hides it (hidepid), so only cgroup containment can freeze it", p.PID)
		}
	}
	return nil
}

// hold sends SIGSTOP to the running processes outside the frozen set. It
// returns the members and whether they were all at rest already.
func (t *Tree) hold(frozen map[int]bool, sent map[Identity]bool) (members []Process, atRest bool, err error) {
	atRest = true
	var refused error
	hold := func(p Process) {
		// One blocked in the kernel, as by vfork, stops before it runs again.
		if frozen[p.PID] || p.hidden || (p.state == stopped || sent[p.Identity]) && threadsAtRest(p) {
			return
		}
		atRest = false
		if err := ignoreGone(p.Signal(syscall.SIGSTOP)); err != nil {
			refused = fmt.Errorf("stop process %d: %w", p.PID, err)
		}
		if sent[p.Identity] {
			stopThreads(p)
		} else {
			sent[p.Identity] = true
			t.held = append(t.held, p.Identity)
		}
	}
	members, err = t.sweep(hold)
	t.chase(hold)
	return members, atRest, errors.Join(err, refused)
}

// Thaw lets a frozen tree run again. Processes that were already stopped when
// it was frozen stay stopped.
func (t *Tree) Thaw() {
	t.control.Lock()
	defer t.control.Unlock()
	t.thaw()
}

func (t *Tree) thaw() {
	// Children first, so that no shell wakes to find its job stopped.
	for _, id := range slices.Backward(t.held) {
		_ = id.Signal(syscall.SIGCONT) // it took our SIGSTOP, so it can only be gone
	}
	t.held = nil
	_ = t.Handle().cgroup().write("cgroup.freeze", "0") // fails only if the cgroup is gone
}
