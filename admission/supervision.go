package admission

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Supervision is what a Gate offers to a program that runs processes for a run.
// It starts with [Supervision.Claim], renews the lease with [Supervision.Keep],
// follows the run with [Supervision.Watch], and finishes with [Supervision.End].
type Supervision struct{ gate *Gate }

// Supervision returns the methods that only a supervisor needs.
func (g *Gate) Supervision() Supervision { return Supervision{g} }

// Unless returns a Caller that is allowed nothing once stop is done, whether or
// not the store has heard of it. Later calls are recorded as denied, and an
// allow that stop overtakes as withheld.
func (s Supervision) Unless(stop context.Context) Caller {
	return Caller{gate: s.gate, stop: stop.Done()}
}

// Standing is what a supervisor must know of its run, ancestors included.
type Standing struct {
	// Over is empty while the run is live. Then it is killed,
	// deadline_exceeded, lease_expired or no_lease, and Reason is the true cause.
	Over   Code   `json:"over,omitzero"`
	Reason string `json:"reason,omitzero"`
	// Hurried is true after [Supervision.Hurry].
	Hurried bool `json:"hurried,omitzero"`
	// Paused is true if an operator paused it. A reached cap does not count.
	Paused   bool      `json:"paused,omitzero"`
	Clips    []string  `json:"clips,omitempty"`
	Deadline time.Time `json:"deadline,omitzero"`
	// Calls counts the allowed calls of the run and its descendants.
	Calls int64 `json:"calls,omitzero"`
	// Held is true while this Gate holds a call of the run or of a descendant for
	// an operator's answer.
	Held bool `json:"held,omitzero"`
	// ToolsListed is true if the run has a list of tools of its own, as MCP
	// calls require.
	ToolsListed bool `json:"tools_listed,omitzero"`
	// ToolsLimited is true if the run or an ancestor has [Policy.LimitsTools], or a clip.
	ToolsLimited bool `json:"tools_limited,omitzero"`
	// Recorded is true if the run or an ancestor has [Policy.Record].
	Recorded bool `json:"recorded,omitzero"`
	// Deny and Ask are the rules of the run and its ancestors.
	Deny []string `json:"deny,omitempty"`
	Ask  []string `json:"ask,omitempty"`
	// CommandCheck is [policy.CheckKernel] if any of those runs has it, and otherwise the nearest one's.
	CommandCheck string `json:"command_check,omitzero"`
	// Store is the [Paths.Key] of the store.
	Store string `json:"store,omitzero"`
}

// Clipped reports whether tool has been withdrawn.
func (s Standing) Clipped(tool string) bool { return policy.Matches(s.Clips, tool) }

// Standing looks at a run and its ancestors. It is cheap, and writes nothing.
func (s Supervision) Standing(ctx context.Context, id string) (Standing, error) {
	standing := Standing{Store: s.gate.key, Held: s.gate.holds(id)}
	err := s.gate.view(ctx, func(v *view) error {
		line, err := v.ancestry(v.lookup(id))
		if line == nil {
			standing.Over, standing.Reason = CodeNoLease, string(CodeNoLease)
			return err
		}
		if code, ended := overAbove(line, v.now); code != "" {
			standing.Over, standing.Reason = code, cmp.Or(ended.Reason, string(code))
		}
		var deadline store.Limit
		for _, r := range line {
			deadline = earlier(deadline, r.Deadline, v.now)
			standing.Paused, standing.Hurried = standing.Paused || r.Paused, standing.Hurried || r.Hurried
			standing.Deny, standing.Ask = append(standing.Deny, r.Policy.Deny...), append(standing.Ask, r.Policy.Ask...)
			if standing.CommandCheck == "" || r.Policy.CommandCheck == policy.CheckKernel {
				standing.CommandCheck = r.Policy.CommandCheck
			}
			standing.ToolsLimited = standing.ToolsLimited || r.Policy.LimitsTools() || len(r.Clips) > 0
			for _, clip := range r.Clips {
				if !slices.Contains(standing.Clips, clip.Tool) {
					standing.Clips = append(standing.Clips, clip.Tool)
				}
			}
		}
		standing.Deadline, standing.Calls, standing.ToolsListed = timeOf(deadline.Wall), line[0].Calls, line[0].Policy.Tools != nil
		standing.Recorded = records(line)
		return nil
	})
	if err != nil {
		return Standing{}, err
	}
	return standing, nil
}
