package sidecar

import (
	"cmp"
	"context"
	"net/http"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

type unansweredBody struct {
	Run   optional[string]           `json:"agent_id,omitzero"`
	Calls optional[map[string]int64] `json:"calls"`
}

func (s *Server) serveUnanswered(ctx context.Context, c *request) reply {
	var body unansweredBody
	if err := cmp.Or(decodeStrict(c.body, &body), require("calls", body.Calls)); err != nil {
		return refusal(err)
	}
	run, err := s.subject(ctx, c, body.Run)
	if err == nil {
		err = s.authenticate(ctx, c, run)
	}
	if err != nil {
		return refusal(err)
	}
	return outcome(s.Gate.Unanswered(ctx, run, body.Calls.value))
}

// Unanswered is [admission.Gate.Unanswered] through the sidecar.
func (c *Client) Unanswered(ctx context.Context, run string, calls map[string]int64) error {
	body, err := json.Marshal(unansweredBody{Run: c.name(run), Calls: some(calls)})
	if err != nil {
		return badRequestf("%v", err)
	}
	var reply struct {
		OK   bool           `json:"ok"`
		Code admission.Code `json:"code"`
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	header, err := c.post(ctx, "/unanswered", http.Header{}, body, &reply)
	if err == nil && !reply.OK {
		return &admission.Error{Code: cmp.Or(reply.Code, admission.CodeUnavailable), Message: causeIn(header)}
	}
	return err
}
