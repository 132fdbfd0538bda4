// Package supervise is the supervisor process: the command's parent, which
// holds the run's lease, serves its sockets and stops its tree.
package supervise

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/logfile"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/rungate"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/starts"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A supervision is the state of the supervisor process. The goroutine in loop
// owns it and never blocks. Other goroutines do the slow work, and post events.
type supervision struct {
	// Fixed before the loop starts.
	*protocol.Plan
	guard    protocol.Outbox
	gate     *rungate.Gate
	recorder *recorder.Recorder
	log      *logfile.Log // nil unless detached
	traps    traps
	judge    *starts.Judge  // nil without the store
	decider  starts.Decider // nil unless the job's starts are checked
	secret   string
	granted  time.Time // when the lease was asked for
	events   chan event
	// work ends when the run is to stop, and grace when the stop is to hurry or is over.
	work, grace       context.Context
	endWork, endGrace context.CancelFunc
	// cleaning ends when an enclosing run can wait for OnStop no longer.
	cleaning   context.Context
	endCleanup context.CancelCauseFunc
	// sparers asks the supervisors above to spare this one, the first time that it is called.
	sparers func() []sparer

	// Safe for any goroutine.
	peers    peers
	spared   sparedRuns
	metering metering
	confined confinements
	hooked   hooked
	reached  memo[reachedHost]
	progress progress
	stopped  latch
	finished chan struct{} // closed when the loop has ended
	// unusedAllow is the id of the call that allowed a start which has not happened yet.
	unusedAllow atomic.Pointer[string]
	// active is the attempt that health and idle checks judge. It is nil while
	// nothing runs, or the run is paused.
	active atomic.Pointer[attempt]
	// sick is why the latest health check has not passed, or nil.
	sick atomic.Pointer[error]
	// looking keeps standings in order on their way to the loop.
	looking sync.Mutex
	// claiming is read-locked while a nested run is being made.
	claiming sync.RWMutex
	// chores is read-locked during a probe, a notifier, a model request or the
	// admission of a start, all of which end with work.
	chores sync.RWMutex

	// The loop's own.
	phase     phase
	next      step
	entry     registry.Entry
	report    outcome.Report
	ending    *protocol.Ending // set once the run is to stop
	current   *attempt
	last      *attempt // the latest that was cleared
	noRestart bool
	backoff   time.Duration
	pause     pause
}

