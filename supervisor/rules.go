package supervisor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
)

// pointOutRules tells of each rule that may be misspelt. That is no reason to
// refuse it: the job may install the program, or have tools that nobody has listed.
func (c *Config) pointOutRules(env []string) {
	rules, _ := c.Policy.Rules() // Validate has read them
	if c.Notice == nil || len(rules) == 0 {
		return
	}
	path := ""
	for _, variable := range env {
		if strings.HasPrefix(variable, "PATH=") {
			path = variable[len("PATH="):]
		}
	}
	known := slices.Concat(agents.KnownTools(), c.Policy.Tools, strings.Fields(c.Tool))
	known = slices.DeleteFunc(known, func(tool string) bool { return tool == "*" })
	for _, rule := range rules { // a script in the working folder is as good as one on PATH
		if !rule.NamesTool(known) && !admission.OnPath(rule, path+":"+c.Dir) {
			c.Notice(fmt.Sprintf("the rule '%s' may be misspelt: %s is neither a known tool nor a program on PATH%s",
				rule, rule.Name(), policy.SuggestTool(rule.Name(), known)))
		}
	}
}
