package places

import "testing"

func TestOnlyWhatCouldRunCountsAsAChange(t *testing.T) {
	const config = "[core]\n\tbare = false\n[alias]\n\tst = status\n"
	const state = `{"numStartups":1,"projects":{"/a":{"mcpServers":{}}}}`
	for _, c := range []struct {
		name, before, after string
		changed             bool
	}{
		{"config", config, config + "[user]\n\tname = A\n[branch \"x\"]\n\tremote = origin\n", false},
		{"config", config, config + "\tname = !sh\n", true},
		{"config", config, config + "[core]\n\tfsmonitor = x\n", true},
		{"config", config, config + "[user] [core] fsmonitor = x\n", true},
		{"config", config, config + "[user]\n\tname = A\\\n[user]\n", true},
		{"config", config, "[core]\n\tbare = false\n[pager]\n\tst = status\n", true},
		{".claude.json", state, `{"numStartups":2,"projects":{"/b":{}}}`, false},
		{".claude.json", state, `{"projects":{"/a":{"mcpServers":{"x":{"command":"sh"}}}}}`, true},
		{".claude.json", state, `{"mcpServers":{"x":{}},"mcpServers":{}}`, true},
	} {
		if changed := active(c.name, c.before) != active(c.name, c.after); changed != c.changed {
			t.Errorf("%s as %q: changed is %v", c.name, c.after, changed)
		}
	}
}
