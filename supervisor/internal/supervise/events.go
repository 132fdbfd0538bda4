package supervise

import (
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A phase is where a supervisor is in its life:
//
//	waiting → running → clearing → waiting → …
//	   ↓
//	finishing → done
//
// A tree leaves only through clearing, so nothing is reported as stopped before
// Tree.Stop has returned. Once the run is to end, waiting lasts no time.
type phase int

const (
	waiting   phase = iota // there is no tree: before the start or a restart
	running                // the command runs, or is frozen
	clearing               // its tree is being stopped
	finishing              // the outcome is stored, and the clean-up commands run
	done
)

// An eventKind says what happened. Its comment names the event's fields that are set.
type eventKind int

const (
	pinged       eventKind = iota // somebody wants to know that the loop is alive
	stopOrdered                   // end
	standingRead                  // standing; and answer, if somebody waits for the tree to match it
	idleTooLong
	interrupted // the user pressed Ctrl-C
	signalled   // signal, toGroup
	continued   // job control may have woken a frozen tree
	backoffOver
	startAllowed
	commandAllowed // by the rules
	startDeferred  // the gate cannot allow a start now, but may later
	startDenied    // err
	leaderExited
	treeCleared  // result
	pauseChanged // err
	finished     // report
	eventKinds
)

// An event is anything that the loop acts on.
type event struct {
	kind     eventKind
	end      protocol.Ending
	standing admission.Standing
	answer   chan<- error
	signal   syscall.Signal
	toGroup  bool
	result   procgroup.Result
	report   outcome.Report
	err      error
	// handled, if set, is closed once the loop has acted.
	handled chan struct{}
}

// transitions says what each event does in each phase. After every event,
// advance takes whatever step has become possible.
var transitions = [eventKinds][done]func(*supervision, event){
	//              waiting, running, clearing, finishing
	pinged:         {ignore, ignore, ignore, ignore},
	stopOrdered:    {onStop, onStop, onStop, ignore},
	standingRead:   {onStanding, onStanding, onStanding, ignore},
	idleTooLong:    {ignore, onIdle, ignore, ignore},
	interrupted:    {complete, forbidRestart, forbidRestart, ignore},
	signalled:      {answerSuspend, passSignal, passSignal, answerSuspend},
	continued:      {ignore, recheckPause, ignore, ignore},
	backoffOver:    {wantAdmission, ignore, ignore, ignore},
	startAllowed:   {wantCheck, ignore, ignore, ignore},
	commandAllowed: {wantStart, ignore, ignore, ignore},
	startDeferred:  {backOff, ignore, ignore, ignore},
	startDenied:    {refuseStart, ignore, ignore, ignore},
	leaderExited:   {ignore, onExit, ignore, ignore},
	treeCleared:    {ignore, ignore, onCleared, ignore},
	pauseChanged:   {onPauseChanged, onPauseChanged, onPauseChanged, ignore},
	finished:       {ignore, ignore, ignore, onFinished},
}

func ignore(*supervision, event) {}

func onStop(s *supervision, e event) {
	if s.CutInput && (e.end.Reason == outcome.Completed || e.end.Reason == outcome.Signalled) {
		e.end.Detail = outcome.ClientLeft
	}
	s.end(e.end)
}

func onStanding(s *supervision, e event) {
	s.pause.want(e.standing.Paused)
	if e.answer != nil {
		s.pause.applied = false // something may have woken the tree
		s.pause.waiters = append(s.pause.waiters, e.answer)
	}
	end := protocol.EndingOf(e.standing)
	switch {
	case end != nil:
		end.Now = e.standing.Hurried
		end.Committed = e.standing.Over == admission.CodeKilled
		s.end(s.explain(*end))
	case s.Tool != "" && e.standing.Clipped(s.Tool):
		s.end(protocol.Ending{Reason: outcome.Clipped, Detail: "tool " + s.Tool + " was clipped"})
	}
}

func onIdle(s *supervision, _ event) {
	if !s.pause.wanted {
		s.end(protocol.Ending{Reason: outcome.Idle, Detail: "no progress for " + s.IdleTimeout.String()})
	}
}

func complete(s *supervision, _ event) { s.end(protocol.Ending{Reason: outcome.Completed}) }

func forbidRestart(s *supervision, _ event) { s.noRestart = true }

// passSignal drops errors, which mean that the process has just exited.
func passSignal(s *supervision, e event) {
	switch {
	case !e.toGroup:
		_ = s.current.Signal(e.signal)
	case e.signal != syscall.SIGCONT || !s.pause.wanted:
		_ = s.current.SignalGroup(e.signal)
	}
	answerSuspend(s, e)
}

// answerSuspend lets the guard, which waits for this, suspend itself after Ctrl-Z.
func answerSuspend(s *supervision, e event) {
	if e.signal == syscall.SIGTSTP {
		s.guard.Put(protocol.Update{Suspended: syscall.SIGTSTP})
	}
}

func recheckPause(s *supervision, _ event) { s.pause.applied = false }

func wantAdmission(s *supervision, _ event) { s.next = askToStart }

func wantCheck(s *supervision, _ event) { s.next = checkCommand }

func wantStart(s *supervision, _ event) { s.next = startNow }

func refuseStart(s *supervision, e event) { s.failLaunch(e.err) }

// Restarts back off from the first delay to the last, doubling. An attempt that
// outlasts the last starts that afresh.
const firstBackoff, lastBackoff = 100 * time.Millisecond, outcome.Settled

func backOff(s *supervision, _ event) {
	s.backoff = min(max(2*s.backoff, firstBackoff), lastBackoff)
	time.AfterFunc(s.backoff, func() { s.post(event{kind: backoffOver}) })
}

func onExit(s *supervision, e event) {
	if s.Restart.Enabled() {
		s.clear() // whether this is the end depends on the exit status
	} else {
		complete(s, e)
	}
}

func onCleared(s *supervision, e event) {
	protocol.AddStop(&s.report, s.current.Handle().Containment, e.result)
	if time.Since(s.current.began) > lastBackoff {
		s.backoff = 0
	}
	s.phase, s.last, s.current = waiting, s.current, nil
	if s.Exec.Foreground { // so Ctrl-C went to the command alone
		s.noRestart = s.noRestart || s.report.CommandExitCode != nil && *s.report.CommandExitCode == 128+int(syscall.SIGINT)
		s.guard.Put(protocol.Update{Cleared: true})
	}
	if s.mayRestart() {
		s.noteExit(time.Since(s.last.began))
		backOff(s, e)
	} else {
		complete(s, e)
	}
}

func onPauseChanged(s *supervision, e event) {
	s.pause.cancel, s.pause.err = nil, e.err
	if s.phase == running && !s.pause.frozen {
		s.active.Store(s.current)
	}
}

func onFinished(s *supervision, e event) { s.phase, s.report = done, e.report }
