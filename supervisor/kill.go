package supervisor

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
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

// A Target says what to kill: one run, a selection, or all.
type Target struct {
	ID       string
	IDOrName string
	// Host and Labels select the runs that have them all.
	Host   string
	Labels map[string]string
	All    bool
	// Halt is All, and no run may start until the gate is rearmed.
	Halt       bool
	HaltReason string
	// Now skips the grace. Another host may have sent SIGTERM by the time it hears.
	Now bool
	// Wait is how long to wait for other hosts. Zero means each run's grace and
	// three seconds.
	Wait time.Duration
	// Forget records the runs of hosts that do not answer as ended without
	// proof, so that later kills no longer wait for them.
	Forget bool
}

func (t Target) filter() admission.Filter { return admission.Filter{Host: t.Host, Labels: t.Labels} }

func (t Target) selection() bool { return t.Host != "" || len(t.Labels) > 0 }

// selects is the gate's selection, for when the gate cannot be asked.
func selects(f admission.Filter, host string, labels map[string]string) bool {
	for key, want := range f.Labels {
		if value, ok := labels[key]; !ok || value != want {
			return false
		}
	}
	return f.Host == "" || f.Host == host
}

// A Stop is what a kill did.
type Stop struct {
	// ID is the run that the target named, if it named one.
	ID string
	// Killed is what the gate recorded. It is nil if nothing was.
	Killed *admission.Killed
	// Trees has a report for each tree that was stopped. Nested runs count as
	// part of the tree that holds them.
	Trees []Report
	// Silent lists the runs whose supervisors are out of reach and have not
	// recorded a stop.
	Silent []Silent
}

// A Silent run is killed at the gate, but its host has not confirmed the stop.
type Silent struct {
	ID, Host string
	// StopsBy is when its lease and grace will have run out. By then its
	// supervisor, if it lives, has stopped the tree with no word from us.
	StopsBy time.Time
}

// Kill ends runs and their descendants, and returns when their processes are
// gone. It stops the processes even if the store is locked, full or damaged,
// and then fails with the gate's error. If any may be left, the error matches
// [ErrUnconfirmed].
func Kill(ctx context.Context, store admission.Paths, target Target) (Stop, error) {
	return killWith(ctx, store, nil, target)
}

// killWith is Kill with the gate, if that is open already.
func killWith(ctx context.Context, store admission.Paths, gate *admission.Gate, target Target) (Stop, error) {
	k := &killing{ctx: ctx, store: store, gate: gate, target: target, end: ending{Reason: Killed, Now: target.Now, Committed: true}}
	if target.Halt {
		k.end.Reason = Halted
	}
	if gate == nil {
		defer k.close()
	}
	entries, closed, listErr := registry.List(store.Key())
	stop := Stop{ID: target.ID}
	all := target.Halt || target.All && !target.selection()
	if !all && !target.selection() && target.ID == "" {
		var err error
		if stop.ID, err = k.resolve(target.IDOrName, entries); err != nil {
			return stop, err
		}
	}

	// The supervisors hear first: they deny and signal at once. One whose tree
	// holds this process hears last, or the commit would die with us.
	chosen := func(e registry.Entry) bool {
		return all || concerns(e, stop.ID) || target.selection() && selects(target.filter(), e.Host, e.Labels)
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
		recordLate(ctx, k.gate, closed)
		stop.Silent = k.awaitOwners(k.stopLateComers(killed))
	}
	k.stopping.Wait()
	k.corroborate()
	k.settle()
	if err == nil && slices.ContainsFunc(k.reports, func(r Report) bool { return len(r.Errors) > 0 }) {
		_, _ = listTrees(ctx, k.gate) // records what a busy store would not take from them
	}

	stop.Trees = k.reports
	slices.SortFunc(stop.Trees, func(a, b Report) int { return strings.Compare(a.ID, b.ID) })
	if gateErr, ok := errors.AsType[*admission.Error](err); ok && (len(stop.Trees) > 0 || gateErr.Code == admission.CodeUnavailable) {
		err = &admission.Error{Code: gateErr.Code, Message: "the kill is not recorded: " + gateErr.Error(), Err: err}
	}
	if listErr != nil || len(stop.Silent) > 0 || slices.ContainsFunc(stop.Trees, func(r Report) bool { return !r.Stopped() }) {
		err = errors.Join(err, ErrUnconfirmed, listErr)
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
	target Target
	end    ending
	gate   *admission.Gate // nil until it has been opened
	told   []registry.Entry
	stops  []chan struct{} // for each of those, closed when its stop is over

	stopping   sync.WaitGroup
	mu         sync.Mutex // guards the rest while stopping is not done
	reports    []Report
	unrecorded []unrecorded
	passedOver bool
}

// unrecorded is a tree whose own deadbolt processes cannot record its end.
type unrecorded struct {
	entry  registry.Entry
	report Report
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
		ctx, cancel = context.WithTimeout(ctx, answerWithin)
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
		return "", gateError(admission.CodeBadRequest, fmt.Sprintf("%d runs are named %s; give one of their ids: %s", len(named), ref, strings.Join(named, ", ")))
	}
	return named[0], nil
}

func (k *killing) commit(id string) (admission.Killed, error) {
	switch err := k.open(k.ctx); {
	case err != nil:
		return admission.Killed{}, err
	case k.target.Halt:
		return k.gate.Halt(k.ctx, k.target.HaltReason)
	case k.target.selection():
		return k.gate.KillWhere(k.ctx, k.target.filter())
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
		report, recorded := stopTree(k.ctx, e, k.end, func() { close(told) })
		k.note(e, report, recorded)
	})
	// Or opening the store would come first. With many trees it should: the one
	// commit closes all their gates.
	if len(k.told) == 1 {
		<-told
	}
}

func (k *killing) note(e registry.Entry, report Report, recorded bool) {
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
		recorded := u.entry.Attached || k.gate != nil && recordOutcome(k.ctx, k.gate, u.entry, u.report) == nil
		switch {
		case u.entry.Elsewhere():
			continue
		case len(u.report.Survivors) > 0:
			u.entry.Keep(u.report.survivors())
			continue
		case recorded:
			u.entry.Remove()
		default:
			u.entry.Close(u.report.encode())
		}
		// A frozen guard reaps nothing, so the PIDs inside may not be free yet.
		open, _, _ := registry.List(u.entry.Store)
		removeInside(u.entry, open)
	}
}
