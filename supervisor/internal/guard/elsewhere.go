package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/supervise"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func guardHelper() launch.Helper { return launch.Helper{Name: "deadbolt-guard", Main: guardMain} }

// TakeOver runs the guard or the supervisor, and exits, if this process was
// started as one of them.
func TakeOver() {
	guardHelper().TakeOver()
	supervise.Helper().TakeOver()
}

// Elsewhere is Run in a process of its own, for a caller that has
// other children or will not stay.
func Elsewhere(p *protocol.Plan, orders <-chan protocol.Order, updates chan<- protocol.Update) {
	defer close(updates)
	files := p.Files()
	if p.Detach {
		files[0], files[1], files[2] = nil, nil, nil
	}
	pid, link, err := guardHelper().Start(&syscall.SysProcAttr{Setpgid: !p.Detach, Setsid: p.Detach}, files)
	if err != nil {
		updates <- cleanup.Abandon(p, err)
		return
	}
	defer launch.Reap(pid)
	defer link.Close()
	guard, _ := procgroup.Identify(pid) // if this fails, so does the guard
	// Errors in sending are dropped: if the guard is gone, its updates end.
	_ = link.Send(protocol.Order{Plan: p})

	// A frozen guard would pass on neither orders nor the end.
	thaw := time.Tick(longestSilence / missedPings)
	var entry *registry.Entry
	var awaited *protocol.Call // for the report, should the guard not live to pass it on
	started, finished := false, false
	for fromGuard := launch.Messages[protocol.Update](link); fromGuard != nil; {
		select {
		case <-thaw:
			if guard.Stopped() {
				_ = guard.Signal(syscall.SIGCONT)
			}
		case o := <-orders:
			_ = link.Send(o)
		case u, open := <-fromGuard:
			if !open {
				fromGuard = nil
				continue
			}
			entry = cmp.Or(u.Launched, entry)
			if u.Started != nil && !started {
				awaited, err = protocol.Dial(context.Background(), entry.ControlSocket(), protocol.Request{Await: true})
				if err == nil {
					defer awaited.Close()
				}
			}
			if u.Started != nil {
				entry, started = &u.Started.Entry, true
				if p.Detach {
					_ = link.Send(protocol.Order{Release: true})
				}
			}
			finished = finished || u.Done != nil || u.Refused != nil
			updates <- u
		}
	}
	switch {
	case finished:
	case entry == nil:
		updates <- cleanup.Abandon(p, errDiedEarly)
	case !started: // the command may be running all the same
		updates <- protocol.Update{Refused: protocol.ToWire(fmt.Errorf("%w; %s", errDiedEarly, standIn(p, *entry, nil).Summary()))}
	default:
		updates <- protocol.Update{Stopping: &protocol.Ending{Reason: outcome.GuardLost}}
		updates <- protocol.Update{Done: new(standIn(p, *entry, awaited))}
	}
}

var errDiedEarly = errors.New("the guard died during the launch")

// guardMain is the main function of a guard that has a process of its own.
func guardMain(parent *launch.Link) {
	p := protocol.ReceivePlan(parent)
	if p == nil {
		return
	}
	if p.Detach {
		_ = launch.Release() // whoever reads them must not wait for the run
	}
	orders, updates := make(chan protocol.Order, 16), make(chan protocol.Update, 16)
	signals := protocol.StopSignals() // before there is a tree to lose
	told := make(chan struct{})
	go Run(p, told, orders, updates)
	go func() {
		released := false
		for o := range launch.Messages[protocol.Order](parent) {
			if o.Release {
				released = true
			} else {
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
	for u := range updates {
		if u.Started != nil {
			p.ReleaseStreams()
		}
		toParent.Put(u)
		if u.Launched != nil {
			toParent.Flush()
			close(told)
		}
	}
}
