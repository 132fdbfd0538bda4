package supervisor

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/logfile"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/terminal"
)

// makePlan returns a plan even with an error, for the report.
func makePlan(ctx context.Context, cfg Config, tty *terminal.Terminal) (*protocol.Plan, error) {
	err := cfg.Validate()
	cfg.complete()
	p := &protocol.Plan{
		ID: cmp.Or(cfg.ID, NewID()), Name: cfg.Name, Labels: cfg.Labels, Policy: cfg.Policy, Tool: cfg.Tool,
		ApprovalWait: cfg.ApprovalWait, OnRequest: cfg.OnRequest,
		Store: cfg.Store, Attach: cfg.Attach, Sidecar: (*protocol.Sidecar)(cfg.Sidecar),
		NoRunEnv: cfg.NoRunEnv, CutInput: cfg.CutInput, Stdin: cfg.Stdin, Stdout: cfg.Stdout, Stderr: cfg.Stderr, Detach: cfg.Detach,
		Until: protocol.DeadlineAt(cfg.Deadline), Grace: cfg.Grace, LeaseTTL: cfg.LeaseTTL, IdleTimeout: cfg.IdleTimeout,
		Health: protocol.Health(cfg.Health), Restart: protocol.Restart(cfg.Restart),
		MaxMemory: cfg.MaxMemory, MaxProcesses: cfg.MaxProcesses,
		Singleton: cfg.Singleton, FailOn: protocol.FailOn(cfg.FailOn), Watched: tty != nil && cfg.Dedicated && !cfg.Detach,
		OnStop: cfg.OnStop, OnStopTimeout: cfg.OnStopTimeout, Report: cfg.Report,
	}
	if err != nil {
		return p, err
	}
	if err := cfg.checkParent(); err != nil {
		return p, err
	}
	if p.Report != nil {
		p.ReportFD, p.ReportPath = int(p.Report.Fd()), cleanup.PathOfReport(p.Report)
	}
	if err := findStore(ctx, p); err != nil {
		return p, err
	}
	cfg.Store = p.Store
	p.Policy.CommandCheck = agents.CommandCheck(p.Policy)
	if !p.Attach && (p.StartsChecked || cfg.Confine) { // there is a listener anyway, and can be no second
		p.Policy.CommandCheck = cmp.Or(p.Policy.CommandCheck, policy.CheckKernel)
	}
	if cfg.Dedicated {
		protocol.HideSecrets(p.Store)
	}
	if p.OnStop != "" || p.OnRequest != "" {
		p.OperatorEnv = without(os.Environ(), protocol.Secrets(p.Store))
	}

	account, credential, err := lookUpUser(cfg.User)
	if err != nil {
		return p, err
	}
	p.Exec = procgroup.Command{Args: cfg.Command, Dir: cfg.Dir, Env: cfg.environ(account), User: credential, Containment: cfg.Containment}
	cfg.pointOutRules(p.Exec.Env)
	ownEnv := slices.Clone(p.Exec.Env)
	if err := cfg.planMeter(ctx, p); err != nil {
		return p, err
	}
	if err := cfg.planHooks(ctx, p); err != nil {
		return p, err
	}
	if err := cfg.meterAgents(p, ownEnv); err != nil {
		return p, err
	}
	cfg.planEgress(p)
	if err := cfg.confine(p); err != nil {
		return p, err
	}
	if cfg.Dedicated && !p.Detach {
		p.Exec.Step.PIDVariables = namingThisProcess(p.Exec.Env)
	}
	if tty != nil && !p.OwnSession() {
		p.Exec.JoinGroup = syscall.Getpgrp()
		ownGroup := cfg.Containment == procgroup.Group || procgroup.Subreaper.Available() != nil
		p.Exec.Foreground = cfg.Dedicated && ownGroup && tty.Attended(cfg.Stdin, cfg.Stdout)
	}
	return p, p.Exec.Check()
}

// findStore decides where the run is recorded, and whether it is nested.
func findStore(ctx context.Context, p *protocol.Plan) error {
	if p.Sidecar != nil {
		return nil
	}
	parent, err := control.FindParentRun(ctx, p.Store)
	if err == nil && parent == nil && p.Store == (admission.Paths{}) {
		p.Store, err = admission.PathsFromEnv()
	}
	if err != nil {
		return err
	}
	if parent != nil {
		p.Enclosing, p.StoreKey, p.Shared, p.InsideMetered = parent.Socket, parent.StoreKey, parent.Shared, parent.Metered
		p.Store, p.StartsChecked = cmp.Or(parent.Store, p.Store), parent.StartsChecked
	} else {
		p.StoreKey, p.Shared = p.Store.Key(), p.Store.Shared()
	}
	if p.Detach && confine.Inside() {
		return errors.New("a run inside a confined one cannot detach, as its log would be in the store: start it with & instead")
	} else if p.Detach {
		var logs string
		logs, err = logfile.Folder(p.Store, p.StoreKey)
		p.LogDir = logfile.Dir(logs, p.ID)
	}
	return err
}
