package digest

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// A Step is one call, with all that became of it, or one event in a run's life.
type Step struct {
	Time time.Time `json:"time"`
	Run  string    `json:"agent_id"`
	Kind StepKind  `json:"kind"`
	// Tool is the tool, program, model or protocol.
	Tool string `json:"tool,omitzero"`
	// Subject is what a person would name the step by: a command, a file, a host or a sentence.
	Subject string   `json:"subject,omitzero"`
	Files   []string `json:"files,omitzero"`
	Dest    string   `json:"dest,omitzero"`

	Status Status `json:"status,omitzero"`
	// Approved is true if an operator consented to the call.
	Approved bool `json:"approved,omitzero"`
	// Code and Why give the cause of a denial.
	Code admission.Code `json:"code,omitzero"`
	Why  string         `json:"why,omitzero"`
	// Waited is the time to an operator's answer, and Took that from the allow to the result, in seconds.
	Waited float64         `json:"waited_seconds,omitzero"`
	Took   float64         `json:"seconds,omitzero"`
	Cost   admission.Money `json:"cost_usd,omitzero"`
	// Policy has the fields that an event set.
	Policy *policy.Policy `json:"policy,omitzero"`

	CallID    string `json:"call_id,omitzero"`
	RequestID string `json:"request_id,omitzero"`
	admission.Detail

	changes  bool            // it writes its Files
	allowed  time.Time       // later than Time, if it was held
	reported admission.Money // by an event of spend
}

// StepKind sorts steps.
type StepKind string

// The kinds of steps.
const (
	ToolStep       StepKind = "tool"
	StartStep               = StepKind(policy.Start)
	ModelStep               = StepKind(policy.ModelRequest)
	ConnectionStep          = StepKind(policy.Connection)
	// EventStep is something done to a run, and RunStep the beginning or end of a nested one.
	EventStep StepKind = "event"
	RunStep   StepKind = "run"
)

// Status is the last that is known of a call.
type Status string

// The statuses.
const (
	Allowed   Status = "allowed" // and nobody reported its end
	Succeeded        = Status(admission.Succeeded)
	Errored          = Status(admission.Failed)
	Returned         = Status(admission.Returned)
	Withheld  Status = "withheld" // allowed, but a stop overtook it

	Denied     Status = "denied"
	Pending    Status = "waiting"    // for an operator, now
	Unanswered Status = "unanswered" // and it can no longer be
	Refused    Status = "refused"    // by an operator
	Retry      Status = "not_held"   // approved once its caller had given up, so only a retry can run
)

// Denial reports whether the call was kept from running, for good.
func (s Status) Denial() bool { return s == Denied || s == Unanswered || s == Refused }

func (s Status) ran() bool { return s == Allowed || s == Succeeded || s == Errored || s == Returned }

// teller turns a run's records into steps.
type teller struct {
	top      string
	begun    bool // the record of top's beginning was there
	steps    []*Step
	denials  int64             // records of them
	open     map[callKey]*Step // the calls of which more may be heard
	hooked   map[string]*Step  // by id, the allowed calls that a proxy may see next
	requests map[string]*Step
	consumed callKey // the call that is about to be allowed by a grant
	// leased is the last record, if that made a run. The policy of the same commit is no event.
	leased lease
	ends   map[string]*Step
}

type callKey struct{ run, id string }

type lease struct {
	run string
	at  time.Time
}

func newTeller(top string) *teller {
	return &teller{
		top: top, open: map[callKey]*Step{}, hooked: map[string]*Step{}, requests: map[string]*Step{}, ends: map[string]*Step{},
	}
}

func (t *teller) add(e *admission.Entry) {
	key, leased := callKey{e.Run, e.CallID}, t.leased
	t.leased = lease{}
	switch e.Kind {
	case evidence.Decision:
		t.decide(e, key)
	case evidence.Start:
		t.begin(e).Status = Allowed
		t.moveBack()
	case evidence.ActionConsume:
		t.consumed = key
	case evidence.Result, evidence.Withheld, evidence.Settle, evidence.Request:
		if step := t.open[key]; step != nil {
			t.amend(step, e)
		}
	case evidence.ActionApprove, evidence.RequestDeny:
		t.answer(e)
	case evidence.Lease:
		t.leased, t.begun = lease{e.Run, e.Time}, t.begun || e.Run == t.top
		if e.Run != t.top {
			t.event(e, RunStep, "started")
		}
	case evidence.Kill, evidence.Outcome:
		if e.Run != t.top && t.ends[e.Run] == nil {
			t.ends[e.Run] = t.event(e, RunStep, "")
		}
	case evidence.Policy:
		if leased.run != e.Run || !leased.at.Equal(e.Time) {
			t.event(e, EventStep, "was given").Policy = &e.Fields.Policy
		}
	default:
		if text := eventText(e); text != "" {
			t.event(e, EventStep, text).reported = reportedIn(e)
		}
	}
}

