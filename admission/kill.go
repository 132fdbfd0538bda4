package admission

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// Reasons for the end of a run that mean something to the gate. It also uses
// deadline_exceeded and lease_expired, and an owner may give any other token.
const (
	ReasonCompleted   = "completed"
	ReasonKilled      = "killed"
	ReasonHalted      = "halted"
	ReasonRefused     = "refused"      // it was never allowed to start
	ReasonParentEnded = "parent_ended" // an ancestor ended for a reason of its own
)

// maxReason bounds what an operator writes about a halt or a refusal.
const maxReason = 1024

// Killed is what a kill reached.
type Killed struct {
	IDs   []string // each run and then its descendants, even those that had ended
	Swarm int      // how many of them have a swarm task id
	Ended int      // how many of them were live until now
	Owned []Run    // those with an Owner and no Outcome, or one with Survivors
	// Unreadable has a sentence for each run whose row could not be read in full.
	// Its calls are denied. It is among the IDs if its end could be recorded.
	Unreadable []string
}

// Ending is an owner's account of the end of a run.
type Ending struct {
	// Reason is a token. If empty, it is ReasonKilled.
	Reason string
	// Outcome, unless empty, is stored with the run. The gate does not read it.
	Outcome []byte
	// Survivors, with an Outcome, says that some of the run's work goes on. Kills
	// and listings of live runs keep finding it, until an Outcome without.
	Survivors bool
}

// Kill ends a run and its descendants for good. Once it has returned, nothing
// more is admitted for them. It may be repeated.
func (g *Gate) Kill(ctx context.Context, id string) (Killed, error) {
	return g.Supervision().End(ctx, id, Ending{})
}

// End is [Gate.Kill] with the true reason. The first reason that a run is given
// stays, but an Outcome can be stored later.
func (s Supervision) End(ctx context.Context, id string, e Ending) (Killed, error) {
	e.Reason = cmp.Or(e.Reason, ReasonKilled)
	if !ValidToken(e.Reason) {
		return Killed{}, notToken(CodeBadRequest, "reason", e.Reason)
	}
	return s.gate.killing(ctx, func(t *txn, killed *Killed) error {
		run, err := t.existing(id)
		if err != nil {
			return err
		}
		// A power cut ends a host lease anyway. Even so, a kill that somebody
		// asked for must be on record afterwards.
		routine := e.Reason == ReasonCompleted || run.Killed != 0 && len(e.Outcome) > 0
		t.changes.Sync = run.Boot == "" || !routine
		if len(e.Outcome) > 0 {
			run.Outcome, run.Survivors = bytes.Clone(e.Outcome), e.Survivors
		}
		// Each kill is recorded anew, unless the run has an owner, who reports the
		// operator's kill a second time.
		repeated := run.Killed != 0 && run.Owner == nil && e.Reason == ReasonKilled
		if repeated {
			run.Killed = 0
		}
		if err := t.kill(run, e.Reason, killed); err != nil {
			return err
		}
		if repeated {
			killed.Ended = 0
		}
		if len(e.Outcome) > 0 {
			t.save(run)
			t.record(run, evidence.Outcome, payload{Reason: run.Reason, OutcomeHash: chain.Sum(e.Outcome).String()})
		}
		return nil
	})
}

// Halt kills every run that is live or may still have processes, and from the same
// commit no live run can be made until [Operator.Rearm]. The reason is free text,
// shown to those who are refused.
func (g *Gate) Halt(ctx context.Context, reason string) (Killed, error) {
	return g.killing(ctx, func(t *txn, killed *Killed) error {
		ledger, err := t.ledger()
		if err != nil {
			return err
		}
		reason = text.Shorten(reason, maxReason)
		ledger.Halted, ledger.HaltReason = cmp.Or(ledger.Halted, t.now.Wall), cmp.Or(reason, ledger.HaltReason)
		err = t.killAll(Filter{}, ReasonHalted, killed)
		t.write(nil, evidence.Halt, payload{Revoked: new(len(killed.IDs))}, store.Record{Note: reason})
		return err
	})
}

// Hurry asks the owners of killed runs, wherever they are, to give their work no
// more time to wind up. They see it as [Standing.Hurried].
func (s Supervision) Hurry(ctx context.Context, ids ...string) error {
	return s.gate.update(ctx, store.Urgent, func(t *txn) error {
		t.lenient = true
		runs, err := t.lock(ids)
		if err != nil {
			return err
		}
		for _, run := range runs {
			if run.Killed != 0 {
				run.Hurried = true
				t.save(run)
				t.announce(run)
			}
		}
		return nil
	})
}

// Rearm lifts a halt, if there is one. What the halt killed stays killed.
func (o Operator) Rearm(ctx context.Context) error {
	return o.gate.update(ctx, store.Urgent, func(t *txn) error {
		ledger, err := t.ledger()
		if err == nil && ledger.Halted != 0 {
			ledger.Halted, ledger.HaltReason = 0, ""
			t.record(nil, evidence.Rearm, payload{})
			t.changes.Wake = append(t.changes.Wake, "")
		}
		t.changes.Sync = true
		return err
	})
}

