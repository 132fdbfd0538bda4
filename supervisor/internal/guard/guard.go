// Package guard is the guard process. It starts the supervisor, pings it, and
// stops the tree if the supervisor dies or freezes.
package guard

import (
	"cmp"
	"context"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/supervise"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

const (
	// A supervisor that misses this many pings in a row is taken for frozen.
	// Counting pings leaves out the time for which the guard itself was stopped.
	missedPings = 4
	// longestSilence is what they add up to, unless the lease is shorter.
	longestSilence = 10 * time.Second
	// urgentPing is their pace once a stop is due.
	urgentPing = 300 * time.Millisecond
	// launchPing is their pace while the supervisor may be waiting for the store.
	launchPing = 2500 * time.Millisecond
)

// A guard watches a supervisor, and stops its tree if it dies or freezes.
type guard struct {
	plan       *protocol.Plan
	backstop   procgroup.Guard
	supervisor procgroup.Identity
	link       *launch.Link
	reports    chan<- protocol.Update

	// What the supervisor has told us, and what we have told it.
	began    time.Time // zero until the command may have run
	started  *protocol.Started
	stopping *protocol.Ending
	ordered  *protocol.Ending
	stopped  *outcome.Report
	done     bool
}

// Run carries out a plan in this process, and closes reports at the end.
// Nothing starts until catching is closed: without its signal handlers, a SIGTERM
// would leave the supervisor with no guard.
func Run(shared *protocol.Plan, catching <-chan struct{}, orders <-chan protocol.Order, reports chan<- protocol.Update) {
	defer close(reports)
	p := *shared
	g := &guard{plan: &p, reports: reports}
	if err := g.launch(catching); err != nil {
		cleanup.Abandon(&p, err)
		reports <- protocol.Update{Refused: protocol.ToWire(err)}
		return
	}
	g.watch(orders)
	g.link.Close()
	reap(g.supervisor.PID)
	if !g.done {
		g.takeOver()
	}
}

func (g *guard) launch(catching <-chan struct{}) (err error) {
	p := g.plan
	if p.Guard, err = procgroup.Self(); err != nil {
		return err
	}
	if g.backstop, err = procgroup.NewGuard(p.Exec.Containment); err != nil {
		return err
	}
	p.Collects = g.backstop.Collects()
	sys := &syscall.SysProcAttr{Setpgid: !p.OwnSession(), Setsid: p.OwnSession()}
	pid, link, err := supervise.Helper().Start(sys, p.Files())
	if err != nil {
		return err
	}
	g.link = link
	if g.supervisor, err = procgroup.Identify(pid); err != nil {
		link.Close() // with no plan, it exits
		reap(pid)
		return err
	}
	launch.ReserveThreads() // while the supervisor is loading
	if catching != nil {
		<-catching
	}
	g.send(protocol.Order{Plan: p})
	return nil
}

// send must not wait for a frozen supervisor, which the pings will catch.
func (g *guard) send(o protocol.Order) {
	_ = g.link.SetWriteDeadline(time.Now().Add(longestSilence))
	if g.link.Send(o) != nil {
		_ = g.supervisor.Signal(syscall.SIGKILL) // it may be gone already
	}
}

// watch returns when the supervisor has exited or been killed.
func (g *guard) watch(orders <-chan protocol.Order) {
	fromSupervisor := launch.Messages[protocol.Update](g.link)
	until := g.plan.Until
	alarm := until.Alarm()
	pace, unanswered := launchPing, 0
	pings := time.NewTicker(pace)
	defer pings.Stop()
	for {
		select {
		case o := <-orders:
			if o.Stop != nil && g.ordered == nil {
				g.ordered = o.Stop
			}
			if !g.done {
				g.send(o)
			}
		case n, open := <-fromSupervisor:
			if !open {
				return
			}
			unanswered = 0
			if g.hear(n); n.Started != nil {
				until = n.Started.Deadline
				alarm = until.Alarm()
			}
		case <-alarm:
		case <-pings.C:
			if unanswered++; unanswered > missedPings {
				_ = g.supervisor.Signal(syscall.SIGKILL) // the link then ends
			} else if !g.done {
				g.send(protocol.Order{Ping: true})
			}
		}

		want := min(longestSilence, g.plan.LeaseTTL) / (missedPings + 1)
		switch {
		case g.stopped == nil && (g.stopping != nil || g.ordered != nil || until.Passed()):
			want = min(want, urgentPing)
		case g.began.IsZero():
			want = launchPing
		}
		if want != pace {
			pace = want
			pings.Reset(pace)
		}
	}
}

func (g *guard) hear(n protocol.Update) {
	switch {
	case n == protocol.Update{}:
		return
	case n.Starting:
		g.began = cmp.Or(g.began, time.Now().UTC())
		return
	case n.Started != nil:
		g.started = n.Started
	case n.Stopping != nil:
		g.stopping = n.Stopping
	case n.Stopped != nil:
		g.stopped = n.Stopped
	case n.Done != nil:
		g.done = true
	}
	g.reports <- n
}

// takeOver finishes the work of a supervisor that is gone.
func (g *guard) takeOver() {
	p := g.plan
	entry := p.Entry(g.supervisor)
	end := protocol.Ending{Reason: outcome.SupervisorLost, Detail: "the supervisor died or stopped answering"}
	until, report := p.Until, p.NewReport()
	if g.started != nil {
		entry, until = g.started.Entry, g.started.Deadline
	}
	entry, _ = entry.Reload()
	if g.started != nil && g.stopped == nil {
		entry.Restore()
	}
	switch {
	case g.stopping != nil && g.stopping.Reason != outcome.Completed:
		end = *g.stopping
	case until.Passed():
		end = protocol.Ending{Reason: outcome.DeadlinePassed}
	case g.ordered != nil:
		end = *g.ordered
	}
	g.reports <- protocol.Update{Stopping: &end}

	rec := recorder.Open(p, entry)
	defer rec.Close()
	grace := p.Grace
	if end.Now || g.stopped != nil {
		grace = 0
	}
	report.StoppingAt = time.Now().UTC()
	if g.stopped == nil {
		rec.CloseGate(end)
	}
	tree := g.backstop.Inherit(g.supervisor, entry.Tree)
	result := tree.Stop(context.Background(), grace)

	if g.stopped != nil { // only the clean-up commands were left, and may have run
		report = *g.stopped
		if p.OnStop != "" {
			report.OnStop = &outcome.OnStop{Error: "the supervisor was lost while it ran"}
			rec.Record(&report)
		}
		cleanup.Tidy(p, &report)
	} else {
		report.StartedAt = g.began
		protocol.AddStop(&report, tree.Handle().Containment, result)
		rec.Conclude(&report, end)
		cleanup.AfterStop(p, &report, rec)
	}
	if g.began.IsZero() && end.Reason == outcome.SupervisorLost {
		g.reports <- protocol.Update{Refused: &protocol.Error{Message: "the supervisor died during the launch"}}
	}
	g.reports <- protocol.Update{Done: &report}
}

// reap waits for a helper that has closed its link, and so is exiting.
func reap(pid int) {
	for {
		if _, err := syscall.Wait4(pid, nil, 0, nil); err != syscall.EINTR {
			return
		}
	}
}
