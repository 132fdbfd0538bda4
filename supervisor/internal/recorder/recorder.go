// Package recorder stores the end of a run, for whichever process is left to do it.
package recorder

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/authority"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// Recorder records the end of a run, for whichever process is left to do it.
type Recorder struct {
	Entry registry.Entry
	// Gate returns errNotOurs if the run is not this tree's to close.
	Gate func() (authority.Authority, error)

	closing  chan struct{} // closed when closeGate has finished; nil until it begins
	treeGone chan struct{}
	overtook *protocol.Ending // set by closeGate
}

var ErrNotOurs = errors.New("the run is not ours to close")

// Open is for a guard, which cannot be sure that its supervisor got as
// far as claiming the run.
func Open(p *protocol.Plan, entry registry.Entry) *Recorder {
	return &Recorder{Entry: entry, Gate: sync.OnceValues(func() (authority.Authority, error) {
		if p.Attach {
			return nil, ErrNotOurs
		}
		ctx := context.Background()
		gate, err := authority.OpenAuthority(p, ctx)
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
		return ErrNotOurs
	}
	return err
}

func (b *Recorder) Close() {
	if gate, err := b.Gate(); err == nil {
		gate.Close()
	}
}

// CloseGate ends the run in the background, so that a slow store delays no signal.
func (b *Recorder) CloseGate(end protocol.Ending) {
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
		if gate, err := b.Gate(); err == nil && (!end.Committed || !b.closed(gate)) {
			b.overtook = b.endedEarlier(gate, end)
			// If this fails, the commit of the outcome tries again and reports it.
			_, _ = gate.End(context.Background(), b.Entry.Run, admission.Ending{Reason: string(end.Reason)})
		}
	}()
}

// closed reports whether the gate has the run's kill. Asking takes no lock, for
// which all the supervisors of a halted host would otherwise queue.
func (b *Recorder) closed(gate authority.Authority) bool {
	standing, err := gate.Standing(context.Background(), b.Entry.Run)
	return err == nil && standing.Over == admission.CodeKilled
}

// endedEarlier returns why the run was over before its tree's ending, if it
// was. A command that exits because it has been denied has not completed, and
// a supervisor that kill had to pass over was not simply lost.
func (b *Recorder) endedEarlier(gate authority.Authority, end protocol.Ending) *protocol.Ending {
	if end.Reason != outcome.Completed && end.Reason != outcome.SupervisorLost {
		return nil
	}
	standing, err := gate.Standing(context.Background(), b.Entry.Run)
	if err != nil {
		return nil
	}
	earlier := protocol.EndingOf(standing)
	// A lost supervisor stops renewing, and may have closed the run already.
	if end.Reason == outcome.SupervisorLost && (standing.Reason == string(outcome.Completed) || standing.Over == admission.CodeLeaseExpired) {
		return nil
	}
	return earlier
}

// Conclude finishes the report of a tree that has been stopped, records it,
// and withdraws the tree from the registry.
func (b *Recorder) Conclude(report *outcome.Report, end protocol.Ending) {
	if b.closing != nil {
		close(b.treeGone)
		<-b.closing
	} else if gate, err := b.Gate(); err == nil {
		b.overtook = b.endedEarlier(gate, end)
	}
	if b.overtook != nil {
		end = *b.overtook
	}
	protocol.Conclude(report, end)
	switch recorded := b.Record(report); {
	case !report.Stopped():
		b.Entry.Keep(protocol.Survivors(*report))
	case recorded:
		b.Entry.Remove()
	default:
		b.Entry.Close(report.Encode())
	}
	if report.Proved && report.ProcessesStopped > 0 {
		RemoveInside(b.Entry, registry.Unsupervised(b.Entry.Store))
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

// Record stores the report as the run's outcome, and reports whether nothing is
// left to store.
func (b *Recorder) Record(report *outcome.Report) bool {
	gate, err := b.Gate()
	if err == nil {
		err = RecordOutcome(context.Background(), gate, b.Entry, *report)
	}
	if err == nil || errors.Is(err, ErrNotOurs) {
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
			err = RecordOutcome(ctx, gate, e, report)
		}
		if errors.Is(err, admission.ErrUnavailable) {
			return
		}
		e.Remove()
	}
}

// ListTrees returns this host's live trees, after recording any late outcomes.
func ListTrees(ctx context.Context, gate *admission.Gate) ([]registry.Entry, error) {
	open, closed, err := registry.List(gate.Paths().Key())
	RecordLate(ctx, gate, closed)
	return open, err
}

// RecordOutcome also settles the runs nested in entry's tree whose own
// deadbolt processes were killed with it.
func RecordOutcome(ctx context.Context, gate authority.Authority, entry registry.Entry, report outcome.Report) error {
	killed, err := gate.End(ctx, entry.Run, admission.Ending{Reason: string(report.Reason), Outcome: report.Encode(), Survivors: len(report.Survivors) > 0})
	sweep := sync.OnceFunc(func() { RemoveInside(entry, registry.Unsupervised(entry.Store)) })
	for _, run := range killed.Owned {
		inner, _ := registry.Decode(run.Owner)
		if !inner.Inside(entry) || !report.Proved {
			continue
		}
		sweep()
		settled := outcome.Report{ID: run.ID, Name: run.Name, Host: entry.Host, Containment: report.Containment, Proved: true, StartedAt: run.CreatedAt}
		protocol.Conclude(&settled, protocol.Ending{Reason: outcome.Killed, Detail: fmt.Sprintf("stopped with run %s", entry.Run)})
		_, endErr := gate.End(ctx, run.ID, admission.Ending{Outcome: settled.Encode()})
		err = errors.Join(err, endErr)
	}
	return err
}
