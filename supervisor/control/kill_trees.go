package control

import (
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/rungate"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/stoptree"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// How a kill stops the trees that are in the registry.

// outermost drops the entries whose trees are part of another's.
func outermost(entries []registry.Entry) []registry.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e registry.Entry) bool {
		return slices.ContainsFunc(entries, func(outer registry.Entry) bool { return e.Inside(outer) && !outer.Lost() })
	})
}

// unrecorded is a tree whose own deadbolt processes cannot record its end.
type unrecorded struct {
	entry  registry.Entry
	report outcome.Report
}

// covered reports whether e's tree is, or is part of, one that is being stopped.
func (k *killing) covered(e registry.Entry) bool {
	return slices.ContainsFunc(k.told, func(told registry.Entry) bool {
		return told.Supervisor == e.Supervisor || e.Inside(told) && !told.Lost()
	})
}

func (k *killing) stopAmong(entries []registry.Entry, chosen func(registry.Entry) bool) {
	entries = slices.DeleteFunc(slices.Clone(entries), func(e registry.Entry) bool { return !chosen(e) || k.covered(e) })
	for _, e := range outermost(entries) {
		k.told = append(k.told, e)
		k.stop(e)
	}
}

func (k *killing) ending() protocol.Ending {
	end := protocol.Ending{Reason: outcome.Killed, Now: k.target.Now, Committed: true}
	if k.target.Halt {
		end.Reason = outcome.Halted
	}
	return end
}

func (k *killing) stop(e registry.Entry) {
	told := make(chan struct{})
	k.stopping.Go(func() {
		fetch := func() *outcome.Report {
			gate, _ := k.open(k.ctx) // without it, the tree is stopped by force
			return storedReport(k.ctx, gate, e)
		}
		report, recorded := stoptree.Stop(k.ctx, e, k.ending(), func() { close(told) }, func() { k.awaitClosed(e) }, fetch)
		if report.ID != "" {
			k.note(e, report, recorded)
		}
	})
	// The first supervisor hears before the store is opened. With many trees, the
	// one commit that closes all their gates should not wait for each.
	if len(k.told) == 1 {
		<-told
	}
}

// awaitClosed holds back the SIGTERM of a nested run until the kill is committed, as its own supervisor would.
func (k *killing) awaitClosed(e registry.Entry) {
	if e.Within == nil || k.target.Now {
		return
	}
	if gate, _ := k.open(k.ctx); gate != nil {
		recorder.AwaitOver(k.ctx, gate.Supervision().Standing, e.Run, func() bool { return false })
	}
}

func (k *killing) note(e registry.Entry, report outcome.Report, recorded bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.reports = append(k.reports, report)
	k.forced = k.forced || report.StartedAt.IsZero() // which only a supervisor knows
	if !recorded {
		k.unrecorded = append(k.unrecorded, unrecorded{e, report})
	}
}

// recordTheRest records the ends that nobody else can. A tree with survivors stays in
// the registry, for the next kill.
func (k *killing) recordTheRest() {
	for _, u := range k.unrecorded {
		recorded := u.entry.Attached || k.gate != nil && recorder.RecordOutcome(k.ctx, rungate.OwnerOf(k.gate), u.entry, u.report) == nil
		switch {
		case u.entry.Elsewhere():
			continue
		case len(u.report.Survivors) > 0:
			u.entry.Keep(protocol.Survivors(u.report))
			continue
		case recorded:
			u.entry.Remove()
		default:
			u.entry.Close(u.report.Encode())
		}
		// A frozen guard reaps nothing, so the PIDs inside may not be free yet.
		open, _ := k.list()
		recorder.RemoveInside(u.entry, open)
	}
}
