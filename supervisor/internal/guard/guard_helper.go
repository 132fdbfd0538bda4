package guard

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/stoptree"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/supervise"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// The two names share no word, so that one kill by name does not take both.
func guardHelper() launch.Helper { return launch.Helper{Name: "deadbolt-guard", Main: guardMain} }

func init() {
	guardHelper().TakeOver()
	supervise.Helper().TakeOver()
}

// Elsewhere is guardRun in a process of its own, for a caller that has
// other children or will not stay.
func Elsewhere(p *protocol.Plan, orders <-chan protocol.Order, reports chan<- protocol.Update) {
	defer close(reports)
	files := p.Files()
	if p.Detach {
		files[0], files[1], files[2] = nil, nil, nil
	}
	pid, link, err := guardHelper().Start(&syscall.SysProcAttr{Setpgid: !p.Detach, Setsid: p.Detach}, files)
	if err != nil {
		cleanup.Abandon(p, err)
		reports <- protocol.Update{Refused: protocol.ToWire(err)}
		return
	}
	defer reap(pid)
	defer link.Close()
	guard, _ := procgroup.Identify(pid) // if this fails, so does the guard
	// Errors in sending are dropped: if the guard is gone, its news ends.
	_ = link.Send(protocol.Order{Plan: p})

	// A frozen guard would pass on neither orders nor the end.
	thaw := time.NewTicker(longestSilence / missedPings)
	defer thaw.Stop()
	var last *protocol.Started
	var awaited *protocol.Call // for the report, should the guard not live to pass it on
	finished := false
	for fromGuard := launch.Messages[protocol.Update](link); fromGuard != nil; {
		select {
		case <-thaw.C:
			if guard.Stopped() {
				_ = guard.Signal(syscall.SIGCONT)
			}
		case o := <-orders:
			_ = link.Send(o)
		case n, open := <-fromGuard:
			if !open {
				fromGuard = nil
				continue
			}
			if n.Started != nil && last == nil {
				awaited, err = protocol.Dial(context.Background(), n.Started.Entry.ControlSocket(), protocol.Request{Await: true})
				if err == nil {
					defer awaited.Close()
				}
			}
			if n.Started != nil {
				if last = n.Started; p.Detach {
					_ = link.Send(protocol.Order{Release: true})
				}
			}
			finished = finished || n.Done != nil || n.Refused != nil
			reports <- n
		}
	}
	switch {
	case finished:
	case last == nil:
		reports <- protocol.Update{Refused: protocol.ToWire(errors.New("the guard died during the launch"))}
	default: // the supervisor is stopping the tree, and we wait for it
		reports <- protocol.Update{Stopping: &protocol.Ending{Reason: outcome.GuardLost}}
		report, _ := stoptree.Stop(context.Background(), last.Entry, protocol.Ending{Reason: outcome.GuardLost}, func() {}, awaited.Report)
		reports <- protocol.Update{Done: &report}
	}
}

// guardMain is the main function of a guard that has a process of its own.
func guardMain(parent *launch.Link) {
	p := protocol.ReceivePlan(parent)
	if p == nil {
		return
	}
	if p.Detach {
		_ = launch.Release() // whoever reads them must not wait for the run
	}
	orders, reports := make(chan protocol.Order, 16), make(chan protocol.Update, 16)
	signals := protocol.StopSignals() // before there is a tree to lose
	go Run(p, nil, orders, reports)
	go func() {
		released := false
		for o := range launch.Messages[protocol.Order](parent) {
			if released = released || o.Release; !o.Release {
				orders <- o
			}
		}
		if !released {
			orders <- protocol.Order{Stop: &protocol.Ending{Reason: outcome.GuardLost, Detail: "the process that started the run died"}}
		}
	}()
	go func() {
		for sig := range signals {
			orders <- protocol.Order{Stop: &protocol.Ending{Reason: outcome.Signalled, Signal: sig.(syscall.Signal)}}
		}
	}()
	toParent := protocol.Outbox{Link: parent}
	defer toParent.Flush()
	for n := range reports {
		if n.Started != nil {
			_ = launch.Release(0, 1)
		}
		toParent.Put(n)
	}
}
