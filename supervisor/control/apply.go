package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/stoptree"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A Change alters one run at the gate, as [admission.Gate.Pause] does.
type Change func(ctx context.Context, id string) error

// Applied is what became of a [Change] to one run.
type Applied struct {
	ID string
	// Err is nil if the gate has the change and the run's processes on this host
	// have followed it.
	Err error
	// Stopped has the reports of the trees that are now gone.
	Stopped []outcome.Report
	// Elsewhere has a line for each other host with trees under the run. Those
	// follow by themselves, and are not waited for.
	Elsewhere []string
}

// Apply makes a change, and returns once the trees of the run and its descendants
// agree with it: frozen after a pause, running after a resume, or gone after a
// clip of their tool.
func Apply(ctx context.Context, gate *admission.Gate, id string, change Change) Applied {
	a := Applied{ID: id, Err: change(ctx, id)}
	a.await(ctx, gate, listOnce(ctx, gate))
	return a
}

// ApplyAll is [Apply] for the live runs that filter selects. It changes them all
// before it waits for any, and one failure does not spare the rest.
func ApplyAll(ctx context.Context, gate *admission.Gate, filter admission.Filter, change Change) ([]Applied, error) {
	filter.Live = true
	runs, err := gate.Runs(ctx, filter)
	if err != nil {
		return nil, err
	}
	// Pausing a run that holds this process freezes it, so those come last, and of
	// them the outermost first. After an error here, the rest wait for the resume.
	if parent, _ := FindParentRun(ctx, gate.Paths()); parent != nil {
		line, _ := gate.Supervision().Lineage(ctx, parent.ID)
		slices.Reverse(line)
		slices.SortStableFunc(runs, func(a, b admission.Run) int { return slices.Index(line, a.ID) - slices.Index(line, b.ID) })
	}
	var all []Applied
	for _, run := range runs {
		if run.Live() || run.State == admission.StateUnreadable {
			all = append(all, Applied{ID: run.ID, Err: change(ctx, run.ID)})
		}
	}
	endedMeanwhile := func(a Applied) bool { return errors.Is(a.Err, admission.ErrKilled) }
	all = slices.DeleteFunc(all, endedMeanwhile)
	listed := listOnce(ctx, gate)
	for i := range all {
		all[i].await(ctx, gate, listed)
	}
	return all, nil
}

// A listing returns the registry's entries.
type listing func() (open, closed []registry.Entry, err error)

// listOnce returns a listing that reads the registry at its first call. Once all
// changes are made, one reading has every tree that began before them.
func listOnce(ctx context.Context, gate *admission.Gate) listing {
	var open, closed []registry.Entry
	read := sync.OnceValue(func() (err error) {
		open, closed, err = recorder.ListTrees(ctx, gate)
		return err
	})
	return func() ([]registry.Entry, []registry.Entry, error) {
		err := read()
		return open, closed, err
	}
}

// await has each supervisor under the run bring its tree into line with the gate.
func (a *Applied) await(ctx context.Context, gate *admission.Gate, listed listing) {
	if a.Err != nil {
		return
	}
	var entries []registry.Entry
	entries, a.Err = a.trees(ctx, gate, listed)
	var asking sync.WaitGroup
	var mu sync.Mutex
	for _, e := range entries {
		asking.Go(func() {
			report, err := syncTree(ctx, gate, e)
			mu.Lock()
			defer mu.Unlock()
			a.Err = errors.Join(a.Err, err)
			if report != nil && report.ID != "" {
				a.Stopped = append(a.Stopped, *report)
			}
		})
	}
	asking.Wait()
	if slices.ContainsFunc(a.Stopped, func(r outcome.Report) bool { return !r.Stopped() }) {
		a.Err = errors.Join(a.Err, outcome.ErrUnconfirmed)
	}
}

// syncTree returns the tree's report if it is gone.
func syncTree(ctx context.Context, gate *admission.Gate, e registry.Entry) (*outcome.Report, error) {
	r, err := stoptree.Ask(ctx, e, protocol.Request{Sync: true}, func() {})
	if err == nil {
		return r.Report, nil
	}
	if report := stoptree.Ended(e, func() *outcome.Report { return storedReport(ctx, gate, e) }); report != nil {
		return report, nil
	}
	if e.Lost() {
		err = lostError(e.Run)
	}
	return nil, fmt.Errorf("the gate has the change, but the processes of run %s may not: %w", e.Run, err)
}

// trees returns the trees under the run whose supervisors can answer, and notes the
// other hosts. It fails if the store knows of a tree that the registry lacks.
func (a *Applied) trees(ctx context.Context, gate *admission.Gate, listed listing) ([]registry.Entry, error) {
	// A supervisor may be just starting, or about to write its entry again.
	for limit := time.Now().Add(repairedWithin); ; time.Sleep(5 * time.Millisecond) {
		all, closed, listErr := listed()
		listed = listOnce(ctx, gate)
		runs, err := gate.Runs(ctx, admission.Filter{Live: true, Under: a.ID})
		if err != nil {
			return nil, err
		}
		entries := slices.DeleteFunc(slices.Clone(all), func(e registry.Entry) bool { return !concerns(e, a.ID) })
		a.Elsewhere = nil
		for _, run := range runs {
			owner, supervised := supervisorOf(run)
			same := func(e registry.Entry) bool { return e.Supervisor == owner.Supervisor }
			switch {
			case !supervised || run.Outcome != nil:
			case owner.Elsewhere():
				a.noteHost(owner.Host, run)
			case !slices.ContainsFunc(all, same) && !slices.ContainsFunc(closed, same) && !slices.ContainsFunc(entries, owner.Inside):
				err = fmt.Errorf("the gate has the change, but the supervisor of run %s is out of this user's reach to confirm it", run.ID)
			}
		}
		if err == nil || time.Now().After(limit) {
			return slices.DeleteFunc(entries, func(e registry.Entry) bool { return frozenWithAnother(ctx, gate, e, all) }), cmp.Or(err, listErr)
		}
	}
}

func (a *Applied) noteHost(host string, run admission.Run) {
	line := fmt.Sprintf("host %s: not confirmed; the gate has the change to run %s, and its processes there follow when they hear of it",
		admission.Printable(host), a.ID)
	if at, noted := slices.BinarySearch(a.Elsewhere, line); run.Live() && !noted {
		a.Elsewhere = slices.Insert(a.Elsewhere, at, line)
	}
}

// frozenWithAnother reports whether e, with its supervisor, is inside a paused tree.
func frozenWithAnother(ctx context.Context, gate *admission.Gate, e registry.Entry, all []registry.Entry) bool {
	return slices.ContainsFunc(all, func(outer registry.Entry) bool {
		if !e.Inside(outer) {
			return false
		}
		standing, err := gate.Supervision().Standing(ctx, outer.Run)
		return err == nil && standing.Paused
	})
}
