package control

import (
	"cmp"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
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

// stopLateComers stops the trees that the first look at the registry missed,
// and returns the owners that are still unaccounted for: those that are only
// starting, and those of another user, container or host.
func (k *killing) stopLateComers(killed admission.Killed) []owner {
	ids := make(map[string]bool, len(killed.IDs))
	for _, id := range killed.IDs {
		ids[id] = true
	}
	entries, _, _ := registry.List(k.store.Key()) // Kill reports the first failure
	k.stopAmong(entries, func(e registry.Entry) bool { return ids[e.Run] })

	var owners []owner
	for _, run := range killed.Owned {
		// A run that a library user claimed has an owner of another kind.
		if e, err := registry.Decode(run.Owner); err == nil && e.Run == run.ID && !k.covered(e) {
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
		_ = k.gate.Hurry(k.ctx, ids...) // at worst they take their grace, which we wait for
	}
	began := time.Now()
	for pause := 2 * time.Millisecond; len(owners) > 0; pause = min(2*pause, 25*time.Millisecond) {
		interrupted := !protocol.Sleep(k.ctx, pause)
		// Seen before the store is read, so that what they last wrote is there.
		lost := map[string]bool{}
		for _, o := range owners {
			lost[o.Run] = o.Lost()
		}
		unsettled, err := k.gate.Runs(k.ctx, admission.Filter{Live: true})
		owners = slices.DeleteFunc(owners, func(o owner) bool {
			if e, open := o.Reload(); open {
				k.stop(e)
				return true
			}
			// One that is listed with an outcome has survivors.
			at, listed := findRun(unsettled, o.Run)
			answered := !listed || unsettled[at].Outcome != nil && !k.target.Forget
			if err == nil && answered && k.noteOutcome(o.Entry) {
				return true
			}
			late := interrupted || time.Since(began) > cmp.Or(k.target.Wait, stoptree.GraceOf(o.Entry)+confirmWithin)
			switch {
			case o.Foreign() && late && !k.target.Forget:
				silent = append(silent, outcome.Silent{ID: o.Run, Host: o.Host, StopsBy: o.leaseEnd.Add(stoptree.GraceOf(o.Entry))})
			case late || lost[o.Run] && err == nil:
				k.stopping.Go(func() { k.note(o.Entry, stoptree.Force(k.ctx, o.Entry, k.end), false) })
			default:
				return false
			}
			return true
		})
	}
	return silent
}

// findRun searches runs, which the gate lists by id.
func findRun(runs []admission.Run, id string) (at int, found bool) {
	return slices.BinarySearchFunc(runs, id, func(r admission.Run, id string) int { return cmp.Compare(r.ID, id) })
}

// noteOutcome reports whether e's supervisor has recorded a report.
func (k *killing) noteOutcome(e registry.Entry) bool {
	report, err := k.outcomeOf(e.Run, e.Host)
	if err == nil {
		k.note(e, report, true)
	}
	return err == nil
}

func (k *killing) outcomeOf(id, host string) (outcome.Report, error) {
	run, err := k.gate.Run(k.ctx, id)
	if err != nil {
		return outcome.Report{}, err
	}
	report, err := outcome.DecodeReport(run.Outcome)
	report.ID, report.Host = id, host
	return report, err
}

// corroborate withdraws a proof that was only inferred from an entry's going, if
// the record says otherwise: another kill clears a lost run without one.
func (k *killing) corroborate() {
	for i, report := range k.reports {
		if report.Inferred && k.gate != nil {
			if recorded, err := k.outcomeOf(report.ID, report.Host); err == nil && !recorded.Proved {
				k.reports[i] = recorded
			}
		}
	}
}
