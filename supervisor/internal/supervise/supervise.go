// Package supervise is the supervisor process: the command's parent, which
// holds the run's lease, serves its sockets and stops its tree.
package supervise

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/authority"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/logfile"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A phase is where a supervisor is in its life:
//
//	running ⇄ clearing → waiting → running …
//	            ↓           ↓
//	         recording → tidying → done
//
// Every way to recording goes through clearing, so nothing is reported as
// stopped before Tree.Stop has returned.
type phase int

const (
	running   phase = iota // the command runs, or is frozen
	clearing               // its tree is being stopped
	waiting                // there is no tree: before a start or a restart
	recording              // the outcome is being stored
	tidying                // the clean-up commands run
	done
)

// Restarts back off from the first delay to the last, doubling. An attempt that
// outlasts the last starts that afresh.
const firstBackoff, lastBackoff = 100 * time.Millisecond, 30 * time.Second

// A supervision is the state of the supervisor process. The goroutine in loop
// owns it and never blocks. Others get slow work from it, and hand it results
// through post.
type supervision struct {
	// Fixed before the loop starts.
	*protocol.Plan
	guard   protocol.Outbox
	gate    authority.Authority
	record  *registry.Record
	log     *logfile.Log // nil unless detached
	secret  string
	granted time.Time // when the lease was asked for
	events  chan func()
	// work ends when the run is to stop, and grace when the stop is to hurry or is over.
	work, grace       context.Context
	endWork, endGrace context.CancelFunc
	stopped, finished latch
	recorder          *recorder.Recorder
	peers             peers
	watcher           watcher
	// asides is read-locked while a probe or a notifier runs. They end with work.
	asides sync.RWMutex

	// Written by the loop and read by others.
	attempt atomic.Pointer[attempt] // nil while nothing runs, or the run is paused

	// The loop's own.
	phase       phase
	entry       registry.Entry
	report      outcome.Report
	ending      *protocol.Ending
	current     *attempt
	last        *attempt // the latest that was cleared
	exited      <-chan struct{}
	interrupted bool
	backoff     time.Duration
	restartDue  bool
	pause       pause
}

// An attempt is one start of the command.
type attempt struct {
	*procgroup.Tree
	began   time.Time
	healthy atomic.Bool // a check has passed
}

// A latch holds a report from the moment that it exists.
type latch struct {
	set    chan struct{}
	report outcome.Report
}

func (l *latch) release(report outcome.Report) {
	l.report = report
	close(l.set)
}

// post has the loop call f.
func (s *supervision) post(f func()) {
	select {
	case s.events <- f:
	case <-s.finished.set:
	}
}

func (s *supervision) tell(n protocol.Update) { s.guard.Put(n) }

func (s *supervision) loop(orders <-chan protocol.Order, signals <-chan os.Signal) {
	alarm := s.Until.Alarm()
	for s.phase != done {
		var handleChanged <-chan struct{}
		var suspended <-chan syscall.Signal
		if s.phase == running {
			handleChanged, suspended = s.current.HandleChanged(), s.current.Suspended()
		}
		exited := false
		select {
		case f := <-s.events:
			f()
		case o, open := <-orders:
			if !open {
				orders, o = nil, protocol.Order{Stop: &protocol.Ending{Reason: outcome.GuardLost, Detail: "the process that started the run died"}}
			}
			s.obey(o)
		case sig := <-signals:
			s.end(protocol.Ending{Reason: outcome.Signalled, Signal: sig.(syscall.Signal)})
		case <-s.exited:
			exited = true
		case <-handleChanged:
			s.publish()
		case sig := <-suspended:
			s.tell(protocol.Update{Suspended: sig})
		case <-alarm:
		}
		// Pings and the watcher bring us here often enough to notice sleep.
		if s.Until.Passed() {
			s.end(protocol.Ending{Reason: outcome.DeadlinePassed})
		}
		if exited {
			s.leaderExited()
		}
		s.advance()
	}
}

func (s *supervision) obey(o protocol.Order) {
	switch {
	case o.Ping:
		s.tell(protocol.Update{})
	case o.Stop != nil:
		s.end(*o.Stop)
	case o.Continued:
		s.pause.settled = false
	case o.Interrupted:
		if s.interrupted = true; s.phase == waiting {
			s.end(protocol.Ending{Reason: outcome.Completed})
		}
	case o.GroupSignal == syscall.SIGTSTP:
		if s.current != nil {
			_ = s.current.SignalGroup(syscall.SIGTSTP) // it may have just exited
		}
		s.tell(protocol.Update{Suspended: syscall.SIGTSTP}) // the guard waits for this, between attempts too
	case s.current == nil || o.GroupSignal == syscall.SIGCONT && s.pause.wanted:
	case o.Signal != 0:
		_ = s.current.Signal(o.Signal) // it may have just exited
	case o.GroupSignal != 0:
		_ = s.current.SignalGroup(o.GroupSignal)
	}
}