func eventText(e *admission.Entry) string {
	p := e.Fields
	switch e.Kind {
	case evidence.Pause:
		return "was paused"
	case evidence.Resume:
		return "was resumed" + inBrackets(e.Note)
	case evidence.Clip:
		return "had " + p.Tool + " clipped"
	case evidence.Approve:
		return "had one call of " + p.Tool + " approved"
	case evidence.ActionRevoke:
		return "had an approval withdrawn"
	case evidence.Spend:
		return "was charged $" + cmp.Or(p.Amount, new(admission.Money)).String()
	case evidence.OutcomeUnknown:
		return "left " + Count(int(p.Calls), "call", "calls") + " of " + p.Tool + " unanswered"
	}
	return ""
}

func (t *teller) event(e *admission.Entry, kind StepKind, text string) *Step {
	step := &Step{Time: e.Time, Run: e.Run, Kind: kind, Subject: text}
	t.steps = append(t.steps, step)
	return step
}

// begin adds the step of a call.
func (t *teller) begin(e *admission.Entry) *Step {
	step := t.event(e, cmp.Or(StepKind(e.Fields.CallKind), ToolStep), "")
	step.Tool, step.CallID, step.Detail = e.Fields.Tool, e.CallID, e.Detail
	if e.Dest != nil {
		step.Dest = *e.Dest
	}
	step.describe()
	return step
}

// moveBack puts the last step in its place in time, as starts are recorded in batches.
func (t *teller) moveBack() {
	for i := len(t.steps) - 1; i > 0 && t.steps[i].Time.Before(t.steps[i-1].Time); i-- {
		if before := t.steps[i-1]; before.Kind == StartStep && before.Run == t.steps[i].Run && before.routine() {
			return
		}
		t.steps[i], t.steps[i-1] = t.steps[i-1], t.steps[i]
	}
}

// decide adds a call, unless it is decided again under its id: after it was held, or
// by a proxy after a hook.
func (t *teller) decide(e *admission.Entry, key callKey) {
	step, p := t.open[key], e.Fields
	if step == nil || step.Code != admission.CodeNeedsHuman {
		step = t.hooked[e.CallID]
		delete(t.hooked, e.CallID)
	}
	if step == nil {
		step = t.begin(e)
	}
	t.open[key] = step
	if p.Outcome == "allow" {
		step.Status, step.Code, step.Why, step.Cost, step.allowed = Allowed, "", "", max(step.Cost, p.Cost), e.Time
		step.Approved = step.Approved || p.ApprovalUsed || t.consumed == key
		if strings.HasPrefix(p.Tool, "mcp_") {
			t.hooked[e.CallID] = step
		}
		return
	}
	t.denials++
	if step.Status != Refused && (step.Status != Pending || p.Code != admission.CodeNeedsHuman) {
		step.Status, step.Code, step.Why = Denied, p.Code, strings.TrimPrefix(e.Note, "run "+t.top+" denies it: ")
	}
}

// amend adds what a later record says of a call.
func (t *teller) amend(step *Step, e *admission.Entry) {
	switch p := e.Fields; e.Kind {
	case evidence.Request:
		step.Status, step.RequestID = Pending, p.RequestID
		t.requests[p.RequestID] = step
	case evidence.Withheld:
		step.Status = Withheld
	case evidence.Settle:
		step.Status, step.Cost = Returned, cmp.Or(p.Usage, &policy.Usage{}).Cost
	case evidence.Result:
		if !step.Status.ran() { // the hook tells of a proxy's denial as a failure
			return
		}
		step.Status, step.Took = Status(p.Outcome), max(0, e.Time.Sub(step.allowed).Seconds())
		step.ExitCode, step.Error = e.Detail.ExitCode, e.Detail.Error
		delete(t.open, callKey{e.Run, e.CallID})
	}
}

func (t *teller) answer(e *admission.Entry) {
	step := t.requests[cmp.Or(e.Fields.RequestID, e.Fields.Nonce)]
	if step == nil {
		t.event(e, EventStep, "had an exact call of "+e.Fields.Tool+" approved")
		return
	}
	step.Waited, step.Approved = max(0, e.Time.Sub(step.Time).Seconds()), e.Kind == evidence.ActionApprove
	if step.Approved {
		step.Status, step.Why = Retry, ""
	} else {
		step.Status, step.Why = Refused, "an operator refused it"+inBrackets(e.Note)
	}
}

// conclude fills in what only the present state of the runs and the inbox can say.
func (t *teller) conclude(runs map[string]Run, waiting []admission.InboxRequest) {
	for id, step := range t.ends {
		step.Subject = runs[id].Condition.Text
	}
	for id, step := range t.requests {
		if step.Status == Pending && !slices.ContainsFunc(waiting, func(r admission.InboxRequest) bool { return r.ID == id }) {
			step.Status = Unanswered
		}
	}
}
