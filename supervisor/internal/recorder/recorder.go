// Package recorder stores the end of a run, for whichever process is left to do it.
package recorder

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/rungate"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A Recorder closes one run's gate and stores its outcome.
type Recorder struct {
	Entry registry.Entry
	// gate returns errNotOurs if the run is not this tree's to close.
	gate func() (*rungate.Gate, error)

	closing  chan struct{} // closed when CloseGate has finished; nil until it begins
	treeGone chan struct{}
	overtook *protocol.Ending // why the run was over already, if it was
}

var errNotOurs = errors.New("the run is not ours to close")

// New returns the recorder of a supervisor, whose gate is open.
func New(entry registry.Entry, gate *rungate.Gate) *Recorder {
	return &Recorder{Entry: entry, gate: func() (*rungate.Gate, error) {
		if entry.Attached {
			return nil, errNotOurs
		}
		return gate, nil
	}}
}

// Open returns the recorder of a guard, which cannot be sure that its supervisor
// got as far as claiming the run. The gate is opened at its first use.
func Open(p *protocol.Plan, entry registry.Entry) *Recorder {
	return &Recorder{Entry: entry, gate: sync.OnceValues(func() (*rungate.Gate, error) {
		if p.Attach {
			return nil, errNotOurs
		}
		ctx := context.Background()
		gate, err := rungate.Open(ctx, p)
		if err != nil || gate.Store == nil { // an enclosing supervisor checks for itself
			return gate, err
		}
		if err := checkOwner(ctx, gate.Store, entry); err != nil {
			return nil, errors.Join(err, gate.Close())
		}
		return gate, nil
	})}
}

// checkOwner returns errNotOurs unless e's supervisor has claimed its run.
func checkOwner(ctx context.Context, gate *admission.Gate, e registry.Entry) error {
	run, err := gate.Run(ctx, e.Run)
	owner, _ := registry.Decode(run.Owner)
	if owner.Supervisor == e.Supervisor {
		return nil
	} else if err == nil || errors.Is(err, admission.ErrNotFound) {
		return errNotOurs
	}
	return err
}

// Close closes the gate that Open opened.
func (r *Recorder) Close() {
	gate, err := r.gate()
	if err == nil {
		gate.Close()
	}
}

