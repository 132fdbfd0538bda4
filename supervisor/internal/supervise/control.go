package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// serveControl returns once ctx has ended and every stop has had its answer.
func (s *supervision) serveControl(ctx context.Context, listener net.Listener) error {
	var answering sync.WaitGroup
	defer answering.Wait()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for {
		conn, err := listener.Accept()
		if err != nil {
			// Short of descriptors, most likely. Meanwhile a kill stops the tree by force.
			if !protocol.Sleep(ctx, 10*time.Millisecond) {
				return nil
			}
			continue
		}
		answering.Go(func() {
			defer conn.Close()
			link := launch.NewLink(conn, protocol.MaxMessage)
			_ = conn.SetReadDeadline(time.Now().Add(protocol.Timeout))
			defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
			var line jsontext.Value
			if link.Receive(&line) != nil {
				return
			}
			var r protocol.Reply
			req, err := protocol.DecodeRequest(line)
			if err == nil {
				r, err = s.answer(ctx, conn, link, req)
			}
			r.Version, r.Err = protocol.Version, protocol.ToWire(err)
			_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
			_ = link.Send(r) // the caller may have gone
		})
	}
}

func (s *supervision) answer(ctx context.Context, conn net.Conn, link *launch.Link, req protocol.Request) (r protocol.Reply, err error) {
	switch {
	case req.Stop != nil:
		end := protocol.Ending{Reason: outcome.Killed, Now: req.Stop.Now, Committed: req.Stop.Committed}
		if req.Stop.Reason == outcome.Halted || req.Stop.Reason == outcome.GuardLost {
			end.Reason = req.Stop.Reason
		}
		s.acknowledge(link, event{kind: stopOrdered, end: end})
		fallthrough
	case req.Await:
		<-s.stopped.set
		return protocol.Reply{Report: &s.stopped.report}, nil
	case req.Sync:
		s.acknowledge(link, event{kind: pinged})
		return s.sync(ctx)
	case req.Hook != "" || req.Watching:
		return r, s.hear(conn, req)
	case req.Heard:
		return protocol.Reply{Heard: s.hasHeard(conn)}, nil
	case req.Probe:
		s.probeNow()
		return r, nil
	case req.Who:
		return protocol.Reply{Parent: s.parentOf(conn)}, nil
	case req.End != nil:
		s.awaitClaims()
	}

	caller, inside := s.peers.runOf(conn)
	gate := s.gate.Store
	switch {
	case inside && req.Spare:
		s.sparers()
		err = s.spared.serve(conn, link)
	case inside && req.Confine != nil:
		r.Serves, err = s.noteConfinement(conn, req.Confine)
	case !inside || gate == nil:
		err = errors.New("the caller is not inside this run")
	case req.Kill != nil || req.Pause:
		r.Stop, err = s.narrow(context.WithoutCancel(ctx), conn, gate, caller, req)
	case req.Claim != nil:
		r.Claimed, err = s.claimNested(ctx, conn, caller, *req.Claim, req.ApprovalWait)
	case req.Reach != nil:
		r.Reached, err = s.decideReach(ctx, caller, *req.Reach)
	case req.Meter != nil:
		r.Meter, err = s.answerMeter(conn, link, caller, req.Meter)
	case req.Start != nil:
		err = s.judgeNested(ctx, conn, link, *req.Start)
	case req.Reread:
		err = s.judge.Reread(ctx)
	case req.Serves != nil:
		err = s.noteProxy(conn, req.Serves)
	case req.Hold:
		err = s.lendLock(ctx, conn, link, gate, caller)
	case req.Run != caller:
		err = fmt.Errorf("the caller is inside run %s, not %s", caller, req.Run)
	case req.Progress != nil:
		err = recordProgress(ctx, gate, caller, *req.Progress)
	case req.FailOn != nil:
		r.Failure, err = failureOf(ctx, gate, caller, *req.FailOn)
	case req.Pending:
		r.Pending, err = gate.Inbox(ctx, caller)
	case req.End != nil && caller != s.ID:
		_ = s.judge.Flush() // its starts come before its end; our own report has any error
		err = s.endNested(ctx, conn, gate, caller, *req.End)
	default:
		err = errors.New("the request asks for nothing that the caller may ask")
	}
	return r, err
}

// acknowledge tells the caller once the loop has acted on e, which shows that it is alive.
func (s *supervision) acknowledge(link *launch.Link, e event) {
	e.handled = make(chan struct{})
	s.post(e)
	select {
	case <-e.handled:
	case <-s.finished:
	}
	_ = link.Send(protocol.Reply{}) // the caller may have gone
}

// parentOf returns the run of a caller that has found us above it, or nil if it
// is certain that the caller is outside. One that cannot be traced is inside.
func (s *supervision) parentOf(conn net.Conn) *protocol.ParentRun {
	if s.gate.Store == nil { // the supervisor that has the store knows
		return nil
	}
	run, descends := s.peers.trace(conn)
	select {
	case <-s.stopped.set:
		if s.stopped.report.Stopped() { // what descends from us now is cleaning up
			run = ""
		}
	default:
	}
	if descends && run == "" {
		return nil
	}
	parent := &protocol.ParentRun{ID: cmp.Or(run, s.ID), Socket: s.socket(), StoreKey: s.StoreKey, Shared: s.Shared}
	parent.Metered = s.metering.Serves(parent.ID)
	parent.StartsChecked = s.peers.startsChecked(parent.ID)
	if !s.Shared {
		parent.Store = s.gate.Store.Paths()
	}
	return parent
}

// sync answers once the tree is frozen, thawed or gone, as the gate would have it.
func (s *supervision) sync(ctx context.Context) (protocol.Reply, error) {
	applied := make(chan error, 1)
	err := s.look(ctx, applied)
	if err == nil {
		select {
		case err = <-applied:
		case <-s.stopped.set:
		}
		err = cmp.Or(err, s.rereadRules(ctx))
	}
	if s.work.Err() != nil {
		<-s.stopped.set
		return protocol.Reply{Report: &s.stopped.report}, nil
	}
	return protocol.Reply{}, err
}
