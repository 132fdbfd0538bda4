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
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// Kill ends runs and their descendants, and returns when their processes are
// gone. The zero store means that of [FindStore].
//
// It stops the processes even if the store is locked, full or damaged, and then
// fails with the gate's error. If any may be left, the error matches
// [outcome.ErrUnconfirmed].
func Kill(ctx context.Context, store admission.Paths, target outcome.Target) (stop outcome.Stop, err error) {
	var parent *ParentRun
	var doubt error
	if store.DB == "" {
		store, parent, doubt = FindStore(ctx)
	}
	if parent.Delegates() {
		r, err := parent.delegate(ctx, protocol.Request{Kill: &target})
		r.Stop.Shared = parent.Shared
		return r.Stop, err
	}
	if store.DB == "" {
		return stop, doubt
	}
	k := &killing{ctx: ctx, store: store, target: target}
	stop, err = k.run()
	if k.gate != nil {
		k.gate.Close()
	}
	return stop, errors.Join(err, doubt)
}

// KillWith is [Kill] on a gate that is open already.
func KillWith(ctx context.Context, gate *admission.Gate, target outcome.Target) (outcome.Stop, error) {
	return (&killing{ctx: ctx, store: gate.Paths(), gate: gate, target: target}).run()
}

// repairedWithin is how long a live supervisor's entry can be missing.
const repairedWithin = registry.RepairInterval + 200*time.Millisecond

// A killing is the state of one call to Kill.
type killing struct {
	ctx     context.Context
	store   admission.Paths
	target  outcome.Target
	id      string           // of the run that the target names, if it names one
	told    []registry.Entry // the trees whose stops have begun
	listErr error            // why the registry may have more trees than were seen

	opening sync.Mutex
	gate    *admission.Gate // nil until it has been opened

	stopping   sync.WaitGroup
	mu         sync.Mutex // guards the rest while stopping is not done
	reports    []outcome.Report
	unrecorded []unrecorded
	forced     bool // some supervisor did not answer
}

func (k *killing) run() (stop outcome.Stop, err error) {
	began := time.Now()
	entries, closed := k.list()
	k.id = k.target.ID
	if k.id == "" && !k.target.Halt && !k.target.All && !k.target.Selection() {
		k.id, err = k.resolve(k.target.IDOrName, entries)
		if errors.Is(err, admission.ErrUnavailable) {
			entries = k.listRepaired(began)
			k.id, err = k.resolve(k.target.IDOrName, entries)
		}
		if err != nil {
			return stop, err
		}
	}
	stop.ID, stop.Shared = k.id, k.store.Shared()

	killed, err := k.tellAndCommit(entries)
	k.stopAmong(entries, k.chosen)
	if err == nil {
		// A supervisor that was quick has taken its run off the gate's list.
		for _, e := range k.told {
			if k.id == "" && !slices.Contains(killed.IDs, e.Run) {
				killed.IDs = append(killed.IDs, e.Run)
			}
		}
		stop.Killed = &killed
		recorder.RecordLate(k.ctx, k.gate, closed)
		stop.Silent = k.awaitOwners(k.stopLateComers(killed))
	} else if errors.Is(err, admission.ErrUnavailable) {
		k.stopAmong(k.listRepaired(began), k.chosen)
	}
	k.stopping.Wait()
	k.recordTheRest()
	if len(killed.Unreadable) > 0 && stop.Shared && !k.target.Forget {
		stop.Silent = append(stop.Silent, k.ownerless()...)
	}
	if err == nil && slices.ContainsFunc(k.reports, func(r outcome.Report) bool { return len(r.Errors) > 0 }) {
		_, _, _ = recorder.ListTrees(k.ctx, k.gate) // records what a busy store would not take from them
	}
	stop.Trees = k.reports
	slices.SortFunc(stop.Trees, func(a, b outcome.Report) int { return strings.Compare(a.ID, b.ID) })
	return stop, k.failure(stop, err)
}

// failure returns the error of a kill whose commit ended with err.
func (k *killing) failure(stop outcome.Stop, err error) error {
	gateErr, ok := errors.AsType[*admission.Error](err)
	if ok && (len(stop.Trees) > 0 || gateErr.Code == admission.CodeUnavailable) {
		err = &admission.Error{Code: gateErr.Code, Message: "the kill is not recorded: " + gateErr.Error(), Err: err}
	}
	switch {
	case len(stop.Silent) > 0:
		err = errors.Join(err, fmt.Errorf("%w; if a host or container that does not answer is gone for good, repeat this with --forget",
			outcome.ErrUnconfirmed))
	case k.listErr != nil || slices.ContainsFunc(stop.Trees, func(r outcome.Report) bool { return !r.Stopped() }):
		err = errors.Join(err, outcome.ErrUnconfirmed)
	}
	return errors.Join(err, k.listErr)
}

func (k *killing) list() (open, closed []registry.Entry) {
	open, closed, k.listErr = registry.List(k.store.Key())
	return open, closed
}

// listRepaired is for when the registry is all there is to go by. It waits for any
// entry that had been swept from it when the kill began.
func (k *killing) listRepaired(began time.Time) []registry.Entry {
	protocol.Sleep(k.ctx, repairedWithin-time.Since(began))
	entries, _ := k.list()
	return entries
}

// crowd is a number of supervisors whose own commits could hold up a kill's.
const crowd = 8

// tellAndCommit tells the supervisors first, since they deny and signal at once.
// It leaves out any whose tree holds this process, or the commit would die with us.
func (k *killing) tellAndCommit(entries []registry.Entry) (killed admission.Killed, err error) {
	me, _ := procgroup.Self() // without it nothing can be stopped, which the reports say
	above := slices.Collect(registry.Lineage(me))
	tell := func() {
		k.stopAmong(entries, func(e registry.Entry) bool {
			holdsUs := e.Supervisor != me && slices.ContainsFunc(above, e.Tree.KeptBy)
			return k.chosen(e) && !holdsUs
		})
	}
	if k.id != "" || len(entries) <= crowd {
		tell()
		killed, err = k.commit()
	} else {
		// The commit gets a short start. It closes every gate at once, and spares
		// each supervisor a sync of its own.
		committed := make(chan struct{})
		go func() {
			defer close(committed)
			killed, err = k.commit()
		}()
		select {
		case <-committed:
		case <-time.After(100 * time.Millisecond):
		}
		tell()
		<-committed
	}
	if errors.Is(err, admission.ErrUnavailable) && len(k.told) > 0 {
		// One of them may have been frozen with the store's lock, or many have kept it busy.
		k.stopping.Wait()
		if k.forced || len(k.told) > crowd {
			return k.commit()
		}
	}
	return killed, err
}

func (k *killing) open(ctx context.Context) (gate *admission.Gate, err error) {
	k.opening.Lock()
	defer k.opening.Unlock()
	if k.gate == nil {
		k.gate, err = admission.Open(ctx, admission.Options{Paths: k.store, UseReserve: true})
	}
	return k.gate, err
}

func (k *killing) commit() (admission.Killed, error) {
	gate, err := k.open(k.ctx)
	switch {
	case err != nil:
		return admission.Killed{}, err
	case k.target.Halt:
		return gate.Halt(k.ctx, k.target.HaltReason)
	case k.target.All || k.target.Selection():
		return gate.KillWhere(k.ctx, k.target.Filter())
	}
	return gate.Kill(k.ctx, k.id)
}
