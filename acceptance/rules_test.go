package acceptance_test

import (
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/pushes"
)

func TestRulesReachTheModelThroughTheHook(t *testing.T) {
	t.Parallel()
	w := harness.New(t, harness.Unprivileged)
	large := strings.Repeat("x", 1<<20)
	cases := [][3]string{
		{"Write", `{"content":"` + large + `","file_path":"a/.env"}`, "the rule 'Write(path=**/.env)' forbids this call of Write"},
		{"Write", `{"content":"` + large + `","file_path":"a/b"}`, "allow"},
		{"Read", `{"file_path":"etc/../etc/shadow","limit":1}`, "Read(path=/etc/*, limit=1)"},
		{"Read", `{"file_path":"tmp/a","limit":1}`, "allow"},
		{"Bash", `{"command":"git push #` + large + `"}`, "too large"},
		{"Bash", `{"command":"cd a && git push"}`, "the rule 'git push' forbids a command in this call of Bash"},
		{"mcp__mail__send", `{}`, "The rule 'send()' asks first. This call waits for the operator as request req-"},
	}
	var events []string
	for _, c := range cases {
		events = append(events, hookEvent("claude", c[0], c[1]))
	}
	w.Write("job.toml", "deny = ['git push', 'Read(path=/etc/*, limit=1)']\nask = 'send()'\ncommand-check = 'hook'")
	for i, answer := range hookAnswers(w, "-f job.toml --deny Write(path=**/.env)", events...) {
		hookSays(t, "claude", answer, cases[i][2])
	}
}

// The hook sees only the line, so it misses what a file, an alias or another language does.
func TestHookFormAgainstTheSpellingsOfAPush(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("ensure", "--agent", "a")
	w.OK("policy", "a", "--deny", "git push", "--command-check", "hook")
	gate := serveGate(t, w, "gate.sock")
	denied := func(line string) bool {
		body := hookJSON(map[string]any{"agent_id": "a", "tool": "Bash", "dir": "/work", "arguments": map[string]string{"command": line}})
		return strings.Contains(gate.send(gateRequest("POST", "/admit", body, gateOperator)), `"rule":"git push"`)
	}
	var missed []string
	for _, line := range pushes.Spellings {
		if !denied(line) {
			missed = append(missed, line)
		}
	}
	const published = 33 // in docs/rules.md
	if len(pushes.Spellings)-len(missed) != published {
		t.Errorf("of %d spellings, %d are missed:\n%s", len(pushes.Spellings), len(missed), strings.Join(missed, "\n"))
	}
	for _, line := range pushes.Lookalikes {
		if denied(line) {
			t.Errorf("%s is denied", line)
		}
	}
}

func TestRuleThatMayBeMisspeltIsPointedOut(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	flags := []string{"run", "--command-check", "hook", "--tools", "*,mine", "--deny", "mine", "--deny", "mcp__a__*", "--ask", "sh -c"}
	w.OK(append(flags, "--deny", "WebFetch", "--", "true")...).StderrIs("")
	w.OK(append(flags, "--deny", "gti push", "--ask", "webfetch", "--", "true")...).StderrHas("'gti push' may be misspelt", "WebFetch")
}

func TestMCPRules(t *testing.T) {
	r := newRig(t)
	r.Write("second", "write_file")
	c := r.mcpProxy("--tools * --deny mcp__files__write_file(path=**/.env) --deny read_file(path=/*/secret) --ask writ_file()", mcpLister...)
	c.succeeds(mcpCall("1", "write_file", `{"path":"a"}`))
	c.succeeds(mcpCall("1", "read_file", `{"path":"a"}`))
	c.denies(mcpCall("2", "read_file", `{"path":"secret"}`), "purpose_exceeded")
	reply := c.denies(mcpCall("3", "write_file", `{"path":".env"}`), "purpose_exceeded")
	if !strings.Contains(reply.Line, "write_file(path=**/.env)") || strings.Contains(r.Read("seen"), ".env") {
		t.Errorf("got %s; the server saw %s", reply.Line, r.Read("seen"))
	}
	c.Until("the warning", func() bool { return strings.Contains(c.Stderr(), "'writ_file()' may be misspelt") })
}
