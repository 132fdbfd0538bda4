package admission

import (
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// The types of package policy, so that a simple program needs only this one.
type (
	Policy  = policy.Policy
	Request = policy.Call
	Action  = policy.Action
	Money   = policy.Money

	Usage      = policy.Usage
	Tokens     = policy.Tokens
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
