package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/starts"
)

// Linux gives a tree one listener, so the first run on the way down that needs its
// starts checked serves those of every run inside it. The outermost supervisor
// judges them all, as only it has the store and knows the nested runs.

// startsService has the kernel bring each start to the gate, if the run's rules need that.
func (s *supervision) startsService() (none service, err error) {
	if s.gate.Store != nil {
		s.judge = starts.NewJudge(s.work, s.gate.Store, &s.peers, agents.KnownTools)
	}
	needed, err := s.needsStartsChecked()
	switch {
	case err != nil || !needed:
		return none, err
	case s.Sidecar != nil:
		parent, _ := control.FindParentRun(s.work, admission.Paths{}) // in doubt, the launch is refused
		if parent == nil || parent.ID != s.ID || !parent.StartsChecked {
			err = fmt.Errorf("the starts of run %s cannot be checked through a sidecar: leave out --serve-sock", s.ID)
		}
		return none, err
	case s.judge == nil:
		s.decider = outerJudge(s.Enclosing)
	default:
		s.decider, err = s.judge, s.judge.Read(s.work)
		s.peers.checkStarts(s.ID)
	}
	if s.StartsChecked {
		return none, err
	}
	return none, cmp.Or(err, s.trapStarts())
}

// needsStartsChecked also goes by the rules that the run has inherited or was adopted with.
func (s *supervision) needsStartsChecked() (bool, error) {
	if s.Policy.CommandCheck != "" {
		return s.Policy.CommandCheck == policy.CheckKernel || s.StartsChecked, nil
	}
	standing, err := s.gate.Standing(s.work, s.ID)
	inherited := policy.Policy{Deny: standing.Deny, Ask: standing.Ask, CommandCheck: standing.CommandCheck}
	return agents.CommandCheck(inherited) == policy.CheckKernel, err
}

// judgeCommand holds the command itself to the rules, before there is a process.
// The loop could not answer its guard while a fork waited for an approval.
func (s *supervision) judgeCommand() event {
	start, err := starts.Ahead(s.Exec)
	if err != nil || start.Errno != 0 {
		return event{kind: commandAllowed} // the start will fail, and say why
	}
	err = s.decider.Decide(s.work, start, func(sentence string) { go s.warn("%s", sentence) })
	if err == nil {
		return event{kind: commandAllowed}
	}
	_ = s.look(s.work, nil) // the loop hears first of any kill or pause
	denial, _ := errors.AsType[*admission.Error](err)
	if denial != nil && (denial.Code == admission.CodeUnavailable || denial.Code == admission.CodePaused) {
		return event{kind: startDeferred}
	}
	return event{kind: startDenied, err: err}
}

// rereadRules makes a change to the rules bind the next start.
func (s *supervision) rereadRules(ctx context.Context) error {
	if s.judge != nil || s.decider == nil {
		return s.judge.Reread(ctx)
	}
	_, err := protocol.CallParent(ctx, s.Enclosing, protocol.Request{Reread: true})
	return err
}

// judgeNested decides a start for a nested supervisor, which may ask only about its own tree.
func (s *supervision) judgeNested(ctx context.Context, conn net.Conn, link *launch.Link, start starts.Start) error {
	peer, err := registry.Peer(conn)
	if err != nil || start.Process != peer && !slices.Contains(slices.Collect(registry.Lineage(start.Process)), peer) {
		return cmp.Or(err, errors.New("the process has left its run's tree, so its rules are unknown"))
	}
	if len(start.Programs) == 0 && start.Unread == "" {
		return errors.New("the start names no program")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return s.judge.Decide(ctx, start, func(sentence string) {
		_ = conn.SetDeadline(time.Time{})
		_ = link.Send(protocol.Reply{Waiting: sentence}) // the read below fails too
		go func() {
			_ = link.Receive(new(protocol.Request)) // until it hangs up
			cancel()
		}()
	})
}

// An outerJudge is the judge of the outermost supervisor, whose gate socket it names.
type outerJudge string

func (outerJudge) Passes(starts.Start) bool { return false }

func (o outerJudge) Decide(ctx context.Context, start starts.Start, waiting func(string)) error {
	start = start.Cut(protocol.MaxMessage / 8 / max(1, len(start.Programs))) // leaves room for escaping
	call, err := protocol.DialParent(ctx, string(o), protocol.Request{Start: &start})
	if err != nil {
		return err
	}
	defer call.Close()
	_ = call.Link.SetDeadline(time.Time{}) // if that supervisor freezes, its guard ends both it and us
	for {
		r, err := call.Receive()
		if err != nil || r.Waiting == "" {
			return err
		}
		waiting(r.Waiting)
	}
}
