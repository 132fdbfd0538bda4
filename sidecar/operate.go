package sidecar

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func (s *Server) serveEnsure(ctx context.Context, c *request) reply {
	var body struct {
		Run      optional[string] `json:"agent_id"`
		Activity optional[bool]   `json:"activity_renewal"`
	}
	if err := cmp.Or(decodeStrict(c.body, &body), require("agent_id", body.Run)); err != nil {
		return refusal(err)
	}
	_, err := s.Gate.Ensure(ctx, body.Run.value, admission.Lease{Activity: body.Activity.value})
	return outcome(err)
}

func (s *Server) serveIssue(ctx context.Context, c *request) reply {
	var body struct {
		Run      optional[string] `json:"agent_id"`
		Deadline optional[int64]  `json:"hard_deadline_at"`
		Activity optional[bool]   `json:"activity_renewal"`
	}
	if err := cmp.Or(decodeStrict(c.body, &body), require("agent_id", body.Run), require("hard_deadline_at", body.Deadline)); err != nil {
		return refusal(err)
	}
	return s.issue(ctx, body.Run.value, body.Deadline, body.Activity.value)
}

func (s *Server) serveIssueSupervised(ctx context.Context, c *request) reply {
	var body struct {
		Run      optional[string] `json:"agent_id"`
		Deadline optional[int64]  `json:"hard_deadline_at"`
	}
	if err := cmp.Or(decodeStrict(c.body, &body), require("agent_id", body.Run)); err != nil {
		return refusal(err)
	}
	return s.issue(ctx, body.Run.value, body.Deadline, false)
}

func (s *Server) issue(ctx context.Context, run string, deadline optional[int64], activity bool) reply {
	lease := admission.Lease{Activity: activity}
	if deadline.set {
		// One negative number is the zero time, which would mean no deadline.
		lease.Deadline = time.Unix(max(deadline.value, 0), 0)
	}
	_, err := s.Gate.Issue(ctx, run, lease)
	if errors.Is(err, admission.ErrBadRequest) {
		return refusal(err)
	}
	return outcome(err)
}

func (s *Server) serveRenew(ctx context.Context, c *request) reply {
	var body struct {
		Run optional[string] `json:"agent_id"`
	}
	if err := cmp.Or(decodeStrict(c.body, &body), require("agent_id", body.Run)); err != nil {
		return refusal(err)
	}
	err := s.Gate.Renew(ctx, body.Run.value, c.secret)
	if errors.Is(err, admission.ErrBadRequest) || errors.Is(err, admission.ErrUnauthorized) {
		return refusal(err)
	}
	return outcome(err)
}

func (s *Server) serveRegisterChild(ctx context.Context, c *request) reply {
	var body struct {
		Parent    optional[string] `json:"parent"`
		Child     optional[string] `json:"child"`
		SwarmTask string           `json:"swarm_task_id"`
	}
	if err := cmp.Or(decodeLoose(c.body, &body), require("parent", body.Parent), require("child", body.Child)); err != nil {
		return refusal(err)
	}
	live, err := s.Gate.RegisterChild(ctx, body.Parent.value, body.Child.value, body.SwarmTask)
	if err != nil {
		return outcome(err)
	}
	return success(map[string]bool{"live": live})
}

// amount is a JSON number that has yet to be read as money. A wrong type is a
// malformed request, but a number out of range is an ordinary refusal.
type amount string

func (a *amount) UnmarshalJSON(data []byte) error {
	if jsontext.Value(data).Kind() != '0' {
		return errors.New("want a number of dollars")
	}
	*a = amount(data)
	return nil
}

// list is an array of strings, none of them null.
type list = optional[[]optional[string]]

func itemsOf(l list) []string {
	if !l.set {
		return nil
	}
	items := make([]string, len(l.value))
	for i, item := range l.value {
		items[i] = item.value
	}
	return items
}

type policyBody struct {
	Run          optional[string]            `json:"agent_id"`
	Tools        list                        `json:"tools"`
	Dest         list                        `json:"dest"`
	OfflineTools list                        `json:"offline_tools"`
	Irreversible list                        `json:"irreversible"`
	SpendCap     optional[amount]            `json:"spend_cap"`
	MaxCalls     optional[int64]             `json:"max_calls"`
	Prices       optional[map[string]amount] `json:"prices"`
}

func (b *policyBody) policy() (p admission.Policy, err error) {
	p.Tools, p.Dest = itemsOf(b.Tools), itemsOf(b.Dest)
	p.OfflineTools, p.Irreversible = itemsOf(b.OfflineTools), itemsOf(b.Irreversible)
	if b.MaxCalls.set {
		p.MaxCalls = &b.MaxCalls.value
	}
	if b.Prices.set {
		p.Prices = map[string]admission.Money{}
	}
	for tool, price := range b.Prices.value {
		if p.Prices[tool], err = admission.ParseMoney(string(price)); err != nil {
			return p, err
		}
	}
	if b.SpendCap.set {
		p.SpendCap = new(admission.Money)
		*p.SpendCap, err = admission.ParseMoney(string(b.SpendCap.value))
	}
	return p, err
}

func (s *Server) servePolicy(ctx context.Context, c *request) reply {
	var body policyBody
	if err := cmp.Or(decodeLoose(c.body, &body), require("agent_id", body.Run)); err != nil {
		return refusal(err)
	}
	policy, err := body.policy()
	if err != nil {
		return outcome(err)
	}
	return outcome(s.Gate.SetPolicy(ctx, body.Run.value, policy))
}

func (s *Server) serveSpend(ctx context.Context, c *request) reply {
	var body struct {
		Run optional[string] `json:"agent_id"`
		USD optional[amount] `json:"usd"`
	}
	if err := cmp.Or(decodeLoose(c.body, &body), require("agent_id", body.Run), require("usd", body.USD)); err != nil {
		return refusal(err)
	}
	usd, err := admission.ParseMoney(string(body.USD.value))
	if err != nil {
		return outcome(err)
	}
	spent, err := s.Gate.Spend(ctx, body.Run.value, usd)
	if err != nil {
		return outcome(err)
	}
	code := admission.Code("ok")
	if spent.CapReached {
		code = admission.CodeSpendCap
	}
	return success(map[string]any{"ok": true, "code": code, "spend_usd": spent.Total})
}
