// Package supervisor ties one run of the gate to one process tree, and sees to
// it that when either ends, so does the other.
//
// Begin with [Run], or with [Start] to keep hold of the job. [Kill] and package
// control act on runs that any process started. Package outcome has the reasons and
// exit statuses that a [Report] gives.
//
// A run has two helper processes, each of which stops the tree if the other is
// lost:
//
//	caller ── guard ── supervisor ── command ── its descendants
//
// Both are the calling program run again; they take over before its main
// function does. The caller is never made a subreaper, and its other children
// are never waited for. If it dies, the run stops.
package supervisor

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/guard"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/terminal"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func init() { guard.TakeOver() }

// A Job is a run that this process started.
type Job struct {
	cfg      Config
	plan     *protocol.Plan
	catching chan struct{} // closed once this process has its signal handlers
	orders   chan protocol.Order
	started  chan struct{}
	stopping chan struct{}
	done     chan struct{}

	first   protocol.Started // set before started is closed
	report  Report           // set before done is closed
	refusal error            // likewise
}

// Run starts a run and waits for its end. The error is that of [Start] or [Job.Wait].
func Run(ctx context.Context, cfg Config) (Report, error) {
	job, err := Start(ctx, cfg)
	if err != nil {
		return Report{}, err
	}
	return job.Wait()
}

// Start returns once the command runs. If ctx ends, the run is killed.
//
// The error is a [*procgroup.StartError] if the command cannot be executed, and
// an [*admission.Error] if the gate refused. See also [outcome.ExitStatus].
func Start(ctx context.Context, cfg Config) (*Job, error) {
	tty := terminal.Open()
	p, err := makePlan(ctx, cfg, tty)
	if err != nil {
		tty.Close()
		p.Meter.Close()
		cleanup.Abandon(p, err)
		return nil, err
	}
	j := &Job{
		cfg: cfg, plan: p, catching: make(chan struct{}),
		orders:  make(chan protocol.Order, 16),
		started: make(chan struct{}), stopping: make(chan struct{}), done: make(chan struct{}),
	}
	updates := make(chan protocol.Update, 16)
	if cfg.Dedicated && !p.Detach && procgroup.CanInherit() {
		go guard.Run(p, j.catching, j.orders, updates)
	} else {
		if cfg.Dedicated {
			procgroup.ReapChildren() // those that it kept across exec, and as init the orphans of strangers
		}
		go guard.Elsewhere(p, j.orders, updates)
	}
	go j.follow(ctx, tty, updates)

	select {
	case <-j.started:
	case <-j.done:
		if j.refusal != nil {
			return nil, j.refusal
		}
	}
	return j, nil
}

// NewID returns an id such as Start generates.
func NewID() string { return "run-" + strings.ToLower(rand.Text()[:10]) }

// ID returns the run's id.
func (j *Job) ID() string { return j.plan.ID }

// Client returns a client that is admitted as this run, through its socket.
func (j *Job) Client() *sidecar.Client {
	if j.plan.Sidecar != nil {
		return j.plan.Sidecar.Client()
	}
	client := protocol.GateClient(j.first.Socket)
	client.Run, client.AdmissionToken = j.plan.ID, j.first.Secret
	return client
}

// Stop begins a stop for the given reason, unless one has begun.
func (j *Job) Stop(reason outcome.Reason) {
	j.send(protocol.Order{Stop: &protocol.Ending{Reason: reason, Signal: syscall.SIGTERM}})
}

// Stopping is closed once the gate is closed and the tree is being stopped.
func (j *Job) Stopping() <-chan struct{} { return j.stopping }

// Wait returns the report once the run has ended. The error is [outcome.ErrUnconfirmed]
// unless [outcome.Report.Stopped]. A command that fails is not an error.
func (j *Job) Wait() (Report, error) {
	<-j.done
	if !j.report.Stopped() {
		return j.report, outcome.ErrUnconfirmed
	}
	return j.report, nil
}

func (j *Job) send(o protocol.Order) {
	select {
	case j.orders <- o:
	case <-j.done:
	}
}

// follow turns the guard's updates into the Job's state.
func (j *Job) follow(ctx context.Context, tty *terminal.Terminal, updates <-chan protocol.Update) {
	defer close(j.done)
	defer tty.Close()
	defer j.plan.Meter.Close()
	markStopping := sync.OnceFunc(func() { close(j.stopping) })
	defer markStopping()
	relay := newRelay(j, tty)
	close(j.catching)

	if j.cfg.DieWithParent {
		go j.watchParent()
	}
	cancelled := ctx.Done()
	for {
		select {
		case <-cancelled:
			cancelled = nil
			go j.Stop(outcome.Killed)
		case sig := <-relay.signals:
			relay.signal(sig.(syscall.Signal))
		case <-relay.looks:
			relay.look()
		case u, open := <-updates:
			switch {
			case !open:
				relay.finish(j.report)
				return
			case u.Started != nil:
				relay.started(u.Started.Entry.Tree)
				if j.first.Entry.Run == "" {
					j.begin(*u.Started)
					if j.plan.Detach {
						cancelled = nil
					}
				}
			case u.Cleared:
				relay.cleared()
			case u.Suspended != 0:
				relay.suspended(u.Suspended)
			case u.Notice != "" && j.cfg.Notice != nil:
				j.cfg.Notice(u.Notice)
			case u.Held != "":
				tty.Tell("deadbolt: " + admission.Printable(u.Held))
			case u.Stopping != nil:
				markStopping()
			case u.Refused != nil:
				j.refusal = u.Refused.AsError()
			case u.Done != nil:
				j.report = *u.Done
			}
		}
	}
}

func (j *Job) begin(s protocol.Started) {
	j.first = s
	if j.cfg.Dedicated && !j.plan.Detach {
		var passedOn []int
		if j.plan.Stdin == os.Stdin && !j.plan.CutInput {
			passedOn = append(passedOn, 0)
		}
		if j.plan.Stdout == os.Stdout {
			passedOn = append(passedOn, 1)
		}
		_ = launch.Release(passedOn...) // at worst a pipe stays open until the run ends
	}
	close(j.started)
}
