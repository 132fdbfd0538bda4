package agents

import (
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// Hosts returns where an agent reaches its vendor's models and renews its login.
func Hosts(host hook.Host) []string {
	return map[hook.Host][]string{
		hook.Claude: {"api.anthropic.com", "platform.claude.com"},
		hook.Codex:  {"api.openai.com", "chatgpt.com", "auth.openai.com"},
		hook.Gemini: {"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com"},
	}[host]
}

// Installed returns the agents that a job with that environment and working folder has on its PATH.
func Installed(env []string, dir string) []hook.Host {
	return launch{env: env, dir: dir}.onItsPath(hook.Claude, hook.Codex, hook.Gemini)
}

// Needs reports whether a process is one of the given agents, and name among that one's [Hosts].
func Needs(process procgroup.Identity, name string, among []hook.Host) bool {
	return slices.ContainsFunc(among, func(host hook.Host) bool {
		return slices.Contains(Hosts(host), name) && recognize(process.Program()) == host
	})
}
