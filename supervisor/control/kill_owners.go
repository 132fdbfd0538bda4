package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/stoptree"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// How a kill confirms the trees that it could not tell itself.

// confirmWithin is how long, beyond its grace, a supervisor has to learn of a
// kill from the store and record the stop there.
const confirmWithin = 3 * time.Second

// An owner is a supervisor as the store knows it.
type owner struct {
	registry.Entry
	leaseEnd time.Time
}

// supervisorOf returns what the store says of a run's supervisor. A run that a
// library user claimed has an owner of another kind, or none.
func supervisorOf(run admission.Run) (e registry.Entry, ok bool) {
	e, err := registry.Decode(run.Owner)
	return e, err == nil && e.Run == run.ID
}

// stopLateComers stops the trees that the first look at the registry missed,
// and returns the owners that are still unaccounted for: those that are only
// starting, and those of another user, container or host.
func (k *killing) stopLateComers(killed admission.Killed) []owner {
	ids := make(map[string]bool, len(killed.IDs))
	for _, id := range killed.IDs {
		ids[id] = true
	}
	entries, _ := k.list()
	k.stopAmong(entries, func(e registry.Entry) bool { return ids[e.Run] })

	var owners []owner
	for _, run := range killed.Owned {
		e, supervised := supervisorOf(run)
		if supervised && !k.covered(e) {
			owners = append(owners, owner{e, run.LeaseEnd})
		}
	}
	return owners
}

// awaitOwners waits for supervisors that have only the store to learn from, and
// returns those that stay silent.
func (k *killing) awaitOwners(owners []owner) (silent []outcome.Silent) {
	if k.target.Now && len(owners) > 0 {
		ids := make([]string, len(owners))
		for i, o := range owners {
			ids[i] = o.Run
		}
		_ = k.gate.Supervision().Hurry(k.ctx, ids...) // at worst they take their grace, which we wait for
	}
	began := time.Now()
	for pause := 2 * time.Millisecond; len(owners) > 0; pause = min(2*pause, 25*time.Millisecond) {
		interrupted := !protocol.Sleep(k.ctx, pause)
		// Seen before the store is read, so that what they last wrote is there.
		lost := map[string]bool{}
		for _, o := range owners {
			lost[o.Run] = o.Lost()
		}
		unended, err := k.gate.Runs(k.ctx, admission.Filter{Live: true})
		owners = slices.DeleteFunc(owners, func(o owner) bool {
			if e, open := o.Reload(); open {
				k.stop(e)
				return true
			}
			// One that is listed with an outcome has survivors.
			at, listed := findRun(unended, o.Run)
			answered := !listed || unended[at].Outcome != nil && !k.target.Forget
			if err == nil && answered {
				if report := storedReport(k.ctx, k.gate, o.Entry); report != nil {
					k.note(o.Entry, *report, true)
					return true
				}
			}
			late := interrupted || time.Since(began) > cmp.Or(k.target.Wait, o.GracePeriod()+confirmWithin)
			switch {
			case o.Foreign() && late && !k.target.Forget:
				silent = append(silent, outcome.Silent{ID: o.Run, Host: o.Host, StopsBy: o.leaseEnd.Add(o.GracePeriod())})
			case late || lost[o.Run] && err == nil:
				k.stopping.Go(func() { k.note(o.Entry, stoptree.Force(k.ctx, o.Entry, k.ending()), false) })
			default:
				return false
			}
			return true
		})
	}
	return silent
}

// ownerless returns the runs whose rows are too damaged to name a host, unless
// their trees were here.
func (k *killing) ownerless() (silent []outcome.Silent) {
	runs, err := k.gate.Runs(k.ctx, admission.Filter{Live: true, Under: k.id})
	k.listErr = errors.Join(k.listErr, err)
	for _, run := range runs {
		stopped := slices.ContainsFunc(k.reports, func(r outcome.Report) bool { return r.ID == run.ID })
		if run.State == admission.StateUnreadable && !stopped {
			silent = append(silent, outcome.Silent{ID: run.ID, Host: "(unknown)"})
		}
	}
	return silent
}

// findRun searches runs, which the gate lists by id.
func findRun(runs []admission.Run, id string) (at int, found bool) {
	return slices.BinarySearchFunc(runs, id, func(r admission.Run, id string) int { return cmp.Compare(r.ID, id) })
}

// storedReport returns the report that e's processes have recorded, or nil. A tree
// that only follows its run records none: once it has gone, its report is empty.
func storedReport(ctx context.Context, gate *admission.Gate, e registry.Entry) *outcome.Report {
	if e.Attached {
		stoptree.AwaitExit(e.Supervisor)
		left, err := procgroup.Find(e.Tree).Processes()
		if err != nil || len(left) > 0 || e.Supervisor.Alive() {
			return nil
		}
		return new(outcome.Report)
	}
	if gate == nil {
		return nil
	}
	run, err := gate.Run(ctx, e.Run)
	if err != nil {
		return nil
	}
	report, err := outcome.DecodeReport(run.Outcome)
	if err != nil {
		return nil
	}
	report.ID, report.Host = e.Run, e.Host
	return &report
}
