package sidecar

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// admitBody is the body of /admit and /admit-mcp.
type admitBody struct {
	Run               optional[string]          `json:"agent_id,omitzero"`
	Tool              optional[string]          `json:"tool"`
	Dest              *string                   `json:"dest,omitzero"`
	Cost              optional[admission.Money] `json:"cost_usd,omitzero"`
	CostUnknown       bool                      `json:"cost_unknown,omitzero"`
	Arguments         jsontext.Value            `json:"arguments,omitzero"`
	ArgumentsTooLarge bool                      `json:"arguments_omitted,omitzero"`
}

// callIDHeader carries the id by which the evidence knows a call.
const callIDHeader = "X-Deadbolt-Call"

// unknownCost is the exact routes' form of cost_unknown.
const unknownCost = "unknown"

// decisionBody is the reply of all four admit routes.
type decisionBody struct {
	Code      admission.Code `json:"code,omitzero"`
	Decision  string         `json:"decision"`
	Note      string         `json:"note,omitzero"`
	RequestID string         `json:"request_id,omitzero"`
}

func (s *Server) serveAdmit(ctx context.Context, c *request) reply {
	var body admitBody
	if err := cmp.Or(decodeLoose(c.body, &body), require("tool", body.Tool)); err != nil {
		return refusal(err)
	}
	run, err := s.subject(ctx, c, body.Run)
	if err != nil {
		return refusal(err)
	}
	if body.Arguments.Kind() == 'n' {
		body.Arguments = nil
	}
	return s.decide(ctx, c, admission.Request{
		Run: run, Tool: body.Tool.value, Dest: body.Dest, Cost: body.Cost.value, CostUnknown: body.CostUnknown,
		Arguments: body.Arguments, ArgumentsTooLarge: body.ArgumentsTooLarge,
	})
}

func (s *Server) serveAdmitAction(ctx context.Context, c *request) reply {
	action, err := admission.ParseAction(c.body)
	if err != nil {
		return refusal(err)
	}
	// The cost is no part of what was approved, so it travels outside the envelope.
	request := admission.Request{Run: action.Run, Tool: action.Tool, Action: action}
	if cost := c.query.Get("cost_usd"); cost == unknownCost {
		request.CostUnknown = true
	} else if c.query.Has("cost_usd") {
		if request.Cost, err = admission.ParseMoney(cost); err != nil {
			return refusal(err)
		}
	}
	if _, err := s.subject(ctx, c, some(action.Run)); err != nil {
		return refusal(err)
	}
	return s.decide(ctx, c, request)
}

func (s *Server) decide(ctx context.Context, c *request, request admission.Request) reply {
	request.Secret, request.MCP = c.secret, strings.HasPrefix(c.path, "/admit-mcp")
	if request.DestUnknown = c.query.Has("dest"); request.DestUnknown && c.query.Get("dest") != "unknown" {
		return malformed("the query parameter dest can only be unknown; a host goes in the body")
	}
	admit := (*Server).admit
	if c.query.Has("await") {
		admit = (*Server).hold
	}
	decision, err := admit(s, ctx, c, request)
	switch {
	case err == nil && decision.Allowed:
		return reply{status: http.StatusOK, body: []byte(`{"decision":"allow"}`)}
	case err == nil:
		code := cmp.Or(decision.Code, admission.CodeUnavailable)
		return success(decisionBody{Decision: "deny", Code: code, Note: decision.Note, RequestID: decision.RequestID})
	case codeOf(err) == admission.CodeUnavailable && (c.role == roleOperator && request.Action == nil || errors.Is(err, admission.ErrDenied)):
		// In these cases alone, clients of DeadBolt 2.0 expect a denial and not a 503.
		denial := success(decisionBody{Decision: "deny", Code: admission.CodeUnavailable})
		denial.cause = err.Error()
		return denial
	}
	return refusal(err)
}

// hold waits for an operator to answer the request that a denial named. Where
// no approval wait applies, it repeats that denial and records nothing.
func (s *Server) hold(ctx context.Context, c *request, request admission.Request) (admission.Decision, error) {
	denied := admission.Decision{Code: admission.CodeNeedsHuman, RequestID: c.query.Get("await")}
	if !admission.ValidToken(denied.RequestID) {
		return denied, badRequestf("await must be the request_id of a denial")
	}
	wait, err := s.approvalWait(c, request.Run)
	if err != nil {
		return denied, err
	}
	if err := s.authenticate(ctx, c, request.Run); err != nil || wait <= 0 {
		return denied, err
	}

	ctx, done := c.conn.whileAwaited(ctx)
	defer done()
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	decision, err := s.await(ctx, request)
	if err != nil && ctx.Err() != nil {
		return denied, nil
	}
	return decision, err
}

// approvalWait is the run's, or else the caller's hold_ms, and at most the
// caller's wait_ms. A caller may choose, because waiting grants nothing.
func (s *Server) approvalWait(c *request, run string) (time.Duration, error) {
	wait, badHold := c.milliseconds("hold_ms", 0)
	limit, badLimit := c.milliseconds("wait_ms", admission.MaxTTL)
	if s.Scope != nil && s.Scope.ApprovalWait != nil {
		wait = cmp.Or(s.Scope.ApprovalWait(run), wait)
	}
	return min(wait, limit), cmp.Or(badHold, badLimit)
}

func (c *request) milliseconds(parameter string, absent time.Duration) (time.Duration, error) {
	if !c.query.Has(parameter) {
		return absent, nil
	}
	ms, err := strconv.ParseUint(c.query.Get(parameter), 10, 64)
	if err != nil {
		return 0, badRequestf("%s must be a whole number of milliseconds", parameter)
	}
	return time.Duration(min(ms, uint64(admission.MaxTTL/time.Millisecond))) * time.Millisecond, nil
}

func (s *Server) await(ctx context.Context, request admission.Request) (admission.Decision, error) {
	if s.Scope != nil && s.Scope.Await != nil {
		return s.Scope.Await(ctx, request)
	}
	return s.Gate.Await(ctx, request, nil)
}

func (s *Server) admit(ctx context.Context, _ *request, request admission.Request) (admission.Decision, error) {
	if s.Scope != nil && s.Scope.Admit != nil {
		return s.Scope.Admit(ctx, request)
	}
	return s.Gate.Admit(ctx, request)
}
