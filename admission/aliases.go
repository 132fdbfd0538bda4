package admission

import (
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// These types are package policy's, so that a simple program needs only this one.
type (
	// Policy is [policy.Policy].
	Policy = policy.Policy
	// Request is [policy.Call].
	Request = policy.Call
	// Action is [policy.Action].
	Action = policy.Action
	// Money is [policy.Money].
	Money = policy.Money
	// Usage is [policy.Usage].
	Usage = policy.Usage
	// Tokens is [policy.Tokens].
	Tokens = policy.Tokens
	// ModelSpend is [policy.ModelSpend].
	ModelSpend = policy.ModelSpend
)

// Its constants.
const (
	Dollar        = policy.Dollar
	MaxMoney      = policy.MaxMoney
	MaxActionSize = policy.MaxActionSize
)

// ParseMoney is [policy.ParseMoney].
func ParseMoney(s string) (Money, error) { return policy.ParseMoney(s) }

// ParseAction is [policy.ParseAction].
func ParseAction(data []byte) (*Action, error) { return policy.ParseAction(data) }

// NewAction is [policy.NewAction].
func NewAction(run, tool string, dest *string, arguments []byte, expires time.Time) (*Action, error) {
	return policy.NewAction(run, tool, dest, arguments, expires)
}
