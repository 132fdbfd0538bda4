package sidecar

import (
	"context"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// recordedHeader is in an allow whose run would keep the call's result.
const recordedHeader = "X-Deadbolt-Recorded"

type finishedBody struct {
	Run    optional[string] `json:"agent_id,omitzero"`
	Result admission.Result `json:",embed"`
}

func (s *Server) serveFinished(ctx context.Context, r *request) reply {
	var body finishedBody
	if err := decodeStrict(r.body, &body); err != nil {
		return refusal(err)
	}
	return s.amend(ctx, r, body.Run, func(run string) error { return s.Gate.Supervision().Finished(ctx, run, body.Result) })
}

// Finished is as in [Gate].
func (c *Client) Finished(ctx context.Context, run string, result admission.Result) error {
	result.Error = strings.ToValidUTF8(admission.ErrorTail(result.Error), "\uFFFD")
	return c.tell(ctx, "/finished", finishedBody{Run: c.name(run), Result: result})
}
