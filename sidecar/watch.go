package sidecar

import (
	"context"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

const (
	// watchTimeout is how long /watch stays silent, and so how soon a watcher
	// can tell a frozen server from a quiet run.
	watchTimeout = 5 * time.Second
	// recheckInterval catches what sends no notice: a lease that runs out, or
	// a writer that crashed.
	recheckInterval = time.Second
)

type watchBody struct {
	Run  optional[string]   `json:"agent_id,omitzero"`
	Seen admission.Standing `json:"seen,omitzero"`
}

// serveWatch replies with a run's standing once it differs from what the
// caller has seen, or after watchTimeout.
func (s *Server) serveWatch(ctx context.Context, r *request) reply {
	var body watchBody
	if err := decodeLoose(r.body, &body); err != nil {
		return refusal(err)
	}
	run, err := s.subject(ctx, r, body.Run)
	if err != nil {
		return refusal(err)
	}
	if !admission.ValidToken(run) {
		return malformed("agent_id is not a valid run id")
	}
	standing, err := s.standing(ctx, r, run)
	if err == nil && sameStanding(standing, body.Seen) {
		standing, err = s.awaitChange(ctx, r, run, standing)
	}
	if err != nil {
		return refusal(err)
	}
	return success(standing)
}

func (s *Server) awaitChange(ctx context.Context, r *request, run string, seen admission.Standing) (admission.Standing, error) {
	waiting, done := r.conn.whileAwaited(ctx)
	defer done()
	patience := watchTimeout
	if left := time.Until(seen.Deadline); left > 0 {
		patience = min(patience, left)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	notices, err := s.Gate.Supervision().Watch(ctx, run)
	if err != nil {
		return seen, err
	}
	for giveUp := time.Now().Add(patience); ; {
		// The first round covers a change made before the watch began.
		standing, err := s.standing(ctx, r, run)
		left := time.Until(giveUp)
		if err != nil || !sameStanding(standing, seen) || left <= 0 || waiting.Err() != nil {
			return standing, err
		}
		select {
		case <-notices:
		case <-waiting.Done():
		case <-time.After(min(left, recheckInterval)):
		}
	}
}

// standing checks the credential each time, so that revoking it ends a watch.
func (s *Server) standing(ctx context.Context, r *request, run string) (admission.Standing, error) {
	if err := s.authenticate(ctx, r, run); err != nil {
		return admission.Standing{}, err
	}
	return s.Gate.Supervision().Standing(ctx, run)
}

// sameStanding ignores the count of calls, which is news but no change of authority.
func sameStanding(a, b admission.Standing) bool {
	return a.Store == b.Store && a.Over == b.Over && a.Paused == b.Paused &&
		a.Deadline.Equal(b.Deadline) && slices.Equal(a.Clips, b.Clips)
}
