package sidecar

import (
	"context"
	"slices"
)

type uncallableBody struct {
	Run   optional[string] `json:"agent_id,omitzero"`
	Tools []string         `json:"tools"`
}

func (s *Server) serveUncallable(ctx context.Context, r *request) reply {
	var body uncallableBody
	if err := decodeStrict(r.body, &body); err != nil {
		return refusal(err)
	}
	run, err := s.subject(ctx, r, body.Run)
	if err == nil {
		err = s.authenticate(ctx, r, run)
	}
	if err == nil {
		body.Tools, err = s.Gate.Supervision().Uncallable(ctx, run, body.Tools)
	}
	if err != nil {
		return refusal(err)
	}
	return success(uncallableBody{Tools: body.Tools})
}

// Uncallable is as in [Gate].
func (c *Client) Uncallable(ctx context.Context, run string, tools []string) (never []string, err error) {
	const mostInARequest = 100 // of the longest names
	for some := range slices.Chunk(tools, mostInARequest) {
		var answer uncallableBody
		if _, err := c.ask(ctx, "/uncallable", uncallableBody{Run: c.name(run), Tools: some}, &answer); err != nil {
			return nil, err
		}
		never = append(never, answer.Tools...)
	}
	return never, nil
}
