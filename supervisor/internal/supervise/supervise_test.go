package supervise

import (
	"context"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// inPhase returns a supervisor of a restarting run in the given phase, with a real
// process if the phase has one. Its loop is not running: the test is its owner.
func inPhase(t *testing.T, p phase) (*supervision, <-chan protocol.Update) {
	ours, theirs := net.Pipe()
	t.Cleanup(func() { ours.Close() })
	plan := &protocol.Plan{ID: "job", Attach: true, Restart: protocol.Restart{Always: true}}
	s := newSupervision(plan, launch.NewLink(ours, protocol.MaxMessage))
	s.phase, s.recorder = p, recorder.New(plan.Entry(procgroup.Identity{}), nil)
	if p == running || p == clearing {
		// Any other containment would make this process a subreaper.
		tree, err := procgroup.Own(procgroup.Command{Args: []string{"sleep", "20"}, Containment: procgroup.Group})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { tree.Stop(context.Background(), 0) })
		s.current = &attempt{Tree: tree, began: time.Now()}
	}
	if p == finishing {
		s.ending = &protocol.Ending{Reason: outcome.Halted}
	}
	s.pause.applied = true
	return s, launch.Messages[protocol.Update](launch.NewLink(theirs, protocol.MaxMessage))
}

// change describes how s differs from what inPhase made.
func change(s *supervision, before phase) string {
	var changes []string
	note := func(changed bool, word string) {
		if changed {
			changes = append(changes, word)
		}
	}
	note(s.phase != before, []string{"waiting", "running", "clearing", "finishing", "done"}[s.phase])
	if s.ending != nil && s.ending.Reason != outcome.Halted {
		note(true, string(s.ending.Reason))
		note(s.work.Err() == nil, "BUT STILL ADMITS")
	}
	note(s.next == askToStart, "asks")
	note(s.next == checkCommand, "checks")
	note(s.next == startNow, "starts")
	note(s.backoff > 0, "backs off")
	note(s.noRestart, "last attempt")
	note(s.pause.wanted, "pauses")
	note(!s.pause.applied, "rechecks")
	note(s.active.Load() != nil, "active")
	return strings.Join(changes, ", ")
}

func TestEachEventInEachPhase(t *testing.T) {
	killed := admission.Standing{Over: admission.CodeKilled, Reason: "killed"}
	tested := map[eventKind]bool{}
	for name, c := range map[string]struct {
		event
		want [done]string // waiting, running, clearing, finishing
	}{
		"ping":       {event{kind: pinged}, [...]string{"", "", "", ""}},
		"stop":       {stopFor(outcome.Killed, ""), [...]string{"killed", "clearing, killed", "killed", ""}},
		"live":       {event{kind: standingRead}, [...]string{"", "", "", ""}},
		"over":       {event{kind: standingRead, standing: killed}, [...]string{"killed", "clearing, killed", "killed", ""}},
		"idle":       {event{kind: idleTooLong}, [...]string{"", "clearing, idle", "", ""}},
		"Ctrl-C":     {event{kind: interrupted}, [...]string{"completed", "last attempt", "last attempt", ""}},
		"signal":     {event{kind: signalled, signal: syscall.SIGWINCH}, [...]string{"", "", "", ""}},
		"continued":  {event{kind: continued}, [...]string{"", "rechecks", "", ""}},
		"backed off": {event{kind: backoffOver}, [...]string{"asks", "", "", ""}},
		"allowed":    {event{kind: startAllowed}, [...]string{"checks", "", "", ""}},
		"checked":    {event{kind: commandAllowed}, [...]string{"starts", "", "", ""}},
		"deferred":   {event{kind: startDeferred}, [...]string{"backs off", "", "", ""}},
		"denied":     {event{kind: startDenied, err: admission.ErrDenied}, [...]string{"launch_failed", "", "", ""}},
		"exited":     {event{kind: leaderExited}, [...]string{"", "clearing", "", ""}},
		"cleared":    {event{kind: treeCleared}, [...]string{"", "", "waiting, backs off", ""}},
		"thawed":     {event{kind: pauseChanged}, [...]string{"", "active", "", ""}},
		"finished":   {event{kind: finished}, [...]string{"", "", "", "done"}},
		"survivors": {
			event{kind: treeCleared, result: procgroup.Result{Survivors: make([]procgroup.Process, 1)}},
			[...]string{"", "", "waiting, completed", ""},
		},
		"paused": {
			event{kind: standingRead, standing: admission.Standing{Paused: true}},
			[...]string{"pauses, rechecks", "pauses, rechecks", "pauses, rechecks", ""},
		},
	} {
		tested[c.kind] = true
		for p := range done {
			s, _ := inPhase(t, p)
			s.handle(c.event)
			if got := change(s, p); got != c.want[p] {
				t.Errorf("%s in phase %d: got %q, want %q", name, p, got, c.want[p])
			}
		}
	}
	if len(tested) != int(eventKinds) {
		t.Errorf("only %d of %d kinds of event are tested", len(tested), eventKinds)
	}
}

func TestAnAllowedStartWaitsOutAPause(t *testing.T) {
	s, _ := inPhase(t, waiting)
	s.handle(event{kind: standingRead, standing: admission.Standing{Paused: true}})
	s.handle(event{kind: commandAllowed})
	s.advance()
	if s.phase != waiting || s.next != startNow {
		t.Errorf("the phase is %d and the next step %d", s.phase, s.next)
	}
}

func TestCtrlZBetweenAttemptsIsAnswered(t *testing.T) {
	s, updates := inPhase(t, waiting)
	s.handle(s.eventOf(protocol.Order{GroupSignal: syscall.SIGTSTP}))
	s.guard.Flush()
	s.guard.Link.Close()
	if update := <-updates; update.Suspended != syscall.SIGTSTP {
		t.Errorf("update = %+v", update)
	}
}
