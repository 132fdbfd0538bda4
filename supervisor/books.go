package supervisor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

// books records the end of a run, for whichever process is left to do it.
type books struct {
	entry registry.Entry
	// gate returns errNotOurs if the run is not this tree's to close.
	gate func() (authority, error)

	closing  chan struct{} // closed when closeGate has finished; nil until it begins
	treeGone chan struct{}
	overtook *ending // set by closeGate
}

var errNotOurs = errors.New("the run is not ours to close")

// openBooks is for a guard, which cannot be sure that its supervisor got as
// far as claiming the run.
func openBooks(p *plan, entry registry.Entry) *books {
	return &books{entry: entry, gate: sync.OnceValues(func() (authority, error) {
		if p.Attach {
			return nil, errNotOurs
		}
		ctx := context.Background()
		gate, err := p.openAuthority(ctx)
		store, ok := gate.(*admission.Gate)
		if !ok {
			return gate, err // an enclosing supervisor checks for itself
		}
		if err := checkOwner(ctx, store, entry); err != nil {
			return nil, errors.Join(err, gate.Close())
		}
		return gate, nil
	})}
}

// checkOwner returns errNotOurs unless e's supervisor has claimed its run.
func checkOwner(ctx context.Context, gate *admission.Gate, e registry.Entry) error {
	run, err := gate.Run(ctx, e.Run)
	if owner, _ := registry.Decode(run.Owner); owner.Supervisor == e.Supervisor {
		return nil
	} else if err == nil || errors.Is(err, admission.ErrNotFound) {
		return errNotOurs
	}
	return err
}

// disown leaves word that nothing was started, for a claim that the store may
// hold. Without it, every halt would wait for this supervisor's proof.
func (s *supervision) disown(cause error) {
	report, e := s.newReport(), s.entry
	report.Proved = true
	report.conclude(launchFailed(cause))
	e.Outcome = report.encode()
	_, _ = registry.Create(e) // the process is about to exit, and reports the cause
}

func (b *books) close() {
	if gate, err := b.gate(); err == nil {
		gate.Close()
	}
}

// closeGate ends the run in the background, so that a slow store delays no signal.
func (b *books) closeGate(end ending) {
	b.closing, b.treeGone = make(chan struct{}), make(chan struct{})
	go func() {
		defer close(b.closing)
		if end.Committed { // ours is only a backstop, and would slow the signals
			select {
			case <-b.treeGone:
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
		if gate, err := b.gate(); err == nil && (!end.Committed || !b.closed(gate)) {
			b.overtook = b.endedEarlier(gate, end)
			// If this fails, the commit of the outcome tries again and reports it.
			_, _ = gate.End(context.Background(), b.entry.Run, admission.Ending{Reason: string(end.Reason)})
		}
	}()
}

// closed reports whether the gate has the run's kill. Asking takes no lock, for
// which all the supervisors of a halted host would otherwise queue.
func (b *books) closed(gate authority) bool {
	standing, err := gate.Standing(context.Background(), b.entry.Run)
	return err == nil && standing.Over == admission.CodeKilled
}

// endedEarlier returns why the run was over before its tree's ending, if it
// was. A command that exits because it has been denied has not completed, and
// a supervisor that kill had to pass over was not simply lost.
func (b *books) endedEarlier(gate authority, end ending) *ending {
	if end.Reason != Completed && end.Reason != SupervisorLost {
		return nil
	}
	standing, err := gate.Standing(context.Background(), b.entry.Run)
	if err != nil {
		return nil
	}
	earlier := endingOf(standing)
	// A lost supervisor stops renewing, and may have closed the run already.
	if end.Reason == SupervisorLost && (standing.Reason == string(Completed) || standing.Over == admission.CodeLeaseExpired) {
		return nil
	}
	return earlier
}

// conclude finishes the report of a tree that has been stopped, records it,
// and withdraws the tree from the registry.
func (b *books) conclude(report *Report, end ending) {
	if b.closing != nil {
		close(b.treeGone)
		<-b.closing
	} else if gate, err := b.gate(); err == nil {
		b.overtook = b.endedEarlier(gate, end)
	}
	if b.overtook != nil {
		end = *b.overtook
	}
	report.conclude(end)
	switch recorded := b.record(report); {
	case !report.Stopped():
		b.entry.Keep(report.survivors())
	case recorded:
		b.entry.Remove()
	default:
		b.entry.Close(report.encode())
	}
	if report.Proved && report.ProcessesStopped > 0 {
		removeInside(b.entry, registry.Unsupervised(b.entry.Store))
	}
}

// removeInside withdraws those of entries whose supervisors died with outer's tree.
func removeInside(outer registry.Entry, entries []registry.Entry) {
	// Any that is missed shows as lost until it is killed.
	for _, inner := range entries {
		if inner.Inside(outer) && inner.Lost() {
			procgroup.Find(inner.Tree).Stop(context.Background(), 0) // for its cgroup
			inner.Remove()
		}
	}
}

// record stores the report as the run's outcome, and reports whether nothing is
// left to store.
func (b *books) record(report *Report) bool {
	gate, err := b.gate()
	if err == nil {
		err = recordOutcome(context.Background(), gate, b.entry, *report)
	}
	if err == nil || errors.Is(err, errNotOurs) {
		return true
	}
	report.addError("the end of the run is not recorded", err)
	return false
}

// recordLate stores the outcomes that the store could not take at the time.
func recordLate(ctx context.Context, gate *admission.Gate, closed []registry.Entry) {
	for _, e := range closed {
		report, err := DecodeReport(e.Outcome)
		if err == nil {
			err = checkOwner(ctx, gate, e)
		}
		if err == nil {
			err = recordOutcome(ctx, gate, e, report)
		}
		if errors.Is(err, admission.ErrUnavailable) {
			return
		}
		e.Remove()
	}
}

// listTrees returns this host's live trees, after recording any late outcomes.
func listTrees(ctx context.Context, gate *admission.Gate) ([]registry.Entry, error) {
	open, closed, err := registry.List(gate.Paths().Key())
	recordLate(ctx, gate, closed)
	return open, err
}

// recordOutcome also settles the runs nested in entry's tree whose own
// deadbolt processes were killed with it.
func recordOutcome(ctx context.Context, gate authority, entry registry.Entry, report Report) error {
	killed, err := gate.End(ctx, entry.Run, admission.Ending{Reason: string(report.Reason), Outcome: report.encode(), Survivors: len(report.Survivors) > 0})
	sweep := sync.OnceFunc(func() { removeInside(entry, registry.Unsupervised(entry.Store)) })
	for _, run := range killed.Owned {
		inner, _ := registry.Decode(run.Owner)
		if !inner.Inside(entry) || !report.Proved {
			continue
		}
		sweep()
		settled := Report{ID: run.ID, Name: run.Name, Host: entry.Host, Containment: report.Containment, Proved: true, StartedAt: run.CreatedAt}
		settled.conclude(ending{Reason: Killed, Detail: fmt.Sprintf("stopped with run %s", entry.Run)})
		_, endErr := gate.End(ctx, run.ID, admission.Ending{Outcome: settled.encode()})
		err = errors.Join(err, endErr)
	}
	return err
}

// endingOf returns the stop that standing calls for, or nil if the run is live.
func endingOf(standing admission.Standing) *ending {
	switch reason := Reason(standing.Reason); {
	case standing.Over == "":
		return nil
	case reason == Killed || reason == Halted || reason == DeadlinePassed || reason == LeaseExpired:
		return &ending{Reason: reason}
	}
	return &ending{Reason: Killed, Detail: "the run, or one above it, ended: " + standing.Reason}
}
