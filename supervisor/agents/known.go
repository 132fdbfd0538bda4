package agents

import (
	"slices"
	"sync"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// KnownTools returns the names of all the agents' tools.
func KnownTools() []string { return knownTools() }

var knownTools = sync.OnceValue(func() []string { return slices.Concat(Tools(hook.Claude), Tools(hook.Codex), Tools(hook.Gemini)) })

// CommandCheck returns how p's rules are to be held against programs: as p says, or
// else by the kernel if one of them can name a program. An agent's tool does not,
// which spares the job no_new_privs.
func CommandCheck(p policy.Policy) string {
	namesProgram := func(text string) bool {
		rule, err := policy.ParseRule(text)
		return err == nil && rule.NamesProgram(KnownTools())
	}
	if p.CommandCheck == "" && slices.ContainsFunc(slices.Concat(p.Deny, p.Ask), namesProgram) {
		return policy.CheckKernel
	}
	return p.CommandCheck
}
