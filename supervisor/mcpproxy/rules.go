package mcpproxy

import (
	"fmt"
	"os"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

// pointOutRules warns of each rule that names neither one of the server's tools nor a program.
// Under a wildcard only the server knows its tools, and is asked in the generation of m.
func (p *proxy) pointOutRules(m mcpwire.Message, wildcard bool) {
	rules, _ := p.Run.Policy.Rules()
	tools := p.Run.Policy.Tools
	if wildcard && len(rules) > 0 {
		var err error
		tools, err = p.listTools(m)
		if err != nil {
			p.warn(fmt.Errorf("the names in the rules cannot be compared with the server's tools: %w", err))
			return
		}
	}
	for _, rule := range rules {
		if !rule.NamesTool(tools) && !admission.OnPath(rule, os.Getenv("PATH")) {
			p.warn(fmt.Errorf("the rule '%s' may be misspelt: %s is neither one of the server's tools nor a program on PATH%s",
				rule, rule.Name(), policy.SuggestTool(rule.Name(), tools)))
		}
	}
}
