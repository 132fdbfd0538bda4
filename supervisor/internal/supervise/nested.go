package supervise

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/rungate"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// claimNested makes a child of the caller's run, whatever parent it asked for.
func (s *supervision) claimNested(
	ctx context.Context, conn net.Conn, caller string, claim admission.Claim, wait time.Duration,
) (admission.Claimed, error) {
	s.claiming.RLock() // before we and the claimant are found to be live
	defer s.claiming.RUnlock()
	if s.work.Err() != nil {
		return admission.Claimed{}, protocol.GateError(admission.CodeKilled, "the enclosing run "+s.ID+" is stopping")
	}
	inner, err := s.describeNested(conn, claim)
	if err != nil {
		return admission.Claimed{}, err
	}
	claim.Owner, err = inner.Encode()
	if err != nil {
		return admission.Claimed{}, err
	}
	claim.Parent, claim.Host = caller, inner.Host
	_ = s.judge.Flush() // keeps the record in order; our report has any error
	claimed, err := s.gate.Claim(ctx, claim)
	if err == nil {
		s.peers.addNested(inner, cmp.Or(wait, s.peers.approvalWait(caller)))
		if claim.Policy.CommandCheck == policy.CheckKernel || s.peers.startsChecked(caller) {
			s.peers.checkStarts(inner.Run)
		}
		_ = s.judge.Reread(ctx) // otherwise each start tries again, or is denied
	}
	if err == nil && s.isConfined(conn) { // it cannot write the registry itself
		line, _ := s.gate.Store.Supervision().Lineage(ctx, caller) // without them a kill goes by the store
		inner.Ancestors, inner.Labels = line, claimed.Run.Labels
		_ = inner.Save() // likewise
	}
	return claimed, err
}

// describeNested returns the owner to record for a nested run. It takes every
// identity from the kernel and none from the claim: the operator may one day
// signal them, with more rights than the claimant has.
func (s *supervision) describeNested(conn net.Conn, claim admission.Claim) (registry.Entry, error) {
	told, err := registry.Decode(claim.Owner)
	if err != nil {
		return registry.Entry{}, err
	}
	peer, err := registry.Peer(conn)
	if err != nil {
		return registry.Entry{}, err
	}
	within := slices.Collect(registry.Lineage(peer))
	hasGuard := slices.Index(within, s.peers.self.Supervisor) > 0
	if claim.ID == "" || !hasGuard || s.peers.isNested(peer) || s.peers.isNested(within[0]) {
		return registry.Entry{}, errors.New("a nested run needs an id, and a guard and a supervisor of its own")
	}
	inner := registry.Entry{
		Store: s.StoreKey, Shared: s.Shared, Host: s.peers.self.Host, Run: claim.ID, Name: claim.Name,
		Grace: told.Grace, OnStop: told.OnStop, Limits: told.Limits, Supervisor: peer, Guard: within[0], Within: within,
		Tree: procgroup.Handle{Containment: procgroup.Group, Keepers: []procgroup.Identity{peer}},
	}
	if told.Tree.KeptBy(told.Guard) {
		inner.Tree.Containment, inner.Tree.Keepers = procgroup.Subreaper, append(inner.Tree.Keepers, inner.Guard)
	}
	return inner, nil
}

// awaitClaims lets the claims that are under way finish, before an end is recorded.
// A run whose claimant has died would otherwise appear after its own end, as lost.
func (s *supervision) awaitClaims() {
	s.claiming.Lock()
	defer s.claiming.Unlock()
}

func (s *supervision) endNested(ctx context.Context, conn net.Conn, gate *admission.Gate, id string, end admission.Ending) error {
	if len(end.Outcome) == 0 {
		_, err := gate.Supervision().End(ctx, id, end)
		return err
	}
	report, err := outcome.DecodeReport(end.Outcome)
	if err != nil {
		return err
	}
	run, err := gate.Run(ctx, id)
	if err != nil {
		return err
	}
	owner, err := registry.Decode(run.Owner)
	if err != nil {
		return err
	}
	err = recorder.RecordOutcome(ctx, rungate.OwnerOf(gate), owner, report)
	if err == nil && report.Stopped() && s.isConfined(conn) {
		owner.Remove()
	}
	return err
}

const codeForbidden admission.Code = "forbidden"

// narrow kills or pauses for a process inside the run.
func (s *supervision) narrow(
	ctx context.Context, conn net.Conn, gate *admission.Gate, caller string, req protocol.Request,
) (outcome.Stop, error) {
	target := cmp.Or(req.Kill, &outcome.Target{IDOrName: req.Run})
	uid, err := registry.PeerUser(conn)
	if s.Exec.User != nil || err != nil || uid != os.Geteuid() || s.isConfined(conn) {
		if cmp.Or(target.ID, target.IDOrName) != caller {
			return outcome.Stop{}, protocol.GateError(codeForbidden, "as another user or confined, this process may stop only its own run, "+caller)
		}
		target = &outcome.Target{ID: caller, Now: target.Now}
	}
	if req.Kill != nil {
		stop, err := control.KillWith(ctx, gate, *target)
		if stop.Killed != nil {
			stop.Killed.Owned = nil // large, and of no use to the caller
		}
		return stop, err
	}
	run, err := gate.Operator().Find(ctx, cmp.Or(target.ID, target.IDOrName))
	if err == nil {
		err = control.Apply(ctx, gate, run.ID, gate.Pause).Err
	}
	return outcome.Stop{ID: run.ID}, err
}

// lendLock holds the store's write lock while a nested supervisor freezes its
// tree, unless that tree is being frozen with ours anyway.
func (s *supervision) lendLock(ctx context.Context, conn net.Conn, link *launch.Link, gate *admission.Gate, caller string) error {
	peer, err := registry.Peer(conn)
	run, runErr := gate.Run(ctx, caller)
	if err := cmp.Or(err, runErr); err != nil || run.State != admission.StatePaused || !s.peers.isNested(peer) {
		return err
	}
	return gate.Supervision().Hold(ctx, func() {
		// It may have been frozen since it asked, and must then not keep the lock.
		_ = conn.SetDeadline(time.Now().Add(100 * time.Millisecond))
		if link.Send(protocol.Reply{Held: true}) == nil && link.Receive(new(protocol.Request)) == nil {
			_ = conn.SetDeadline(time.Now().Add(freezeLimit))
			_ = link.Receive(new(protocol.Request)) // until it hangs up
		}
	})
}