// CloseGate ends the run in the background, so that a slow store delays no signal.
func (r *Recorder) CloseGate(end protocol.Ending) {
	r.closing, r.treeGone = make(chan struct{}), make(chan struct{})
	go func() {
		defer close(r.closing)
		if end.Committed { // somebody else commits it, and a second commit now would slow the signals
			select {
			case <-r.treeGone:
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
		gate, err := r.gate()
		if err == nil && (!end.Committed || !r.closed(gate)) {
			r.overtook = r.endedEarlier(gate, end)
			// If this fails, the commit of the outcome tries again and reports it.
			_, _ = gate.End(context.Background(), r.Entry.Run, admission.Ending{Reason: string(end.Reason)})
		}
	}()
}

// closePatience is how long a gate that is slow to close may hold up a nested run's signals.
const closePatience = 2 * time.Second

// AwaitClosed waits until a nested run's gate is closed, or its tree is empty. The
// outermost supervisor decides that run's calls and knows of its stop only from the
// store, so a job that was signalled sooner could answer with a call that is allowed.
func (r *Recorder) AwaitClosed(ctx context.Context, tree *procgroup.Tree) {
	if r.Entry.Within == nil {
		return
	}
	if gate, err := r.gate(); err == nil {
		AwaitOver(ctx, gate.Standing, r.Entry.Run, tree.Empty)
	}
}

// AwaitOver waits until look says that a run is over, or fails, or until waiting is needless.
func AwaitOver(ctx context.Context, look func(context.Context, string) (admission.Standing, error), run string, needless func() bool) {
	ctx, cancel := context.WithTimeout(ctx, closePatience)
	defer cancel()
	for !needless() {
		standing, err := look(ctx, run)
		if err != nil || standing.Over != "" || !protocol.Sleep(ctx, 2*time.Millisecond) {
			return
		}
	}
}

// closed reports whether the gate has the run's kill. Asking takes no lock, for
// which all the supervisors of a halted host would otherwise queue.
func (r *Recorder) closed(gate *rungate.Gate) bool {
	standing, err := gate.Standing(context.Background(), r.Entry.Run)
	return err == nil && standing.Over == admission.CodeKilled
}

// endedEarlier returns why the run was over before its tree's ending, if it
// was. A command that exits because it has been denied has not completed, and
// a supervisor whose tree a kill stopped by force was not simply lost.
func (r *Recorder) endedEarlier(gate *rungate.Gate, end protocol.Ending) *protocol.Ending {
	if end.Reason != outcome.Completed && end.Reason != outcome.SupervisorLost {
		return nil
	}
	standing, err := gate.Standing(context.Background(), r.Entry.Run)
	if err != nil {
		return nil
	}
	earlier := protocol.EndingOf(standing)
	// A lost supervisor stops renewing, and may have closed the run already.
	ownDoing := standing.Reason == string(outcome.Completed) || standing.Over == admission.CodeLeaseExpired
	if end.Reason == outcome.SupervisorLost && ownDoing {
		return nil
	}
	return earlier
}

// Conclude finishes the report of a tree that has been stopped, records it,
// and withdraws the tree from the registry.
func (r *Recorder) Conclude(report *outcome.Report, end protocol.Ending) {
	gate, err := r.gate()
	if r.closing != nil {
		close(r.treeGone)
		<-r.closing
	} else if err == nil {
		r.overtook = r.endedEarlier(gate, end)
	}
	if r.overtook != nil {
		end = *r.overtook
	}
	protocol.Conclude(report, end)
	recorded := r.Record(report)
	switch {
	case !report.Stopped():
		r.Entry.Keep(protocol.Survivors(*report))
	case recorded:
		r.Entry.Remove()
	default:
		r.Entry.Close(r.toKeep(*report).Encode())
	}
	if report.Proved && report.ProcessesStopped > 0 {
		RemoveInside(r.Entry, registry.Unsupervised(r.Entry.Store))
		registry.RemoveStraySockets()
	}
}

// RemoveInside withdraws those of entries whose supervisors died with outer's tree.
func RemoveInside(outer registry.Entry, entries []registry.Entry) {
	// Any that is missed shows as lost until it is killed.
	for _, inner := range entries {
		if inner.Inside(outer) && inner.Lost() {
			procgroup.Find(inner.Tree).Stop(context.Background(), 0) // for its cgroup
			inner.Remove()
		}
	}
}

// toKeep allows for a nested run being killed with its parent at any moment. If it is not, it records again.
func (r *Recorder) toKeep(report outcome.Report) outcome.Report {
	if r.Entry.OnStop && r.Entry.Within != nil && report.OnStop == nil && !report.StartedAt.IsZero() {
		report.OnStop = &outcome.OnStop{Error: "it was not seen to finish"}
	}
	return report
}

// Record stores the report as the run's outcome, and reports whether nothing is
// left to store.
func (r *Recorder) Record(report *outcome.Report) bool {
	gate, err := r.gate()
	if err == nil {
		err = RecordOutcome(context.Background(), gate, r.Entry, r.toKeep(*report))
	}
	if err == nil || errors.Is(err, errNotOurs) {
		return true
	}
	protocol.AddError(report, "the end of the run is not recorded", err)
	return false
}

// RecordLate stores the outcomes that the store could not take at the time.
func RecordLate(ctx context.Context, gate *admission.Gate, closed []registry.Entry) {
	for _, e := range closed {
		report, err := outcome.DecodeReport(e.Outcome)
		if err == nil {
			err = checkOwner(ctx, gate, e)
		}
		if err == nil {
			err = RecordOutcome(ctx, rungate.OwnerOf(gate), e, report)
		}
		if errors.Is(err, admission.ErrUnavailable) {
			return
		}
		e.Remove()
	}
}

// ListTrees lists this host's trees, and records the outcomes that the store could
// not take at the time. Those are in closed, in case it still cannot.
func ListTrees(ctx context.Context, gate *admission.Gate) (open, closed []registry.Entry, err error) {
	open, closed, err = registry.List(gate.Paths().Key())
	RecordLate(ctx, gate, closed)
	return open, closed, err
}

// SupplyOutcomes ends each run that lacks an outcome with the one in its closed entry.
func SupplyOutcomes(runs []admission.Run, closed []registry.Entry) {
	for _, e := range closed {
		report, err := outcome.DecodeReport(e.Outcome)
		at := slices.IndexFunc(runs, func(run admission.Run) bool { return run.ID == e.Run && run.Outcome == nil })
		if err != nil || at < 0 {
			continue
		}
		run := &runs[at]
		owner, _ := registry.Decode(run.Owner)
		if owner.Supervisor == e.Supervisor {
			run.State, run.EndedAt, run.Outcome = admission.StateKilled, report.EndedAt, e.Outcome
		}
	}
}

// RecordOutcome stores the report of entry's run. It also stores one for each run
// nested in that tree whose own deadbolt processes were killed with it.
func RecordOutcome(ctx context.Context, gate rungate.Owner, entry registry.Entry, report outcome.Report) error {
	end := admission.Ending{Reason: string(report.Reason), Outcome: report.Encode(), Survivors: len(report.Survivors) > 0}
	killed, err := gate.End(ctx, entry.Run, end)
	sweep := sync.OnceFunc(func() { RemoveInside(entry, registry.Unsupervised(entry.Store)) })
	for _, run := range killed.Owned {
		inner, _ := registry.Decode(run.Owner)
		if !inner.Inside(entry) || !report.Proved {
			continue
		}
		sweep()
		nested := outcome.Report{ID: run.ID, Name: run.Name, Host: entry.Host, StartedAt: run.CreatedAt}
		nested.Containment, nested.Proved = report.Containment, true
		if inner.OnStop {
			nested.OnStop = &outcome.OnStop{Error: "not run, because its supervisor was killed with run " + entry.Run}
		}
		protocol.Conclude(&nested, protocol.Ending{Reason: outcome.Killed, Detail: "stopped with run " + entry.Run})
		_, endErr := gate.End(ctx, run.ID, admission.Ending{Outcome: nested.Encode()})
		err = errors.Join(err, endErr)
	}
	return err
}