// Info describes a store.
type Info struct {
	Halted     bool      `json:"halted"`
	HaltedAt   time.Time `json:"halted_at,omitzero"`
	HaltReason string    `json:"halt_reason,omitzero"`
	// LastSeq numbers the newest record. It moves with every decision and
	// change, so it is a cheap way to poll for either.
	LastSeq int64 `json:"last_seq"`
}

// Info returns the state of the store as a whole.
func (o Operator) Info(ctx context.Context) (info Info, err error) {
	err = o.gate.view(ctx, func(v *view) error {
		ledger, err := v.Ledger()
		if err != nil {
			return err
		}
		info = Info{Halted: ledger.Halted != 0, HaltedAt: timeOf(ledger.Halted), HaltReason: ledger.HaltReason}
		info.LastSeq, err = v.LastSeq()
		return err
	})
	return info, err
}

func (t *txn) checkArmed() error {
	ledger, err := t.Ledger()
	if err != nil || ledger.Halted == 0 {
		return err
	}
	why := ""
	if ledger.HaltReason != "" {
		why = " (" + Printable(ledger.HaltReason) + ")"
	}
	return errorf(CodeHalted, "the gate has been halted since %s%s; 'deadbolt rearm' allows new runs",
		timeOf(ledger.Halted).Format(time.RFC3339), why)
}

func (g *Gate) killing(ctx context.Context, kill func(*txn, *Killed) error) (killed Killed, err error) {
	err = g.update(ctx, store.Urgent, func(t *txn) error {
		killed, t.lenient = Killed{}, true
		err := kill(t, &killed)
		for _, damage := range t.damaged {
			killed.Unreadable = append(killed.Unreadable, Printable(damage.Error()))
		}
		return err
	})
	if err != nil {
		return Killed{}, err
	}
	return killed, nil
}

func (t *txn) killAll(f Filter, reason string, killed *Killed) error {
	t.changes.Sync = true
	t.changes.Wake = append(t.changes.Wake, "")
	// A run that seems to have just run out may have a renewal under way.
	const underWay = time.Minute
	var ids []string
	err := t.under(f.Under, t.now.Wall-underWay.Milliseconds(), func(run *store.Run) error {
		if illegible(run) || f.places(run) && (run.Killed == 0 || mayStillRun(run) || run.Damage != nil) {
			ids = append(ids, run.ID)
		}
		return nil
	})
	if err != nil {
		return err
	}
	selected, err := t.lock(ids)
	if err != nil {
		return err
	}
	var byDepth [MaxDepth + 1][]*store.Run
	for _, run := range selected {
		if !illegible(run) && run.Until > t.now.Wall && (run.Killed == 0 || mayStillRun(run)) {
			byDepth[run.Depth] = append(byDepth[run.Depth], run)
		}
	}
	done := map[string]bool{}
	for _, runs := range byDepth {
		for _, run := range runs {
			if done[run.ID] {
				continue
			}
			first := len(killed.IDs)
			if err := t.kill(run, reason, killed); err != nil {
				return err
			}
			for _, id := range killed.IDs[first:] {
				done[id] = true
			}
		}
	}
	return nil
}

// kill ends top and its descendants, and adds them to killed.
func (t *txn) kill(top *store.Run, reason string, killed *Killed) error {
	if illegible(top) {
		return top.Damage
	}
	tree, err := t.subtree(top, 0)
	if err != nil {
		return err
	}
	inherited := ReasonParentEnded
	if reason == ReasonKilled || reason == ReasonHalted || final(Code(reason)) {
		inherited = reason
	}
	changed, swarm := false, 0
	for _, run := range tree {
		if run.Killed == 0 {
			changed = true
			if over(run, t.now) == "" {
				killed.Ended++
			}
			// An owner knows best why its run ended. Otherwise a clock that
			// ran out earlier is the true reason.
			if run != top || reason == ReasonKilled || reason == ReasonHalted {
				t.lapse(run)
			}
			if run == top {
				run.Reason = cmp.Or(run.Reason, reason)
			}
			run.Killed, run.Ended, run.Reason = t.now.Wall, cmp.Or(run.Ended, t.now.Wall), cmp.Or(run.Reason, inherited)
			t.save(run)
			if err := t.sweepRequests(run); err != nil {
				return err
			}
		}
		killed.IDs = append(killed.IDs, run.ID)
		if run.SwarmTask != "" {
			swarm++
		}
		if mayStillRun(run) {
			killed.Owned = append(killed.Owned, publicRun(run, t.now))
		}
	}
	killed.Swarm += swarm
	if changed {
		t.record(top, evidence.Kill, payload{Revoked: new(len(tree)), Swarm: &swarm, Reason: top.Reason})
	}
	t.announce(top)
	return nil
}
