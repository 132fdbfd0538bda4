// Package supervisor ties one run of the gate to one process tree, and sees to
// it that when either ends, so does the other.
//
// Begin with [Run], or with [Start] to keep hold of the job. [Kill] and package
// control act on runs that any process started.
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
	"cmp"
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
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/guard"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/logfile"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/terminal"
)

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
// an [*admission.Error] if the gate refused. See also [ExitStatus].
func Start(ctx context.Context, cfg Config) (*Job, error) {
	tty := terminal.Open()
	p, err := makePlan(ctx, cfg, tty)
	if err != nil {
		tty.Close()
		cleanup.Abandon(p, err)
		return nil, err
	}
	j := &Job{
		cfg: cfg, plan: p, catching: make(chan struct{}),
		orders:  make(chan protocol.Order, 16),
		started: make(chan struct{}), stopping: make(chan struct{}), done: make(chan struct{}),
	}
	reports := make(chan protocol.Update, 16)
	if cfg.Dedicated && !p.Detach && procgroup.CanInherit() {
		go guard.Run(p, j.catching, j.orders, reports)
	} else {
		if cfg.Dedicated {
			procgroup.ReapChildren() // those that it kept across exec, and as init the orphans of strangers
		}
		go guard.Elsewhere(p, j.orders, reports)
	}
	go j.follow(ctx, tty, reports)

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

// Containment returns the containment in use.
func (j *Job) Containment() procgroup.Containment { return j.first.Entry.Tree.Containment }

// Client returns a client that is admitted as this run, through its socket.
func (j *Job) Client() *sidecar.Client {
	if j.plan.Sidecar != nil {
		return j.plan.Sidecar.Client()
	}
	return &sidecar.Client{Address: j.first.Socket, Run: j.plan.ID, AdmissionToken: j.first.Secret}
}

// Stop begins a stop for the given reason, unless one has begun.
func (j *Job) Stop(reason Reason) {
	j.send(protocol.Order{Stop: &protocol.Ending{Reason: reason, Signal: syscall.SIGTERM}})
}

// Stopping is closed once the gate is closed and the tree is being stopped.
func (j *Job) Stopping() <-chan struct{} { return j.stopping }

// Wait returns the report once the run has ended. The error is [ErrUnconfirmed]
// unless [Report.Stopped]. A command that fails is not an error.
func (j *Job) Wait() (Report, error) {
	<-j.done
	if !j.report.Stopped() {
		return j.report, ErrUnconfirmed
	}
	return j.report, nil
}

func (j *Job) send(o protocol.Order) {
	select {
	case j.orders <- o:
	case <-j.done:
	}
}

// follow turns the guard's news into the Job's state.
func (j *Job) follow(ctx context.Context, tty *terminal.Terminal, reports <-chan protocol.Update) {
	defer close(j.done)
	defer tty.Close()
	markStopping := sync.OnceFunc(func() { close(j.stopping) })
	defer markStopping()
	relay := newRelay(j, tty)
	close(j.catching)

	cancelled := ctx.Done()
	for {
		select {
		case <-cancelled:
			cancelled = nil
			go j.Stop(Killed)
		case sig := <-relay.signals:
			relay.signal(sig.(syscall.Signal))
		case n, open := <-reports:
			switch {
			case !open:
				relay.finish(j.report)
				return
			case n.Started != nil:
				relay.started(n.Started.Entry.Tree)
				if j.first.Entry.Run == "" {
					j.begin(*n.Started)
					if j.plan.Detach {
						cancelled = nil
					}
				}
			case n.Suspended != 0:
				relay.suspended(n.Suspended)
			case n.Stopping != nil:
				markStopping()
			case n.Refused != nil:
				j.refusal = n.Refused.AsError()
			case n.Done != nil:
				j.report = *n.Done
			}
		}
	}
}

func (j *Job) begin(s protocol.Started) {
	j.first = s
	if j.cfg.Dedicated && !j.plan.Detach {
		var passedOn []int
		if j.plan.Stdin == os.Stdin {
			passedOn = append(passedOn, 0)
		}
		if j.plan.Stdout == os.Stdout {
			passedOn = append(passedOn, 1)
		}
		_ = launch.Release(passedOn...) // at worst a pipe stays open until the run ends
	}
	close(j.started)
}

// makePlan returns a plan even with an error, for the report.
func makePlan(ctx context.Context, cfg Config, tty *terminal.Terminal) (*protocol.Plan, error) {
	err := cfg.Validate()
	cfg.complete()
	p := &protocol.Plan{
		ID: cmp.Or(cfg.ID, NewID()), Name: cfg.Name, Labels: cfg.Labels, Policy: cfg.Policy, Tool: cfg.Tool,
		ApprovalWait: cfg.ApprovalWait, OnRequest: cfg.OnRequest,
		Store: cfg.Store, Attach: cfg.Attach, Sidecar: (*protocol.Sidecar)(cfg.Sidecar),
		NoRunEnv: cfg.NoRunEnv, Stdin: cfg.Stdin, Stdout: cfg.Stdout, Stderr: cfg.Stderr, Detach: cfg.Detach,
		Until: protocol.DeadlineAt(cfg.Deadline), Grace: cfg.Grace, LeaseTTL: cfg.LeaseTTL, IdleTimeout: cfg.IdleTimeout,
		Health: protocol.Health(cfg.Health), Restart: protocol.Restart(cfg.Restart),
		OnStop: cfg.OnStop, OnStopTimeout: cfg.OnStopTimeout, Scratch: cfg.Scratch, Finally: cfg.Finally, Report: cfg.Report,
	}
	if err != nil {
		return p, err
	}
	if p.Report != nil {
		p.ReportFD, p.ReportPath = int(p.Report.Fd()), cleanup.PathOfReport(p.Report)
	}
	if err := findStore(p); err != nil {
		return p, err
	}
	cfg.Store = p.Store
	if cfg.Dedicated {
		protocol.HideSecrets(p.Store)
	}
	if p.OnStop != "" || p.OnRequest != "" {
		p.OperatorEnv = without(os.Environ(), protocol.Secrets(p.Store))
	}

	account, err := cfg.account()
	if err != nil {
		return p, err
	}
	notice, err := cfg.installHook(ctx, account)
	p.Scratch, p.Finally = cfg.Scratch, cfg.Finally
	if err != nil {
		return p, err
	}
	if notice != "" && cfg.Notice != nil {
		cfg.Notice(notice)
	}
	p.Exec = procgroup.Command{Args: cfg.Command, Dir: cfg.Dir, Env: cfg.environ(account), Containment: cfg.Containment}
	if cfg.Dedicated && !p.Detach {
		p.Exec.Step.PIDVariables = namingThisProcess(p.Exec.Env)
	}
	if p.Exec.User, err = credentialOf(account); err != nil {
		return p, err
	}
	if tty != nil && !p.OwnSession() {
		p.Exec.JoinGroup = syscall.Getpgrp()
	}
	return p, p.Exec.Check()
}

// findStore decides where the run is recorded, and whether it is nested.
func findStore(p *protocol.Plan) error {
	if p.Sidecar != nil {
		return nil
	}
	enclosure, err := control.EnclosingOn(p.Store)
	if err == nil && enclosure == nil && p.Store == (admission.Paths{}) {
		p.Store, err = admission.PathsFromEnv()
	}
	if err != nil {
		return err
	}
	if enclosure != nil {
		p.Enclosing, p.StoreKey, p.Shared = enclosure.Socket, enclosure.StoreKey, enclosure.Shared
		p.Store = cmp.Or(enclosure.Store, p.Store)
	} else {
		p.StoreKey, p.Shared = p.Store.Key(), p.Store.Shared()
	}
	if p.Detach {
		var logs string
		logs, err = logfile.Folder(p.Store, p.StoreKey)
		p.LogDir = logfile.Dir(logs, p.ID)
	}
	return err
}
