package toolcall

import (
	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Denial is a denial as a model and its host should see it. It may name a key of
// the arguments, but holds none of their values and of the policy only the rule that decided.
type Denial struct {
	Code      string
	Retry     string // when the same call could succeed
	RequestID string // the request that an operator can approve, if any
	Text      string
}

// Deny words the gate's denial of call. An unknown code becomes store_unavailable.
func Deny(call policy.Call, decision admission.Decision) Denial {
	d := Denial{Code: string(decision.Code), RequestID: decision.RequestID, Retry: "after_operator_intervention"}
	var hint string
	switch d.Code {
	case "killed", "lease_expired", "deadline_exceeded":
		d.Retry, hint = "never", "Do not retry this run."
	case "paused":
		d.Retry, hint = "after_operator_resume", "The operator has paused this run. Wait until it is resumed."
	case "purpose_exceeded":
		hint = "The operator has not allowed this tool or destination. Do not retry or work around it; ask the operator."
		if decision.Rule != "" {
			hint = "The operator has set a rule. Do not do what it forbids in another way; ask the operator."
		}
		if decision.Note == "" && call.Dest != nil {
			decision.Note = sourceOfDest(call)
		}
	case "spend_cap":
		hint = "The run's budget does not cover this call. Only the operator can raise it."
	case "needs_human":
		hint = "This call needs the operator's approval before a retry."
		if d.RequestID != "" && decision.Note == "" {
			hint = "This call waits for the operator as request " + d.RequestID +
				". Once it is approved, retry with exactly the same arguments."
		}
		if decision.Rule != "" {
			hint = "The rule '" + decision.Rule + "' asks first. " + hint
		}
	case "bad_request":
		hint = "The gate could not judge this call as it was written. Ask the operator before a retry."
	case "no_lease", "policy_required", "unauthorized", "forbidden":
		hint = "The gate is not set up for this run. The operator must fix that before a retry."
	default:
		d.Code, d.Retry = "store_unavailable", "after_service_recovery"
		hint = "The gate cannot be reached. Make no more calls until the operator says that it is back."
	}
	d.Text = "DeadBolt denied: " + d.Code + ". " + hint
	if decision.Note != "" {
		d.Text += " (" + decision.Note + ")"
	}
	return d
}

// sourceOfDest names the key that a call's destination was read from, if any.
func sourceOfDest(call policy.Call) string {
	found, _ := inspect(call.Arguments, nil) // broken arguments name no host
	if found.places.first.host == "" {
		return ""
	}
	return "the destination is that of the key " + quote(found.places.first.key.name)
}