// end decides that the run stops. The first reason stays.
func (s *supervision) end(e protocol.Ending) {
	if e.Now {
		s.endGrace()
	}
	if s.ending != nil {
		return
	}
	s.ending = &e
	s.endWork() // admissions are denied from here on
	s.report.StoppingAt = time.Now().UTC()
	if s.phase == running {
		if e.Reason == outcome.Signalled && e.Signal != syscall.SIGTERM {
			_ = s.current.Signal(e.Signal) // it may have just exited
		}
		s.clear()
	}
	// With no process left, one commit does for the end and the outcome.
	if s.current != nil && !s.current.Empty() {
		s.recorder.CloseGate(e)
	}
	s.tell(protocol.Update{Stopping: &e})
}

func (s *supervision) leaderExited() {
	switch {
	case s.phase != running:
	case s.Restart.Enabled():
		s.clear() // whether this is the end depends on the exit status
	default:
		s.end(protocol.Ending{Reason: outcome.Completed})
	}
}

// clear stops the current attempt's tree.
func (s *supervision) clear() {
	s.phase, s.exited = clearing, nil
	s.attempt.Store(nil)
	s.pause.interrupt()
	tree := s.current
	go func() {
		result := tree.Stop(s.grace, s.Grace)
		s.post(func() { s.cleared(result) })
	}()
}

func (s *supervision) cleared(result procgroup.Result) {
	protocol.AddStop(&s.report, s.current.Handle().Containment, result)
	lasted := time.Since(s.current.began)
	s.phase, s.last, s.current = waiting, s.current, nil
	if s.ending != nil {
		return
	}
	if s.interrupted || !wanted(s.Restart, s.report) {
		s.end(protocol.Ending{Reason: outcome.Completed})
		return
	}
	if s.backoff = min(2*s.backoff, lastBackoff); s.backoff == 0 || lasted > lastBackoff {
		s.backoff = firstBackoff
	}
	time.AfterFunc(s.backoff, func() { s.post(func() { s.restartDue = true }) })
}

// wanted reports whether to start again after the attempt that last describes.
func wanted(r protocol.Restart, last outcome.Report) bool {
	failed := last.CommandExitCode == nil || *last.CommandExitCode != 0
	return last.Stopped() && (r.Always || r.OnFailure && failed) && (r.Limit == 0 || last.Restarts < r.Limit)
}

// advance takes whatever step the state now allows.
func (s *supervision) advance() {
	if s.phase == waiting && s.ending == nil && s.restartDue && !s.pause.wanted {
		s.restartDue = false
		s.report.Restarts++
		if err := s.start(); err != nil {
			s.end(protocol.LaunchFailed(err))
		}
	}
	s.settlePause()
	if s.phase == waiting && s.ending != nil {
		s.phase = recording
		s.endGrace()
		go s.conclude(s.report, *s.ending, s.last)
	}
}

// conclude records first and announces second.
func (s *supervision) conclude(report outcome.Report, end protocol.Ending, last *attempt) {
	// What a probe or a notifier could not stop has fallen to us once it has ended.
	s.asides.Lock()
	report.Proved = report.Proved && (last == nil || last.Empty())
	s.asides.Unlock()
	if s.Restart.Enabled() {
		_ = launch.Release(0, 1) // kept until now for the next attempt
	}
	if s.log != nil {
		report.LogBytesDropped = s.log.Close()
	}
	s.record.Release()
	s.recorder.Conclude(&report, end)
	s.stopped.release(report)
	s.post(func() { s.phase = tidying })
	if s.OnStop != "" || len(s.Finally) > 0 {
		s.tell(protocol.Update{Stopped: new(report)}) // a copy, as it is sent while they run
	}
	cleanup.AfterStop(s.Plan, &report, s.recorder)
	s.post(func() { s.phase, s.report = done, report })
}

// apply acts on what the gate says of the run.
func (s *supervision) apply(standing admission.Standing) {
	s.pause.want(standing.Paused)
	if end := protocol.EndingOf(standing); end != nil {
		stop := s.watcher.explain(*end)
		stop.Now, stop.Committed = standing.Hurried, standing.Over == admission.CodeKilled
		s.end(stop)
	} else if s.Tool != "" && standing.Clipped(s.Tool) {
		s.end(protocol.Ending{Reason: outcome.Clipped, Detail: "tool " + s.Tool + " was clipped"})
	}
}

// publish updates the registry, for whoever may have to stop the tree without us.
func (s *supervision) publish() {
	keepers := s.entry.Tree.Keepers
	s.entry.Tree = s.current.Handle()
	s.entry.Tree.Keepers = keepers
	s.record.Update(s.entry)
}
