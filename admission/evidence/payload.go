package evidence

import (
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Kind says what a record tells of.
type Kind string

// The kinds of records, each with the fields of its [Payload] besides Run.
const (
	Attempt         Kind = "tool_attempt"     // Tool, CallKind
	PurposeExceeded Kind = "purpose_exceeded" // Tool, Breaker
	Decision        Kind = "decision"         // Tool, CallKind, Outcome, Code, Cost, ApprovalUsed, Denials, DetailHash
	Result          Kind = "result"           // Tool, Outcome, DetailHash
	Start           Kind = "start"            // Tool, CallKind, DetailHash; of a program that needed no decision
	Withheld        Kind = "withheld"         // Tool
	OutcomeUnknown  Kind = "outcome_unknown"  // Tool, Calls
	Spend           Kind = "spend"            // Amount, BudgetPaused
	Settle          Kind = "settle"           // Tool, Usage, whose cost replaces that of the call's Decision

	Lease   Kind = "lease"            // State, ExpiresAt, Deadline, SupervisionRoot, Parent, SwarmTask, Name, Host, Labels
	Adopt   Kind = "adopt"            // Deadline
	Renew   Kind = "supervisor_renew" // ExpiresAt, Renewed
	Policy  Kind = "policy"           // State, Policy
	Pause   Kind = "pause"            // State
	Resume  Kind = "resume"           // State
	Clip    Kind = "clip"             // Tool
	Kill    Kind = "kill"             // Reason, Revoked, Swarm
	Outcome Kind = "outcome"          // Reason, OutcomeHash

	Approve           Kind = "approve"            // Tool
	Request           Kind = "request"            // Tool, RequestID
	RequestDeny       Kind = "request_deny"       // Tool, RequestID
	ActionApprove     Kind = "action_approve"     // Tool, Nonce, Fingerprint, ExpiresAt
	ActionConsume     Kind = "action_consume"     // Tool, Nonce, Fingerprint
	ActionRevoke      Kind = "action_revoke"      // Nonce
	ActionRequirement Kind = "action_requirement" // Tool, Required

	// Those of a supervisor's credential have "supervisor_" in front.
	CredentialIssue  Kind = "credential_issue"  // CredentialID, Scope, ExpiresAt
	CredentialRevoke Kind = "credential_revoke" // CredentialID, Scope

	Halt  Kind = "halt" // Revoked
	Rearm Kind = "rearm"
	Prune Kind = "prune" // Before, Runs, Records
	// Import has Runs, and Records and Fingerprint, which name the old store's last record.
	Import Kind = "import"
)

// Payload is what a record says. Its [Kind] tells which fields are in use.
// Times are in Unix seconds. The fields are in the order of their JSON names,
// which spares the records of an admission from being sorted.
type Payload struct {
	Run             string            `json:"agent_id,omitzero"`
	ApprovalUsed    bool              `json:"approval_used,omitzero"` // the run's one-shot approval
	Before          int64             `json:"before,omitzero"`
	Breaker         policy.Code       `json:"breaker,omitzero"`
	BudgetPaused    []string          `json:"budget_paused,omitzero"`
	CallKind        policy.Kind       `json:"call_kind,omitzero"`
	Calls           int64             `json:"calls,omitzero"`
	Code            policy.Code       `json:"code,omitzero"` // "ok" for an allow
	Cost            policy.Money      `json:"cost_usd,omitzero"`
	CredentialID    string            `json:"credential_id,omitzero"`
	Denials         int64             `json:"denials,omitzero"`       // of the run so far, once not all are stored
	DetailHash      string            `json:"detail_sha256,omitzero"` // salted, of what a policy with Record keeps
	ExpiresAt       *int64            `json:"expires_at,omitzero"`
	Fingerprint     string            `json:"fingerprint,omitzero"`
	Deadline        Nullable[int64]   `json:"hard_deadline_at,omitzero"`
	Host            string            `json:"host,omitzero"`
	Labels          map[string]string `json:"labels,omitempty"`
	Name            string            `json:"name,omitzero"`
	Nonce           string            `json:"nonce,omitzero"`
	Outcome         string            `json:"outcome,omitzero"` // "allow" or "deny", or how the call ended
	OutcomeHash     string            `json:"outcome_sha256,omitzero"`
	Parent          string            `json:"parent_id,omitzero"`
	Reason          string            `json:"reason,omitzero"`
	Records         int64             `json:"records,omitzero"`
	Renewed         []string          `json:"renewed,omitzero"`
	RequestID       string            `json:"request_id,omitzero"`
	Required        *bool             `json:"required,omitzero"`
	Revoked         *int              `json:"revoked_n,omitzero"`
	Runs            *int64            `json:"runs,omitzero"`
	Scope           string            `json:"scope,omitzero"`
	State           string            `json:"state,omitzero"`
	SupervisionRoot Nullable[string]  `json:"supervision_root,omitzero"`
	Swarm           *int              `json:"swarm_n,omitzero"`
	SwarmTask       string            `json:"swarm_task_id,omitzero"`
	Tool            string            `json:"tool,omitzero"`
	Usage           *policy.Usage     `json:"usage,omitzero"`
	Amount          *policy.Money     `json:"usd,omitzero"`

	Policy policy.Policy `json:",embed"` // the fields that were given
}

// Encode returns the form that is stored and hashed: compact JSON with sorted keys.
func (p *Payload) Encode() ([]byte, error) {
	encoded, err := json.Marshal(p, moneyAsText)
	if err == nil && (p.Labels != nil || !p.Policy.IsZero()) {
		err = (*jsontext.Value)(&encoded).Format(jsontext.ReorderRawObjects(true))
	}
	return encoded, err
}

// moneyAsText keeps amounts in strings, which no reader rounds.
var moneyAsText = json.JoinOptions(
	json.WithMarshalers(json.MarshalToFunc(func(e *jsontext.Encoder, m policy.Money) error {
		return e.WriteToken(jsontext.String(m.String()))
	})),
	json.WithUnmarshalers(json.UnmarshalFromFunc(func(d *jsontext.Decoder, m *policy.Money) error {
		token, err := d.ReadToken()
		if err != nil {
			return err
		}
		// A record that was imported may hold any float.
		if dollars, _ := strconv.ParseFloat(token.String(), 64); dollars > float64(policy.MaxMoney/policy.Dollar) {
			*m = policy.MaxMoney
			return nil
		}
		*m, err = policy.ParseMoney(token.String())
		return err
	})),
)

// Nullable is a field that, if Present, is written as null when its Value is zero.
type Nullable[T comparable] struct {
	Value   T
	Present bool
}

// OrNull returns a Nullable that is present.
func OrNull[T comparable](value T) Nullable[T] { return Nullable[T]{value, true} }

// MarshalJSON writes the value, or null.
func (n Nullable[T]) MarshalJSON() ([]byte, error) {
	if n.Value == *new(T) {
		return []byte("null"), nil
	}
	return json.Marshal(n.Value)
}

// UnmarshalJSON reads the value, or null.
func (n *Nullable[T]) UnmarshalJSON(data []byte) error {
	n.Present = true
	return json.Unmarshal(data, &n.Value)
}
