package admission

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// facts is all that a decision rests on besides the request.
type facts struct {
	now     store.Time
	line    []*store.Run // the run and its ancestors, nearest first; empty for an unknown run
	grant   *store.Grant // made for exactly this call, in whatever state
	rules   rulings
	earlier prior
}

// verdict is a decision with all that follows from it.
type verdict struct {
	code   Code // empty for an allow
	by     *store.Run
	rule   Rule
	detail string
	quoted string // the rule of Deny or Ask that decided
	note   string // for the caller: what could not be read, if that is why

	cost        Money        // to charge, if allowed
	useApproval bool         // the run's one-shot approval is used up
	useGrant    bool         // the grant is used up
	active      bool         // the call renews an activity lease
	capped      []*store.Run // to pause, their caps being reached
	askable     bool         // a grant is all that the call lacks
}

// decide is the gate's one rule book. It is pure: it reads nothing but its
// arguments and changes nothing. The first denial ends it, and uses nothing up.
func decide(req *attempt, f facts) verdict {
	granted := f.grant != nil && f.grant.Used == 0 && f.grant.Revoked == 0 && f.now.Wall < f.grant.Expires
	f.line = f.earlier.undone(f.line)
	v := judge(req, f, granted)
	if v.code == CodeNeedsHuman {
		v.askable = judge(req, f, true).code == ""
	}
	return v
}

func judge(req *attempt, f facts, granted bool) (v verdict) {
	if req.Unread.Call != "" {
		v.note = req.Unread.Call
		return v.deny(cmp.Or(req.unreadCode, CodeBadRequest), nil, RuleCall, "the call cannot be read")
	}
	if len(f.line) == 0 {
		return v.deny(CodeNoLease, nil, RuleLease, "there is no run %s", req.Run)
	}
	run, ancestors := f.line[0], f.line[1:]
	if code := over(run, f.now); code != "" {
		return v.ended(code, run)
	}

	if req.stopped() {
		code, ended := overAbove(ancestors, f.now)
		if code != "" {
			return v.ended(code, ended)
		}
		return v.deny(CodeKilled, run, RuleKill, "run %s is being stopped", run.ID)
	}

	for _, a := range ancestors {
		if capReached(a) && over(a, f.now) == "" {
			v.capped = append(v.capped, a)
		}
	}
	for _, a := range ancestors {
		if code := over(a, f.now); code != "" {
			return v.ended(code, a)
		}
		v = v.checkRunning(a)
		if v.code != "" {
			return v
		}
	}
	if req.MCP && run.Policy.Tools == nil {
		return v.deny(CodePolicyRequired, run, RuleTools, "run %s lists no tools, which MCP calls require", run.ID)
	}
	v.active, v.cost = run.Activity, costOf(req, f.line)
	if f.rules.deny != nil {
		r := f.rules.deny
		v.quoted, v.note = r.rule, r.String()
		return v.deny(CodePurposeExceeded, r.by, RuleDeny, "run %s denies it", r.by.ID)
	}

	// A grant for a call whose arguments nobody saw is not an exact one.
	exact := req.Action != nil || (granted || f.earlier.approved) && req.Arguments != nil
	for _, a := range ancestors {
		v = v.checkPurpose(req, a, exact)
		if v.code != "" {
			return v
		}
	}
	if capReached(run) {
		v.capped = append(v.capped, run)
	}
	v = v.checkRunning(run)
	if v.code != "" {
		return v
	}
	v = v.checkPurpose(req, run, exact)
	if v.code != "" {
		return v
	}

	if req.Unread.Cost != "" {
		capped := guessCountsFor(req, f.line)
		if capped != nil {
			v.note = req.Unread.Cost
			return v.deny(CodeBadRequest, capped, RuleSpendCap, "the call's amount cannot be charged against the cap of run %s", capped.ID)
		}
	}
	for _, r := range f.line {
		v = v.checkBudget(req, r)
		if v.code != "" {
			return v
		}
	}

	by := needsApproval(req, f)
	switch {
	case by == nil:
	case granted:
		v.useGrant = true
	case req.Action != nil:
		return v.deny(CodeNeedsHuman, run, RuleGrant, "run %s holds no unused grant for exactly this action", run.ID)
	case slices.Contains(run.Approvals, req.Tool), slices.Contains(run.Approvals, req.Alias):
		v.useApproval = true
	case f.rules.ask != nil:
		v.quoted = f.rules.ask.rule
		return v.deny(CodeNeedsHuman, by, RuleAsk, "by the rule '%s' of run %s, %s needs an approval", v.quoted, by.ID, f.rules.ask.what)
	default:
		return v.deny(CodeNeedsHuman, by, RuleIrreversible, "run %s lists %s as irreversible, and no approval is held", by.ID, req.Tool)
	}
	return v
}

// needsApproval returns the nearest run by which the call needs a person's consent.
func needsApproval(req *attempt, f facts) *store.Run {
	if f.earlier.approved {
		return nil
	}
	if f.rules.ask != nil {
		return f.rules.ask.by
	}
	if req.Kind != policy.ToolCall {
		return nil
	}
	for _, run := range f.line {
		if req.Action != nil || run.Policy.NeedsApproval(&req.Request) || req.among(run.ExactOnly) {
			return run
		}
	}
	return nil
}

