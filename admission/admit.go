package admission

import (
	"cmp"
	"context"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Decision is the answer to a Request. The zero value is a denial.
type Decision struct {
	Allowed bool
	Code    Code // of a denial
	// CallID is the id in the call's records.
	CallID string
	// Recorded is true for an allow whose result [Supervision.Finished] would keep.
	Recorded bool
	// RequestID, with needs_human, names the call's request in the inbox.
	RequestID string
	// NewRequest is true for the one denial that made the request.
	NewRequest bool
	// Note is empty while the request waits for an answer. Otherwise it says
	// why a retry is of no use: an operator refused, or a part of the call
	// could not be read, or the run has too many requests.
	Note string
	// Rule is the rule of [Policy.Deny] or [Policy.Ask] that denied the call, if
	// one did. For the first, Note says what it forbids.
	Rule string
}

// Err returns nil for an allow. For a denial it returns an [*Error] with the
// denial's code, which matches [ErrDenied].
func (d Decision) Err() error {
	if d.Allowed {
		return nil
	}
	e := &Error{Code: cmp.Or(d.Code, CodeUnavailable), RequestID: d.RequestID, Err: ErrDenied}
	e.Message = "the call is denied: " + string(e.Code)
	if d.Note != "" {
		e.Message += "; " + d.Note
	} else if d.RequestID != "" {
		e.Message += "; retry once an operator has approved request " + d.RequestID
	}
	return e
}

// Rule names the part of a run that denied a call.
type Rule string

// The rules.
const (
	RuleCall         Rule = "call" // no rule of a run: the call itself could not be read
	RuleKill         Rule = "kill"
	RuleDeadline     Rule = "deadline"
	RuleLease        Rule = "lease"
	RulePause        Rule = "pause"
	RuleClip         Rule = "clip"
	RuleDeny         Rule = "deny"
	RuleAsk          Rule = "ask"
	RuleTools        Rule = "tools"
	RuleDest         Rule = "dest"
	RuleOfflineTools Rule = "offline_tools"
	RuleSpendCap     Rule = "spend_cap"
	RuleMaxCalls     Rule = "max_calls"
	RuleIrreversible Rule = "irreversible"
	RuleExactOnly    Rule = "exact_only"
	RuleGrant        Rule = "grant"
)

// Explanation is what Admit would decide, and why.
type Explanation struct {
	Allowed bool   `json:"allowed"`
	Code    Code   `json:"code,omitzero"`
	Run     string `json:"run,omitzero"` // whose rule denies: the run itself or an ancestor
	Rule    Rule   `json:"rule,omitzero"`
	Detail  string `json:"detail"`   // one sentence for people
	Cost    Money  `json:"cost_usd"` // what an allow would charge
}

// Admit decides one call for a program that holds the Gate, and so needs no
// credential. The decision, what it uses up and its evidence are one commit,
// made before Admit returns. A denial is not an error, but an error always comes
// with a denial: ErrBadRequest for a malformed request, or ErrUnavailable. If
// only the run's own row is unreadable, that also matches ErrDenied, as a retry
// is of no use.
func (g *Gate) Admit(ctx context.Context, req Request) (Decision, error) {
	return Caller{gate: g}.Admit(ctx, req)
}

// Dispatch calls f if req is allowed, and returns f's error. Otherwise it
// returns Admit's error, or one that matches [ErrDenied].
func (g *Gate) Dispatch(ctx context.Context, req Request, f func(context.Context) error) error {
	d, err := g.Admit(ctx, req)
	switch {
	case err != nil || !d.Allowed:
		return cmp.Or(err, d.Err())
	case ctx.Err() != nil:
		g.withhold(ctx, Caller{}.prepare(req), d)
		return unavailable(ctx.Err())
	}
	return f(ctx)
}

// DispatchAction is Dispatch for an exact action. f is given the arguments
// that were approved, in canonical form, and should act on no others.
func (g *Gate) DispatchAction(ctx context.Context, a *Action, f func(ctx context.Context, arguments []byte) error) error {
	frozen, _, err := a.Checked()
	if err != nil {
		return err
	}
	return g.Dispatch(ctx, Request{Action: frozen}, func(ctx context.Context) error { return f(ctx, frozen.Arguments) })
}

// Explain says what Admit would decide now. It changes nothing.
func (g *Gate) Explain(ctx context.Context, req Request) (Explanation, error) {
	a := Caller{}.prepare(req)
	if a.malformed != nil {
		return Explanation{Code: failed(a.malformed).Code}, a.malformed
	}
	e := Explanation{Code: CodeUnavailable}
	err := g.view(ctx, func(v *view) error {
		f, _, err := v.gather(a)
		if err == nil {
			e = decide(a, f).explain()
		}
		return err
	})
	return e, err
}

func (v verdict) explain() Explanation {
	e := Explanation{Allowed: v.code == "", Code: v.code, Rule: v.rule, Detail: v.detail, Cost: v.cost}
	if v.rule == RuleDeny {
		e.Detail += ": " + v.note
	}
	switch {
	case v.by != nil:
		e.Run = v.by.ID
	case v.useGrant:
		e.Detail = "no rule denies the call, and it would use up its grant"
	case v.useApproval:
		e.Detail = "no rule denies the call, and it would use up the run's approval"
	case e.Allowed:
		e.Detail = "no rule denies the call"
	}
	return e
}

func failed(err error) Decision {
	return Decision{Code: unavailable(err).(*Error).Code} //nolint:errorlint // the gate never wraps its own errors
}

// gather loads what a decision needs. If the call needs a person's consent, it
// also returns what the inbox knows of it.
func (v *view) gather(req *attempt) (f facts, q *question, err error) {
	if req.secret != nil {
		if err := v.authenticate(RoleAdmission, req.secret, req.Run); err != nil {
			return f, nil, err
		}
	}
	f.line, err = v.ancestry(v.lookup(req.Run))
	f.now = v.now
	if err == nil {
		f.rules, err = applyRules(req, f.line)
		f.earlier = priorOf(req, f)
	}
	if err != nil || needsApproval(req, f) == nil {
		return f, nil, err
	}
	if req.Action != nil {
		grant, err := v.Grant(req.Run, req.Action.Nonce)
		if err != nil {
			return f, nil, err
		}
		// A spent envelope is not reopened through the inbox.
		if grant != nil && grant.Fingerprint == req.fingerprint {
			f.grant = grant
			return f, nil, nil
		}
		if req.Action.ExpiresAt*1000 <= v.now.Wall {
			return f, nil, nil
		}
	}
	q, err = v.question(req, f)
	if err == nil && q.request != nil && q.request.State == string(Approved) {
		f.grant, err = v.Grant(req.Run, q.request.ID)
	}
	return f, q, err
}

// admit decides req and applies the verdict.
func (t *txn) admit(req *attempt) (Decision, verdict, error) {
	f, q, err := t.gather(req)
	if err != nil {
		return Decision{}, verdict{}, err
	}
	v := decide(req, f)
	d := Decision{Allowed: v.code == "", Code: v.code, CallID: req.ID, Note: v.note, Rule: v.quoted}
	if len(f.line) == 0 {
		return d, v, t.recordDecision(nil, req, v)
	}
	run := f.line[0]
	if d.Allowed && req.AdmittedAs == run.ID && v.cost <= f.earlier.paid {
		return d, v, nil // it is in the records already
	}
	if f.earlier.runs != nil { // the verdict was reached on copies, and the next call will note a lapse or a cap
		v.capped = nil
	}
	req.recorded = records(f.line)
	if final(v.code) && v.by != nil && f.earlier.runs == nil {
		t.lapse(v.by)
	}
	if req.Kind != policy.ModelRequest {
		t.pauseCapped(f.line, v.capped)
	}
	if v.active {
		t.touch(run)
	}
	switch {
	case d.Allowed && f.earlier.runs != nil:
		t.chargeAgain(f, v.cost)
	case d.Allowed && req.Kind == policy.ToolCall:
		t.charge(f.line, v.cost, 1)
	case d.Allowed && v.cost > 0:
		t.charge(f.line, v.cost, 0)
	}
	if v.useApproval {
		used := req.Tool
		if !slices.Contains(run.Approvals, used) {
			used = req.Alias
		}
		run.Approvals = without(run.Approvals, used)
		t.save(run)
		t.changes.Sync = true
	}
	if v.useGrant {
		t.useGrant(run, f.grant, req.ID)
		if q != nil {
			t.changes.DropRequests = append(t.changes.DropRequests, q.request.ID)
			t.announce(run)
		}
	}
	err = t.recordAsked(run, req, v, q)
	if v.askable && q != nil {
		t.ask(run, req, v.cost, q, &d)
	}
	return d, v, err
}

// touch renews an activity lease.
func (t *txn) touch(run *store.Run) { t.extend(run, window(run, t.now)) }

func (t *txn) charge(line []*store.Run, cost Money, calls int64) {
	line[0].OwnSpent += int64(cost)
	for _, run := range line {
		run.Spent += int64(cost)
		run.Calls += calls
		t.saveMeter(run)
	}
	if cost > 0 {
		t.changes.Sync = true
	}
}

// pauseCapped pauses the runs of line whose caps are reached, and returns them.
// It spares a line that uses models: its total may be an estimate that will
// fall, and raising the cap must be enough to let its agent go on.
func (t *txn) pauseCapped(line, capped []*store.Run) []*store.Run {
	if !slices.ContainsFunc(capped, func(run *store.Run) bool { return !run.Capped }) {
		return capped
	}
	spared, err := t.usesModels(line)
	if spared || err != nil {
		t.err = cmp.Or(t.err, err)
		return nil
	}
	for _, run := range capped {
		run.Capped = true
		t.save(run)
		t.announce(run)
	}
	return capped
}
