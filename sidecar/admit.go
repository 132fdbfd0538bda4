package sidecar

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

func (s *Server) serveAdmit(ctx context.Context, r *request) reply {
	call, run, err := decodeCall(r)
	if err == nil {
		call.Run, err = s.subject(ctx, r, run)
	}
	if err != nil {
		return refusal(err)
	}
	var decision admission.Decision
	if s.Scope != nil && s.Scope.Pair != nil {
		decided := s.Scope.Pair(&call)
		defer func() { decided(decision) }()
	}
	if r.query.Has("await") {
		decision, err = s.hold(ctx, r, call)
	} else {
		decision, err = s.callerOf(r).Admit(ctx, call)
	}

	body := decisionBody{Decision: "deny", Code: cmp.Or(decision.Code, admission.CodeUnavailable)}
	var cause string
	switch {
	case err == nil && decision.Allowed:
		body = decisionBody{Decision: "allow"}
	case err == nil && decision.Code == admission.CodeNoLease: // clients of DeadBolt 2.0 compare this body whole
	case err == nil:
		body.Note, body.RequestID, body.Rule = decision.Note, decision.RequestID, decision.Rule
	case codeOf(err) == admission.CodeUnavailable && (r.role == roleOperator && call.Action == nil || errors.Is(err, admission.ErrDenied)):
		// In these cases alone, clients of DeadBolt 2.0 expect a denial and not a 503.
		body.Code, cause = admission.CodeUnavailable, err.Error()
	default:
		return refusal(err)
	}
	answer := success(body)
	answer.cause, answer.callID, answer.recorded = cause, decision.CallID, decision.Recorded
	return answer
}

// callerOf returns the gate on the terms of a request's credential and the server's scope.
func (s *Server) callerOf(r *request) admission.Caller {
	stopping := context.Background()
	if s.Scope != nil && s.Scope.Stopping != nil {
		stopping = s.Scope.Stopping
	}
	caller := s.Gate.Supervision().Unless(stopping)
	if r.role == roleAdmission {
		return caller.As(r.secret)
	}
	return caller
}

// hold waits for an operator to answer the request that a denial named. Where
// no approval wait applies, it repeats that denial and records nothing.
func (s *Server) hold(ctx context.Context, r *request, call policy.Call) (admission.Decision, error) {
	denied := admission.Decision{Code: admission.CodeNeedsHuman, CallID: call.ID, RequestID: r.query.Get("await")}
	if !admission.ValidToken(denied.RequestID) {
		return denied, badRequestf("await must be the request_id of a denial")
	}
	wait, err := s.approvalWait(r, call.Run)
	if err != nil {
		return denied, err
	}
	if err := s.authenticate(ctx, r, call.Run); err != nil || wait <= 0 {
		return denied, err
	}

	ctx, done := r.conn.whileAwaited(ctx)
	defer done()
	return awaitAtMost(ctx, wait, s.callerOf(r), call, denied)
}

// approvalWait is the run's, or else the caller's hold_ms, and at most the
// caller's wait_ms. A caller may choose, because waiting grants nothing.
func (s *Server) approvalWait(r *request, run string) (time.Duration, error) {
	wait, badHold := r.milliseconds("hold_ms", 0)
	limit, badLimit := r.milliseconds("wait_ms", admission.MaxTTL)
	if s.Scope != nil && s.Scope.ApprovalWait != nil {
		wait = cmp.Or(s.Scope.ApprovalWait(run), wait)
	}
	return min(wait, limit), cmp.Or(badHold, badLimit)
}

func (r *request) milliseconds(parameter string, absent time.Duration) (time.Duration, error) {
	if !r.query.Has(parameter) {
		return absent, nil
	}
	ms, err := strconv.ParseUint(r.query.Get(parameter), 10, 64)
	if err != nil {
		return 0, badRequestf("%s must be a whole number of milliseconds", parameter)
	}
	return time.Duration(min(ms, uint64(admission.MaxTTL/time.Millisecond))) * time.Millisecond, nil
}

type unansweredBody struct {
	Run   optional[string]           `json:"agent_id,omitzero"`
	Calls optional[map[string]int64] `json:"calls"`
}

func (s *Server) serveUnanswered(ctx context.Context, r *request) reply {
	var body unansweredBody
	if err := cmp.Or(decodeStrict(r.body, &body), require("calls", body.Calls)); err != nil {
		return refusal(err)
	}
	return s.amend(ctx, r, body.Run, func(run string) error { return s.Gate.Supervision().Unanswered(ctx, run, body.Calls.value) })
}

type withheldBody struct {
	Run    optional[string] `json:"agent_id,omitzero"`
	Tool   string           `json:"tool"`
	CallID string           `json:"call_id"`
}

func (s *Server) serveWithheld(ctx context.Context, r *request) reply {
	var body withheldBody
	if err := decodeStrict(r.body, &body); err != nil {
		return refusal(err)
	}
	return s.amend(ctx, r, body.Run, func(run string) error { return s.Gate.Supervision().Withhold(ctx, run, body.Tool, body.CallID) })
}

// amend lets a caller record what became of its own run's allowed calls.
func (s *Server) amend(ctx context.Context, r *request, named optional[string], record func(run string) error) reply {
	run, err := s.subject(ctx, r, named)
	if err == nil {
		err = s.authenticate(ctx, r, run)
	}
	if err != nil {
		return refusal(err)
	}
	return outcome(record(run))
}