// costOf returns what an allow charges: the highest of the stated cost, the
// prices and, where it counts, the guess.
func costOf(req *attempt, line []*store.Run) Money {
	cost := req.Cost
	if req.Kind != policy.ToolCall {
		return cost
	}
	for _, run := range line {
		price, priced := run.Policy.Price(req.Tool)
		cost = max(cost, price)
		if req.Alias != "" {
			other, _ := run.Policy.Price(req.Alias)
			cost = max(cost, other)
		}
		for pattern, price := range run.Policy.Prices {
			if !priced && req.MCP && policy.Resembles([]string{pattern}, req.Tool) {
				cost = max(cost, price)
			}
		}
	}
	if req.Guess > cost && guessCountsFor(req, line) != nil {
		return req.Guess
	}
	return cost
}

// guessCountsFor returns a run whose cap is charged with the amounts found in
// the tool's arguments, or nil. A price of 0 exempts the tool from the caps of
// that run and its descendants, and never from an ancestor's.
func guessCountsFor(req *attempt, line []*store.Run) *store.Run {
	free := false
	for _, run := range slices.Backward(line) {
		price, priced := run.Policy.Price(req.Tool)
		if !priced && req.Alias != "" {
			price, priced = run.Policy.Price(req.Alias)
		}
		if priced {
			free = price == 0
		}
		if run.Policy.SpendCap != nil && !free {
			return run
		}
	}
	return nil
}

func capReached(run *store.Run) bool {
	return run.Policy.SpendCap != nil && Money(run.Spent) >= *run.Policy.SpendCap
}

func clipOf(run *store.Run, tool string) *store.Clip {
	for i := range run.Clips {
		if policy.Match(run.Clips[i].Tool, tool) {
			return &run.Clips[i]
		}
	}
	return nil
}

func (v verdict) checkRunning(run *store.Run) verdict {
	switch {
	case capReached(run):
		return v.deny(CodeSpendCap, run, RuleSpendCap, "run %s has spent $%v of its cap of $%v",
			run.ID, Money(run.Spent), *run.Policy.SpendCap)
	case run.Paused || run.Capped:
		return v.deny(CodePaused, run, RulePause, "run %s is paused", run.ID)
	}
	return v
}

func (v verdict) checkPurpose(req *attempt, run *store.Run, exact bool) verdict {
	p := &run.Policy
	switch {
	case req.Kind == policy.Connection && p.Dest != nil && (req.Dest == nil || !policy.MatchesDest(p.Dest, *req.Dest)):
		return v.deny(CodePurposeExceeded, run, RuleDest, "the destination is not among those of run %s", run.ID)
	case req.Kind != policy.ToolCall:
	case clipOf(run, req.Tool) != nil, req.Alias != "" && clipOf(run, req.Alias) != nil:
		return v.deny(CodePurposeExceeded, run, RuleClip, "%s is clipped on run %s", req.Tool, run.ID)
	case p.Tools != nil && !req.among(p.Tools):
		return v.deny(CodePurposeExceeded, run, RuleTools, "%s is not among the tools of run %s", req.Tool, run.ID)
	case p.Dest != nil && req.Dest != nil && !policy.MatchesDest(p.Dest, *req.Dest):
		v.note = req.Unread.Dest
		return v.deny(CodePurposeExceeded, run, RuleDest, "the destination is not among those of run %s", run.ID)
	case p.Dest != nil && req.Unread.Dest != "" && !slices.Contains(p.Dest, "*"):
		v.note = req.Unread.Dest
		return v.deny(CodeBadRequest, run, RuleDest, "the destination cannot be checked against those of run %s", run.ID)
	case p.Dest != nil && req.Dest == nil && req.Unread.Dest == "" && !req.among(p.OfflineTools):
		return v.deny(CodePurposeExceeded, run, RuleOfflineTools,
			"the call has no destination, and %s is not among the offline tools of run %s", req.Tool, run.ID)
	case !exact && req.among(run.ExactOnly):
		return v.deny(CodeNeedsHuman, run, RuleExactOnly, "run %s allows %s only as an approved exact action", run.ID, req.Tool)
	}
	return v
}

func (v verdict) checkBudget(req *attempt, run *store.Run) verdict {
	limit := policy.MaxMoney
	if run.Policy.SpendCap != nil {
		limit = *run.Policy.SpendCap
	}
	switch left := limit - Money(run.Spent); {
	case v.cost > left:
		return v.deny(CodeSpendCap, run, RuleSpendCap, "the call costs $%v, and run %s has $%v left", v.cost, run.ID, left)
	case req.Kind == policy.ToolCall && run.Policy.MaxCalls != nil && run.Calls >= *run.Policy.MaxCalls:
		return v.deny(CodeSpendCap, run, RuleMaxCalls, "run %s has reached its limit of %d calls", run.ID, *run.Policy.MaxCalls)
	}
	return v
}

func (v verdict) ended(code Code, run *store.Run) verdict {
	rule := RuleLease
	switch code {
	case CodeKilled:
		rule = RuleKill
	case CodeDeadlineExceeded:
		rule = RuleDeadline
	}
	return v.deny(code, run, rule, "run %s %s", run.ID, describeEnd(code))
}

func (v verdict) deny(code Code, by *store.Run, rule Rule, format string, args ...any) verdict {
	v.code, v.by, v.rule, v.detail = code, by, rule, fmt.Sprintf(format, args...)
	return v
}
