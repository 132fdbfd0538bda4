package supervise

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A step is what a waiting supervisor does next, once the run is not paused.
type step int

const (
	awaitEvent step = iota
	askToStart
	checkCommand
	startNow
)

// An attempt is one start of the command.
type attempt struct {
	*procgroup.Tree
	began   time.Time
	healthy atomic.Bool // a check has passed
}

// claimAdmitsStart reports whether the first start is admitted in the commit
// that takes the run. That cannot wait for an approval, and Attach has none.
func (s *supervision) claimAdmitsStart() bool {
	return s.Tool == "" || !s.Attach && s.ApprovalWait == 0
}

func (s *supervision) takeStep() {
	next := s.next
	s.next = awaitEvent
	ask := func(question func() event) {
		s.chores.RLock()
		go func() {
			defer s.chores.RUnlock()
			s.post(question())
		}()
	}
	switch {
	case next == askToStart:
		ask(s.admitStart)
	case next == checkCommand && s.decider != nil:
		ask(s.judgeCommand)
	case next != awaitEvent:
		s.start()
	}
}

// admitStart asks the gate whether the command may start, and returns the answer.
func (s *supervision) admitStart() event {
	_ = s.mendAgents() // an agent that then lacks the hook is stopped, with the cause
	if s.Tool == "" {  // the run need only be live and not paused
		if s.look(s.work, nil) != nil {
			return event{kind: startDeferred}
		}
		return event{kind: startAllowed}
	}
	call := admission.Request{Run: s.ID, Tool: s.Tool}
	decision, err := s.gate.Admit(s.work, call)
	if err == nil {
		decision, err = s.gate.Await(s.work, call, decision)
	}
	if decision.Allowed {
		s.unusedAllow.Store(&decision.CallID)
		return event{kind: startAllowed}
	}
	// The loop hears first of any kill or pause, which says more than a denial does.
	_ = s.look(s.work, nil)
	if decision.Code == admission.CodeUnavailable || decision.Code == admission.CodePaused {
		return event{kind: startDeferred} // a lasting outage ends the run through its lease
	}
	message := fmt.Sprintf("the start of the command as tool %s is denied: %s", s.Tool, decision.Code)
	if decision.Note != "" {
		message += "; " + decision.Note
	}
	return event{kind: startDenied, err: cmp.Or(err, protocol.GateError(decision.Code, message))}
}

// withholdStart records an allowed start that the run's end overtook.
func (s *supervision) withholdStart() {
	id := s.unusedAllow.Load()
	if id != nil {
		_ = s.gate.Withhold(context.Background(), s.ID, s.Tool, *id) // else the evidence errs towards "it ran"
	}
}

// start begins an attempt. A restart that cannot be executed counts as one that failed.
func (s *supervision) start() {
	first := s.report.StartedAt.IsZero()
	if first {
		s.guard.Put(protocol.Update{Starting: true})
		s.guard.Flush() // the link is all but empty, so this cannot block
	} else {
		s.report.Restarts++
		s.progress.update(func(p *outcome.Progress) { p.Restarts, p.Restarted = s.report.Restarts, time.Now().UTC() })
	}
	s.unusedAllow.Store(nil)
	command := s.Exec
	if !s.Collects {
		command.Step.Announce = s.publishLeader
	}
	tree, err := procgroup.Own(command)
	if err != nil {
		s.startFailed(err)
		return
	}
	s.phase = running
	s.current = &attempt{Tree: tree, began: time.Now()}
	s.pause.applied = false
	s.active.Store(s.current)
	s.publish()
	if first {
		s.report.StartedAt = time.Now().UTC()
	}
	if !s.Restart.Enabled() {
		s.letGo(tree)
	}
	started := protocol.Started{Entry: s.entry, Socket: s.socket(), Secret: s.secret, Deadline: s.Until}
	s.guard.Put(protocol.Update{Started: &started})
}

// publishLeader puts a command in the registry before it runs. A guard that collects
// no orphans would have no other way to find it, if we died as it began.
func (s *supervision) publishLeader(pid int) {
	s.entry.Tree.Leader, _ = procgroup.Identify(pid) // if it has died, the start fails
	s.peers.record.Update(s.entry)
}

func (s *supervision) startFailed(err error) {
	if !s.report.StartedAt.IsZero() {
		s.report.CommandExitCode, s.report.Signal = new(outcome.ExitStatus(err)), ""
		if s.mayRestart() {
			go s.warn("the restart failed, and will be tried again: %v", err) // standard error may be a full pipe
			s.noteExit(0)
			backOff(s, event{})
			return
		}
	}
	s.failLaunch(err)
}

// failLaunch ends the run because its command cannot start.
func (s *supervision) failLaunch(err error) {
	if s.report.StartedAt.IsZero() {
		s.guard.Put(protocol.Update{Refused: protocol.ToWire(err)})
	}
	s.end(protocol.LaunchFailed(err))
}

// mayRestart reports whether another attempt follows the one that the report describes.
func (s *supervision) mayRestart() bool {
	r, last := s.Restart, s.report
	failed := last.CommandExitCode == nil || *last.CommandExitCode != 0
	wanted := (r.Always || r.OnFailure && failed) && (r.Limit == 0 || last.Restarts < r.Limit)
	return wanted && last.Stopped() && s.ending == nil && !s.noRestart
}

// letGo gives up what was kept only to start the command with.
func (s *supervision) letGo(tree *procgroup.Tree) {
	s.ReleaseStreams()
	group := s.Exec.JoinGroup
	if group != 0 && tree.Handle().Containment != procgroup.Group && protocol.InLeadersGroup(group) {
		leaveSession(group)
	}
}

// leaveSession keeps Ctrl-Z harmless where no shell could undo it, as under
// "ssh -t host command". The kernel stops a process group only if some member's
// parent is elsewhere in its session, and we would be that parent.
func leaveSession(through int) {
	// The leader of a group may not start a session.
	if syscall.Setpgid(0, through) == nil {
		if _, err := syscall.Setsid(); err != nil {
			_ = syscall.Setpgid(0, 0)
		}
	}
}
