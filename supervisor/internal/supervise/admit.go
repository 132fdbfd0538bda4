package supervise

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
)

// serveGate answers the admissions of the run and of the runs nested in it.
func (s *supervision) serveGate(ctx context.Context, gate *admission.Gate, listener net.Listener) error {
	await := func(ctx context.Context, req admission.Request) (admission.Decision, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.work, cancel)()
		return gate.Await(ctx, req, nil)
	}
	server := sidecar.Server{Gate: gate, Scope: &sidecar.Scope{
		Caller:       s.peers.runOf,
		Admit:        s.unlessStopping(gate, gate.Admit),
		Await:        s.unlessStopping(gate, await),
		ApprovalWait: s.peers.approvalWait,
	}}
	return server.Serve(ctx, listener)
}

type admitFunc = func(context.Context, admission.Request) (admission.Decision, error)

// unlessStopping closes the gate the moment that a stop is decided, without
// waiting for the store. An allow that the stop overtook is not passed on.
func (s *supervision) unlessStopping(gate *admission.Gate, admit admitFunc) admitFunc {
	return func(ctx context.Context, req admission.Request) (admission.Decision, error) {
		if s.work.Err() == nil {
			if decision, err := admit(ctx, req); s.work.Err() == nil {
				return decision, err
			}
		}
		return s.refuse(ctx, gate, req)
	}
}

// refuse denies a call to a run that is stopping. The gate does it, and keeps
// the evidence, if it learns of the stop soon enough.
func (s *supervision) refuse(ctx context.Context, gate *admission.Gate, req admission.Request) (admission.Decision, error) {
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	for ctx.Err() == nil {
		if standing, err := gate.Standing(ctx, s.ID); err == nil && standing.Over != "" {
			if decision, err := gate.Admit(ctx, req); !decision.Allowed && !errors.Is(err, admission.ErrUnavailable) {
				return decision, err
			}
			break
		}
		time.Sleep(2 * time.Millisecond)
	}
	return admission.Decision{Code: admission.CodeKilled}, nil
}
