package mcpproxy

import (
	"context"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

// gate is an embedded gate, or a client of one. See [sidecar.Client].
type gate interface {
	Admit(context.Context, admission.Request) (admission.Decision, error)
	Await(context.Context, admission.Request, admission.Decision) (admission.Decision, error)
	Watch(ctx context.Context, run string, seen admission.Standing) (admission.Standing, error)
	Unanswered(ctx context.Context, run string, calls map[string]int64) error
	Close() error
}

// embedded saves each call a round trip to the run's supervisor.
type embedded struct {
	*admission.Gate
	approvalWait time.Duration
}

func (e embedded) Await(ctx context.Context, req admission.Request, denial admission.Decision) (admission.Decision, error) {
	if e.approvalWait <= 0 {
		return denial, nil
	}
	ctx, cancel := context.WithTimeout(ctx, e.approvalWait)
	defer cancel()
	d, err := e.Gate.Await(ctx, req, nil)
	if err != nil && ctx.Err() != nil {
		return denial, nil
	}
	return d, err
}

func (e embedded) Watch(ctx context.Context, run string, _ admission.Standing) (admission.Standing, error) {
	return e.Standing(ctx, run)
}

func errNoTools(remedy string) error {
	return &admission.Error{Code: admission.CodePolicyRequired, Message: "MCP calls need a list of allowed tools; " + remedy}
}

// chooseGate settles which run the server belongs to, and how its gate is asked.
func chooseGate(ctx context.Context, run *supervisor.Config) (gate, error) {
	if via := run.Sidecar; via != nil {
		return &sidecar.Client{Address: via.Address, Token: via.Token, AdmissionToken: via.AdmissionToken, ApprovalWait: run.ApprovalWait}, nil
	}
	enclosure, err := control.EnclosingOn(run.Store)
	if err != nil {
		return nil, err
	}
	if enclosure != nil {
		return gateInside(ctx, run, enclosure)
	}
	if !run.Attach && run.Policy.Tools == nil {
		return nil, errNoTools("give --tools NAME,NAME, or --tools '*' for all")
	}
	opened, err := admission.Open(ctx, admission.Options{Paths: run.Store})
	if err != nil {
		return nil, err
	}
	run.OpensGate = true
	return embedded{opened, run.ApprovalWait}, nil
}

// gateInside joins the enclosing run, or makes a child of it if there is
// anything to narrow it by. Either way the store stays closed.
func gateInside(ctx context.Context, run *supervisor.Config, enclosure *control.Enclosure) (gate, error) {
	outer := &sidecar.Client{Address: enclosure.Socket, ApprovalWait: run.ApprovalWait}
	if run.Attach {
		return outer, nil
	}
	narrows := !run.Policy.IsZero() || !run.Deadline.IsZero() || run.ID != "" || run.Name != "" || run.OnRequest != ""
	if run.Policy.Tools == nil {
		standing, err := outer.Watch(ctx, enclosure.Run, admission.Standing{})
		if err != nil {
			return nil, err
		}
		if !standing.ToolsListed {
			return nil, errNoTools("give --tools here, or to the enclosing run " + enclosure.Run)
		}
		if narrows {
			run.Policy.Tools = []string{"*"} // the parent's list still applies
		}
	}
	if !narrows {
		run.ID, run.Attach = enclosure.Run, true
	}
	return outer, nil
}
