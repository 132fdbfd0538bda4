package sidecar

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

func (s *Server) serveEnsure(ctx context.Context, r *request) reply {
	var body struct {
		Run      optional[string] `json:"agent_id"`
		Activity optional[bool]   `json:"activity_renewal"`
	}
	if err := cmp.Or(decodeStrict(r.body, &body), require("agent_id", body.Run)); err != nil {
		return refusal(err)
	}
	_, err := s.Gate.Ensure(ctx, body.Run.value, admission.Lease{Activity: body.Activity.value})
	return outcome(err)
}

// serveIssue serves /issue, which needs a deadline, and /issue-supervised, whose
// runs no activity renews.
func (s *Server) serveIssue(ctx context.Context, r *request) reply {
	var body struct {
		Run      optional[string] `json:"agent_id"`
		Deadline optional[int64]  `json:"hard_deadline_at"`
		Activity optional[bool]   `json:"activity_renewal"`
	}
	err := decodeStrict(r.body, &body)
	if r.path == "/issue" {
		err = cmp.Or(err, require("agent_id", body.Run), require("hard_deadline_at", body.Deadline))
	} else if body.Activity.set {
		err = badRequestf("member /activity_renewal: %w", json.ErrUnknownName)
	}
	if err := cmp.Or(err, require("agent_id", body.Run)); err != nil {
		return refusal(err)
	}
	lease := admission.Lease{Activity: body.Activity.value}
	if body.Deadline.set {
		// One negative number is the zero time, which would mean no deadline.
		lease.Deadline = time.Unix(max(body.Deadline.value, 0), 0)
	}
	_, err = s.Gate.Issue(ctx, body.Run.value, lease)
	if errors.Is(err, admission.ErrBadRequest) {
		return refusal(err)
	}
	return outcome(err)
}

func (s *Server) serveRenew(ctx context.Context, r *request) reply {
	var body struct {
		Run optional[string] `json:"agent_id"`
	}
	if err := cmp.Or(decodeStrict(r.body, &body), require("agent_id", body.Run)); err != nil {
		return refusal(err)
	}
	err := s.Gate.As(r.secret).Renew(ctx, body.Run.value)
	if errors.Is(err, admission.ErrBadRequest) || errors.Is(err, admission.ErrUnauthorized) {
		return refusal(err)
	}
	return outcome(err)
}

// limitWords are found in the name of a member that is meant as a limit.
var limitWords = []string{"policy", "tool", "dest", "irreversible", "deny", "rule", "spend", "max", "price", "deadline", "expire", "ttl"}

func (s *Server) serveRegisterChild(ctx context.Context, r *request) reply {
	var body struct {
		Parent    optional[string] `json:"parent"`
		Child     optional[string] `json:"child"`
		SwarmTask *string          `json:"swarm_task_id"`
		Others    others           `json:",embed"`
	}
	if err := cmp.Or(decodeLoose(r.body, &body), require("parent", body.Parent), require("child", body.Child)); err != nil {
		return refusal(err)
	}
	// Unknown members are ignored, but the child must not seem to have got a limit.
	if name := body.Others.naming(limitWords...); name != "" {
		return malformed("a child is made with no limits of its own, so " + name + " would not bind; use /policy")
	}
	live, err := s.Gate.RegisterChild(ctx, body.Parent.value, body.Child.value, *cmp.Or(body.SwarmTask, new("")))
	if err != nil {
		return outcome(err)
	}
	return success(map[string]bool{"live": live})
}

func (s *Server) servePolicy(ctx context.Context, r *request) reply {
	var body struct {
		Run optional[string] `json:"agent_id"`
		policy.Policy
	}
	if err := cmp.Or(decodeStrict(r.body, &body), require("agent_id", body.Run)); err != nil {
		return refusalOfMoney(err)
	}
	err := s.Gate.SetPolicy(ctx, body.Run.value, body.Policy)
	if err != nil || body.SpendCap == nil {
		return outcome(err)
	}
	unmetered, err := s.Gate.Operator().Unmetered(ctx, body.Run.value)
	if err != nil || len(unmetered) == 0 {
		return outcome(err)
	}
	return success(map[string]any{"ok": true, "models_not_metered": unmetered})
}

// refusalOfMoney answers a body that could not be decoded. A wrong type is a
// malformed request, but an amount out of range is an ordinary refusal.
func refusalOfMoney(err error) reply {
	if errors.Is(err, errRange) {
		return outcome(err)
	}
	return refusal(err)
}
