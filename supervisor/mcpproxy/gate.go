package mcpproxy

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

// connect decides which run the server belongs to, and reaches that run's gate.
func (p *proxy) connect(ctx context.Context) (err error) {
	run := &p.Run
	route := sidecar.Route{ApprovalWait: run.ApprovalWait}
	if run.Sidecar != nil {
		route.Sidecar = &sidecar.Client{Address: run.Sidecar.Address, Token: run.Sidecar.Token, AdmissionToken: run.Sidecar.AdmissionToken}
		p.gate, err = sidecar.Connect(ctx, route)
		return err
	}
	parent, err := control.FindParentRun(ctx, run.Store)
	_, hasCredential := os.LookupEnv("DEADBOLT_ADMISSION_TOKEN")
	switch {
	case err != nil:
		return err
	case parent != nil:
		p.parent, route.Sidecar = parent, parent.Client()
	case hasCredential && p.Applied.IsZero():
		// The proxy was meant to have that credential's small authority, and not the store's.
		// A caller that has applied a policy has shown that it means to use the store.
		text := "DEADBOLT_ADMISSION_TOKEN is set, and only a sidecar takes it; give --serve-sock, or unset it"
		return &admission.Error{Code: admission.CodeBadRequest, Message: text}
	case !run.Attach && run.Policy.Tools == nil:
		return errNoTools("give --tools NAME,NAME, or --tools '*' for all")
	default:
		route.Store = &admission.Options{Paths: run.Store}
		run.OpensGate = true
	}
	p.gate, err = sidecar.Connect(ctx, route)
	if err == nil && parent != nil && !run.Attach {
		err = p.join(ctx, parent.ID)
	}
	if !run.Attach {
		run.ID = cmp.Or(run.ID, supervisor.NewID())
	}
	return err
}

// join attaches the server to the enclosing run, unless its settings need a child run.
func (p *proxy) join(ctx context.Context, parent string) error {
	run := &p.Run
	if run.Policy.Tools != nil {
		return nil
	}
	standing, err := p.gate.Standing(ctx, parent)
	switch {
	case err != nil:
		return err
	case !standing.ToolsListed:
		return errNoTools("give --tools here, or to the enclosing run " + parent)
	case hasOwnSettings(*run) || run.ID != "" || run.OnRequest != "":
		run.Policy.Tools = []string{"*"} // the parent's list still applies
	default:
		run.ID, run.Attach = parent, true
	}
	return nil
}

// hasOwnSettings reports whether run has settings that bind only in a run of its own.
func hasOwnSettings(run supervisor.Config) bool {
	return !run.Policy.IsZero() || !run.Deadline.IsZero() || run.Name != "" || len(run.Labels) > 0 ||
		run.Tool != "" || run.Health.Command != "" || run.Health.URL != "" || run.IdleTimeout != 0 ||
		run.Meter != "" || run.ModelPrices != ""
}

func errNoTools(remedy string) error {
	return &admission.Error{Code: admission.CodePolicyRequired, Message: "MCP calls need a list of allowed tools; " + remedy}
}

// warnOfNoToolList tells the operator early if a run that was made elsewhere lists
// no tools. That is no reason to exit, since a list can still be set.
func (p *proxy) warnOfNoToolList(ctx context.Context) {
	standing, err := p.gate.Standing(ctx, p.Run.ID)
	if err == nil && standing.Over == "" && !standing.ToolsListed {
		p.warn(errNoTools("every call is denied until 'deadbolt policy --agent " + p.Run.ID + " --tools NAME,NAME'"))
	}
}

// isPaused reports false if the gate does not say so soon.
func (p *proxy) isPaused(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	standing, err := p.gate.Standing(ctx, p.Run.ID)
	return err == nil && standing.Paused
}

// callOf returns a tools/call as the gate sees it.
func (p *proxy) callOf(m mcpwire.Message) policy.Call {
	call := toolcall.Read(m.Tool, m.Arguments)
	call.Run, call.MCP, call.Dir = p.Run.ID, true, p.dir
	if grant, listed := p.Grants[m.Tool]; listed {
		return toolcall.Exact(call, p.Run.ID, grant.Nonce, grant.ExpiresAt)
	}
	return call
}

// admit decides a call at once. A failure is a denial, whose cause only the operator is told.
func (p *proxy) admit(ctx context.Context, call policy.Call) admission.Decision {
	decision, err := p.gate.Admit(ctx, call)
	if err != nil && ctx.Err() == nil {
		p.warn(err)
	}
	return decision
}

// withhold records that a call which the gate allowed was kept from the server.
func (p *proxy) withhold(m mcpwire.Message, decision admission.Decision) {
	if decision.Allowed {
		p.record("the withheld call", func(ctx context.Context) error { return p.gate.Withhold(ctx, p.Run.ID, m.Tool, decision.CallID) })
	}
}

// record adds to the evidence. It is brief, because the client is waiting for an answer.
func (p *proxy) record(what string, write func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := write(ctx); err != nil {
		p.warn(fmt.Errorf("%s could not be recorded: %w", what, err))
	}
}
