package admission

import (
	"context"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Uncallable returns those of an MCP server's tools that the policies of a run and
// its ancestors deny whatever the arguments. What may pass, such as a pause, a
// clip or a reached cap, does not count.
func (s Supervision) Uncallable(ctx context.Context, id string, tools []string) (never []string, err error) {
	err = s.gate.view(ctx, func(v *view) error {
		line, err := v.ancestry(v.existing(id))
		never = slices.DeleteFunc(slices.Clone(tools), func(tool string) bool { return mayCall(line, tool) })
		return err
	})
	return never, err
}

func mayCall(line []*store.Run, tool string) bool {
	// With its arguments unread, a rule that depends on them is in doubt.
	call := &attempt{Request: Request{Tool: tool, MCP: true, Unread: policy.Unread{Arguments: "there are none yet"}}}
	rules, _ := applyRules(call, line) // rules that cannot be read hide nothing
	if rules.deny != nil && rules.deny.doubt == "" {
		return false
	}
	return !slices.ContainsFunc(line, func(run *store.Run) bool {
		tools := run.Policy.Tools
		return tools != nil && !policy.Matches(tools, tool) && !slices.ContainsFunc(tools, func(name string) bool {
			return mayStandFor(name, tool)
		})
	})
}

// mayStandFor reports whether a pattern may be an agent's name for a server's
// tool, which has the server's name in front and its own separators.
func mayStandFor(pattern, tool string) bool {
	if !strings.HasPrefix(strings.ToLower(pattern), "mcp") {
		return false
	}
	for i := range pattern {
		if i > 0 && strings.ContainsRune("_:", rune(pattern[i-1])) && policy.Resembles([]string{pattern[i:]}, tool) {
			return true
		}
	}
	return strings.HasSuffix(pattern, "*")
}
