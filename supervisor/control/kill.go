// Package control is what an operator's process does to runs that any process
// started: [List], [Wait], [Logs] and [Kill].
package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/stoptree"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// selects is the gate's selection, for when the gate cannot be asked.
func selects(f admission.Filter, host string, labels map[string]string) bool {
	for key, want := range f.Labels {
		if value, ok := labels[key]; !ok || value != want {
			return false
		}
	}
	return f.Host == "" || f.Host == host
}

// Kill ends runs and their descendants, and returns when their processes are
// gone. It stops the processes even if the store is locked, full or damaged,
// and then fails with the gate's error. If any may be left, the error matches
// [ErrUnconfirmed].
func Kill(ctx context.Context, store admission.Paths, target outcome.Target) (outcome.Stop, error) {
	return KillWith(ctx, store, nil, target)
}

// KillWith is Kill with the gate, if that is open already.
func KillWith(ctx context.Context, store admission.Paths, gate *admission.Gate, target outcome.Target) (outcome.Stop, error) {
	k := &killing{ctx: ctx, store: store, gate: gate, target: target, end: protocol.Ending{Reason: outcome.Killed, Now: target.Now, Committed: true}}
	if target.Halt {
		k.end.Reason = outcome.Halted
	}
	if gate == nil {
		defer k.close()
	}
	entries, closed, listErr := registry.List(store.Key())
	stop := outcome.Stop{ID: target.ID}
	all := target.Halt || target.All && !target.Selection()
	if !all && !target.Selection() && target.ID == "" {
		var err error
		if stop.ID, err = k.resolve(target.IDOrName, entries); err != nil {
			return stop, err
		}
	}

	// The supervisors hear first: they deny and signal at once. One whose tree
	// holds this process hears last, or the commit would die with us.
	chosen := func(e registry.Entry) bool {
		return all || concerns(e, stop.ID) || target.Selection() && selects(target.Filter(), e.Host, e.Labels)
	}
	holdsUs := holdsThisProcess()
	tell := func() { k.stopAmong(entries, func(e registry.Entry) bool { return chosen(e) && !holdsUs(e) }) }
	var killed admission.Killed
	var err error
	if stop.ID == "" && len(entries) > crowd {
		killed, err = k.commitAheadOf(tell)
	} else {
		if tell(); target.Now && stop.ID != "" {
			k.yield()
		}
		killed, err = k.commit(stop.ID)
	}
	if errors.Is(err, admission.ErrUnavailable) && len(k.told) > 0 {
		// One of them may have been frozen with the store's lock, or many have kept it busy.
		if k.stopping.Wait(); k.passedOver || len(k.told) > crowd {
			killed, err = k.commit(stop.ID)
		}
	}
	k.stopAmong(entries, chosen)
	if err == nil {
		// A supervisor that was quick has taken its run off the gate's list.
		for _, e := range k.told {
			if stop.ID == "" && !slices.Contains(killed.IDs, e.Run) {
				killed.IDs = append(killed.IDs, e.Run)
			}
		}
		stop.Killed = &killed
		recorder.RecordLate(ctx, k.gate, closed)
		stop.Silent = k.awaitOwners(k.stopLateComers(killed))
	}
	k.stopping.Wait()
	k.corroborate()
	k.settle()
	if err == nil && slices.ContainsFunc(k.reports, func(r outcome.Report) bool { return len(r.Errors) > 0 }) {
		_, _ = recorder.ListTrees(ctx, k.gate) // records what a busy store would not take from them
	}

	stop.Trees = k.reports
	slices.SortFunc(stop.Trees, func(a, b outcome.Report) int { return strings.Compare(a.ID, b.ID) })
	if gateErr, ok := errors.AsType[*admission.Error](err); ok && (len(stop.Trees) > 0 || gateErr.Code == admission.CodeUnavailable) {
		err = &admission.Error{Code: gateErr.Code, Message: "the kill is not recorded: " + gateErr.Error(), Err: err}
	}
	if listErr != nil || len(stop.Silent) > 0 || slices.ContainsFunc(stop.Trees, func(r outcome.Report) bool { return !r.Stopped() }) {
		err = errors.Join(err, outcome.ErrUnconfirmed, listErr)
	}
	return stop, err
}

// holdsThisProcess returns a test for the trees whose stop would end this process.
func holdsThisProcess() func(registry.Entry) bool {
	me, _ := procgroup.Self() // the zero identity has no ancestors
	above := slices.Collect(me.Ancestors())
	return func(e registry.Entry) bool { return e.Supervisor != me && slices.ContainsFunc(above, e.Tree.KeptBy) }
}

// concerns reports whether e is a tree of run id or of a descendant.
func concerns(e registry.Entry, id string) bool {
	return e.Run == id || slices.Contains(e.Ancestors, id)
}

