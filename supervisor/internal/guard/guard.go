// Package guard is the guard process. It starts the supervisor, pings it, and
// stops the tree if the supervisor dies or freezes.
package guard

import (
	"cmp"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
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
	heir       procgroup.Heir
	supervisor procgroup.Identity
	link       *launch.Link
	updates    chan<- protocol.Update
	seen       []procgroup.Identity // the descendants of a supervisor that we killed

	// What the supervisor has told us, and what we have told it.
	until    protocol.Deadline
	began    time.Time // zero until the command may have run
	started  *protocol.Started
	stopping *protocol.Ending
	ordered  *protocol.Ending
	stopped  *outcome.Report
	done     bool
}

// Run carries out a plan in this process, and closes updates at the end.
// After the first update, nothing starts until ready is closed. The caller may still
// lack its signal handlers, or have to pass that update on.
func Run(shared *protocol.Plan, ready <-chan struct{}, orders <-chan protocol.Order, updates chan<- protocol.Update) {
	defer close(updates)
	p := *shared
	g := &guard{plan: &p, until: p.Until, updates: updates}
	if err := g.launch(ready); err != nil {
		updates <- cleanup.Abandon(&p, err)
		return
	}
	g.watch(orders)
	g.link.Close()
	launch.Reap(g.supervisor.PID)
	if !g.done {
		g.takeOver()
	}
}

func (g *guard) launch(ready <-chan struct{}) (err error) {
	p := g.plan
	p.Guard, err = procgroup.Self()
	if err != nil {
		return err
	}
	g.heir, err = procgroup.NewHeir(p.Exec.Containment)
	if err != nil {
		return err
	}
	p.Collects = g.heir.Collects()
	sys := &syscall.SysProcAttr{Setpgid: !p.OwnSession(), Setsid: p.OwnSession()}
	pid, link, err := supervise.Helper().Start(sys, p.Files())
	if err != nil {
		return err
	}
	g.link = link
	g.supervisor, err = procgroup.Identify(pid)
	if err != nil {
		link.Close() // with no plan, it exits
		launch.Reap(pid)
		return err
	}
	g.updates <- protocol.Update{Launched: new(p.Entry(g.supervisor))}
	launch.ReserveThreads() // while the supervisor is loading
	<-ready
	g.send(protocol.Order{Plan: p})
	return nil
}

// send must not wait for a frozen supervisor, which the pings will catch.
func (g *guard) send(o protocol.Order) {
	_ = g.link.SetWriteDeadline(time.Now().Add(longestSilence))
	if g.link.Send(o) != nil {
		g.killSupervisor()
	}
}

// killSupervisor ends a supervisor that does not answer. If its orphans will not
// come to us, they are noted first: it may have frozen before it could tell of them.
func (g *guard) killSupervisor() {
	if !g.heir.Collects() {
		tree := procgroup.Find(g.plan.Entry(g.supervisor).Tree)
		_, _ = tree.Processes() // any that is missed may still be known from the registry
		g.seen = append(g.seen, tree.Handle().Seen...)
	}
	_ = g.supervisor.Signal(syscall.SIGKILL) // it may be gone already
}

// watch returns when the supervisor has exited or been killed.
func (g *guard) watch(orders <-chan protocol.Order) {
	fromSupervisor := launch.Messages[protocol.Update](g.link)
	alarm := g.until.Alarm()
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
		case u, open := <-fromSupervisor:
			if !open {
				return
			}
			unanswered = 0
			g.hear(u)
			if u.Started != nil {
				g.until = u.Started.Deadline
				alarm = g.until.Alarm()
			}
		case <-alarm:
		case <-pings.C:
			unanswered++
			if unanswered > missedPings {
				g.killSupervisor() // the link then ends
			} else if !g.done {
				g.send(protocol.Order{Ping: true})
			}
		}

		want := min(longestSilence, g.plan.LeaseTTL) / (missedPings + 1)
		switch {
		case g.stopped == nil && (g.stopping != nil || g.ordered != nil || g.until.Passed()):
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

func (g *guard) hear(u protocol.Update) {
	switch {
	case u == protocol.Update{}:
		return
	case u.Starting:
		g.began = cmp.Or(g.began, time.Now().UTC())
		return
	case u.Started != nil:
		g.started = u.Started
	case u.Stopping != nil:
		g.stopping = u.Stopping
	case u.Stopped != nil:
		g.stopped = u.Stopped
	case u.Done != nil:
		g.done = true
	}
	g.updates <- u
}
