package agents

import "github.com/deadbolt-supervisor/deadbolt/sidecar/hook"

// Hosts returns where an agent reaches its vendor's models and renews its login.
func Hosts(host hook.Host) []string {
	return map[hook.Host][]string{
		hook.Claude: {"api.anthropic.com", "platform.claude.com"},
		hook.Codex:  {"api.openai.com", "chatgpt.com", "auth.openai.com"},
		hook.Gemini: {"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com"},
	}[host]
}