// outermost drops the entries whose trees are part of another's.
func outermost(entries []registry.Entry) []registry.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e registry.Entry) bool {
		return slices.ContainsFunc(entries, func(outer registry.Entry) bool { return e.Inside(outer) && !outer.Lost() })
	})
}

// A killing is the state of one call to Kill.
type killing struct {
	ctx    context.Context
	store  admission.Paths
	target outcome.Target
	end    protocol.Ending
	gate   *admission.Gate // nil until it has been opened
	told   []registry.Entry
	stops  []chan struct{} // for each of those, closed when its stop is over

	stopping   sync.WaitGroup
	mu         sync.Mutex // guards the rest while stopping is not done
	reports    []outcome.Report
	unrecorded []unrecorded
	passedOver bool
}

// unrecorded is a tree whose own deadbolt processes cannot record its end.
type unrecorded struct {
	entry  registry.Entry
	report outcome.Report
}

func (k *killing) open(ctx context.Context) (err error) {
	if k.gate == nil {
		k.gate, err = admission.Open(ctx, admission.Options{Paths: k.store, UseReserve: true})
	}
	return err
}

func (k *killing) close() {
	if k.gate != nil {
		k.gate.Close()
	}
}

// resolve finds the id that ref stands for. The registry stands in for a store
// that does not answer.
func (k *killing) resolve(ref string, entries []registry.Entry) (string, error) {
	var named []string
	for _, e := range entries {
		if e.Run == ref {
			return ref, nil
		} else if e.Name == ref && ref != "" && !slices.Contains(named, e.Run) {
			named = append(named, e.Run)
		}
	}
	ctx := k.ctx
	if len(named) > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, stoptree.AnswerWithin)
		defer cancel()
	}
	var run admission.Run
	err := k.open(ctx)
	if err == nil {
		run, err = k.gate.Find(ctx, ref)
	}
	switch {
	case err == nil && (run.ID == ref || run.Live() || len(named) != 1):
		return run.ID, nil
	case len(named) == 0 || errors.Is(err, admission.ErrBadRequest):
		return "", err
	case len(named) > 1:
		return "", protocol.GateError(admission.CodeBadRequest, fmt.Sprintf("%d runs are named %s; give one of their ids: %s", len(named), ref, strings.Join(named, ", ")))
	}
	return named[0], nil
}

func (k *killing) commit(id string) (admission.Killed, error) {
	switch err := k.open(k.ctx); {
	case err != nil:
		return admission.Killed{}, err
	case k.target.Halt:
		return k.gate.Halt(k.ctx, k.target.HaltReason)
	case k.target.Selection():
		return k.gate.KillWhere(k.ctx, k.target.Filter())
	case k.target.All:
		return k.gate.KillAll(k.ctx)
	}
	return k.gate.Kill(k.ctx, id)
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

// crowd is a number of supervisors whose own commits could hold up a kill's.
const crowd = 8

// commitAheadOf gives the commit a short start on tell. It closes every gate at
// once, and spares each supervisor a sync of its own.
func (k *killing) commitAheadOf(tell func()) (killed admission.Killed, err error) {
	committed := make(chan struct{})
	go func() {
		defer close(committed)
		killed, err = k.commit("")
	}()
	select {
	case <-committed:
	case <-time.After(100 * time.Millisecond):
	}
	tell()
	<-committed
	return killed, err
}

// yield leaves the processors to the dying trees, whose gates are closed
// already, unless they are slow to go.
func (k *killing) yield() {
	slow := time.After(20 * time.Millisecond)
	for _, over := range k.stops {
		select {
		case <-over:
		case <-slow:
			return
		}
	}
}

func (k *killing) stop(e registry.Entry) {
	told, over := make(chan struct{}), make(chan struct{})
	k.stops = append(k.stops, over)
	k.stopping.Go(func() {
		defer close(over)
		report, recorded := stoptree.Stop(k.ctx, e, k.end, func() { close(told) })
		k.note(e, report, recorded)
	})
	// Or opening the store would come first. With many trees it should: the one
	// commit closes all their gates.
	if len(k.told) == 1 {
		<-told
	}
}

func (k *killing) note(e registry.Entry, report outcome.Report, recorded bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.reports = append(k.reports, report)
	k.passedOver = k.passedOver || report.StartedAt.IsZero() // which only a supervisor knows
	if !recorded {
		k.unrecorded = append(k.unrecorded, unrecorded{e, report})
	}
}

// settle records the ends that nobody else can. A tree with survivors stays in
// the registry, for the next kill.
func (k *killing) settle() {
	for _, u := range k.unrecorded {
		recorded := u.entry.Attached || k.gate != nil && recorder.RecordOutcome(k.ctx, k.gate, u.entry, u.report) == nil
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
		open, _, _ := registry.List(u.entry.Store)
		recorder.RemoveInside(u.entry, open)
	}
}