func newSupervision(p *protocol.Plan, guard *launch.Link) *supervision {
	s := &supervision{Plan: p, guard: protocol.Outbox{Link: guard}, report: p.NewReport(), events: make(chan event, 16)}
	s.report.Proved = true // until something starts
	s.stopped.set = make(chan struct{})
	s.finished, s.progress.changed = make(chan struct{}), make(chan struct{}, 1)
	s.work, s.endWork = context.WithCancel(context.Background())
	s.grace, s.endGrace = context.WithCancel(context.Background())
	s.cleaning, s.endCleanup = context.WithCancelCause(context.Background())
	s.sparers = sync.OnceValue(s.askToBeSpared)
	s.spared.runs = map[procgroup.Identity]sparedRun{}
	return s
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

// post hands an event to the loop, unless that has ended.
func (s *supervision) post(e event) {
	select {
	case s.events <- e:
	case <-s.finished:
	}
}

func stopFor(reason outcome.Reason, detail string) event {
	return event{kind: stopOrdered, end: protocol.Ending{Reason: reason, Detail: detail}}
}

// loop turns all that happens into events, until the run is done.
func (s *supervision) loop(orders <-chan protocol.Order, signals <-chan os.Signal) {
	alarm := s.Until.Alarm()
	for s.phase != done {
		var exited, handleChanged <-chan struct{}
		var suspended <-chan syscall.Signal
		if s.phase == running {
			exited, handleChanged, suspended = s.current.Exited(), s.current.HandleChanged(), s.current.Suspended()
		}
		e := event{kind: pinged}
		select {
		case e = <-s.events:
		case o, open := <-orders:
			if open {
				e = s.eventOf(o)
			} else {
				orders = nil
				e = stopFor(outcome.GuardLost, "the process that started the run died")
			}
		case sig := <-signals:
			e = event{kind: stopOrdered, end: protocol.Ending{Reason: outcome.Signalled, Signal: sig.(syscall.Signal)}}
		case <-exited:
			e = event{kind: leaderExited}
		case <-handleChanged:
			s.publish()
		case sig := <-suspended:
			s.guard.Put(protocol.Update{Suspended: sig})
		case <-alarm:
		}
		// The alarm does not count time asleep. Pings bring us here often enough for that.
		if s.Until.Passed() {
			s.handle(stopFor(outcome.DeadlinePassed, ""))
		}
		s.handle(e)
		s.advance()
	}
}

// eventOf returns the event that an order stands for. It answers a ping.
func (s *supervision) eventOf(o protocol.Order) event {
	switch {
	case o.Stop != nil:
		return event{kind: stopOrdered, end: *o.Stop}
	case o.Continued:
		return event{kind: continued}
	case o.Interrupted:
		return event{kind: interrupted}
	case o.Signal != 0:
		return event{kind: signalled, signal: o.Signal}
	case o.GroupSignal != 0:
		return event{kind: signalled, signal: o.GroupSignal, toGroup: true}
	}
	s.guard.Put(protocol.Update{})
	return event{kind: pinged}
}

func (s *supervision) handle(e event) {
	transitions[e.kind][s.phase](s, e)
	if e.handled != nil {
		close(e.handled)
	}
}

// advance takes whatever step the state now allows.
func (s *supervision) advance() {
	if s.phase == waiting && s.ending == nil && !s.pause.wanted {
		s.takeStep()
	}
	s.applyPause()
	if s.phase == waiting && s.ending != nil {
		s.phase = finishing
		s.endGrace()
		go s.finish(s.report, *s.ending, s.last)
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
	s.DiscardInput()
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
	s.guard.Put(protocol.Update{Stopping: &e})
}

// clear stops the current attempt's tree.
func (s *supervision) clear() {
	s.phase = clearing
	s.active.Store(nil)
	s.progress.update(func(p *outcome.Progress) { p.Healthy = false })
	s.pause.interrupt()
	tree, reason, final := s.current, outcome.Completed, s.ending != nil
	if final {
		reason = s.ending.Reason
	}
	go func() {
		if final {
			s.recorder.AwaitClosed(s.grace, tree.Tree)
		}
		s.post(event{kind: treeCleared, result: s.stopTree(tree, reason)})
	}()
}

// finish records the outcome, then announces it, then cleans up.
func (s *supervision) finish(report outcome.Report, end protocol.Ending, last *attempt) {
	// A probe or a notifier may leave processes, which fall to us when it ends.
	s.chores.Lock()
	report.Proved = report.Proved && (last == nil || last.Empty())
	s.chores.Unlock()
	s.awaitClaims()
	s.withholdStart()
	protocol.AddError(&report, "some of the programs that were started are not recorded", s.judge.Flush())
	if s.OnStop != "" {
		s.announceCleanup()
	}
	if s.Restart.Enabled() {
		s.ReleaseStreams() // kept until now for the next attempt
	}
	if s.log != nil {
		report.LogBytesDropped = s.log.Close()
	}
	s.peers.record.Release()
	saveBack := func() { protocol.AddError(&report, "what an agent saved is not in its own home yet", s.mendAgents()) }
	if s.Confinement() != nil { // its report must tell of the settings among that
		saveBack()
		cleanup.Review(s.Plan, &report)
	}
	report.FailedOn = s.failedOn(report)
	s.recorder.Conclude(&report, end)
	s.stopped.release(report)
	if s.OnStop != "" || s.Agents != nil {
		s.guard.Put(protocol.Update{Stopped: new(report)}) // a copy, as it is sent while they run
	}
	if s.Confinement() == nil {
		saveBack()
	}
	cleanup.AfterStop(s.cleaning, s.Plan, &report, s.recorder)
	s.post(event{kind: finished, report: report})
}

// publish updates the registry, for whoever may have to stop the tree without us.
func (s *supervision) publish() {
	keepers := s.entry.Tree.Keepers
	s.entry.Tree = s.current.Handle()
	s.entry.Tree.Keepers = keepers
	s.peers.record.Update(s.entry)
}

// warn tells the user of a failure that does not end the run.
func (s *supervision) warn(format string, args ...any) {
	fmt.Fprintf(s.Exec.Stderr, "deadbolt: "+format+"\n", args...)
}
