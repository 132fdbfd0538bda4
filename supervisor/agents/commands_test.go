package agents_test

import (
	"os"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
)

func TestOnlyTheHookPassesForTheHook(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	command := hook.Gemini.Command(self)
	for _, c := range []struct {
		words []string
		want  bool
	}{
		{[]string{self, "hook", "after", "claude"}, true},
		{[]string{"/bin/bash", "-c", command}, true},
		{[]string{"git", "hook", "run"}, false},
		{[]string{"/bin/sh", "-c", command + "; rm x"}, false},
		{[]string{"rm", "x", command}, false},
	} {
		if got := agents.IsHook(policy.Program{Names: c.words[:1], Words: c.words[1:]}); got != c.want {
			t.Errorf("%q: got %t", c.words, got)
		}
	}
}

func TestARuleOnAnotherAgentsToolIsPointedOut(t *testing.T) {
	p := policy.Policy{Deny: []string{"git push", "mcp__mail__*", "Write(path=**/.env)"}}
	const want = "the rule 'Write(path=**/.env)' names no tool of Codex; 'deadbolt tools codex' lists them"
	if codex, claude := agents.MissedBy(hook.Codex, p), agents.MissedBy(hook.Claude, p); codex != want || claude != "" {
		t.Errorf("got %q for Codex, and %q for Claude Code", codex, claude)
	}
	p.Ask = []string{"apply_patch(path=**/.env)"}
	if got := agents.MissedBy(hook.Codex, p); got != "" {
		t.Errorf("with a rule for each: %s", got)
	}
}
