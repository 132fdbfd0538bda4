package hook

import (
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Host is a coding agent that can call a hook.
type Host string

// The hosts whose formats are known.
const (
	Claude Host = "claude"
	Codex  Host = "codex"
	Gemini Host = "gemini"
	Cursor Host = "cursor"
)

// hosts gives each product's name, and what it calls the moment before a tool runs.
var hosts = map[Host]struct{ title, event string }{
	Claude: {"Claude Code", "PreToolUse"},
	Codex:  {"Codex", "PreToolUse"},
	Gemini: {"Gemini CLI", "BeforeTool"},
	Cursor: {"Cursor", "preToolUse"},
}

// ParseHost returns the host of that name.
func ParseHost(name string) (Host, error) {
	if _, known := hosts[Host(name)]; !known {
		return "", fmt.Errorf("unknown host %q: want claude, codex, gemini or cursor", name)
	}
	return Host(name), nil
}

// Title returns the name of the host's product.
func (h Host) Title() string { return hosts[h].title }

func (h Host) eventName() string { return hosts[h].event }

type object = map[string]any

// allow raises no objection. An explicit "allow" would skip the host's own
// permission prompt, so it is given only to Cursor, which has no other answer.
func (h Host) allow() []byte {
	if h == Cursor {
		return []byte(`{"permission":"allow"}` + "\n")
	}
	return nil
}

// deny must gain no other member: Codex takes one that it does not know for a
// failure of the hook, and runs the call.
func (h Host) deny(reason string) []byte {
	answer := object{"hookSpecificOutput": object{
		"hookEventName":            h.eventName(),
		"permissionDecision":       "deny",
		"permissionDecisionReason": reason,
	}}
	switch h {
	case Gemini:
		answer = object{"decision": "deny", "reason": reason}
	case Cursor:
		answer = object{"permission": "deny", "user_message": reason, "agent_message": reason}
	}
	line, err := json.Marshal(answer, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err) // it holds only strings
	}
	return append(line, '\n')
}
