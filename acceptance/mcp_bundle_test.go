package acceptance_test

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var mcpDeadline = time.Now().Add(time.Hour).Unix()

// mcpConfig writes an operator config with some keys changed; nil removes one.
func (r rig) mcpConfig(changes map[string]any) string {
	r.t.Helper()
	r.Mkdir("state")
	config := map[string]any{
		"version": 2, "agent": "job", "database": r.DB, "events": r.Events,
		"command": "/bin/sh", "args": []string{"-c", "env >env; exec tee seen"},
		"tools": []string{"read", "fetch", "send"}, "destinations": []string{"allowed.test"},
		"offline_tools": []string{"read", "send"}, "irreversible_tools": []string{"send"},
		"spend_cap_usd": 1.5, "hard_deadline_at": mcpDeadline, "renewal_mode": "activity",
	}
	maps.Copy(config, changes)
	maps.DeleteFunc(config, func(_ string, value any) bool { return value == nil })
	text, err := json.Marshal(config, jsontext.WithIndent("\t"))
	if err != nil {
		r.t.Fatal(err)
	}
	return r.Write("config.json", "\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n"))
}

func TestMCPBundleGatesTheConfiguredServer(t *testing.T) {
	r := newRig(t)
	bundle := func(args ...string) *mcpClient {
		cmd := r.Command(append([]string{"mcp-bundle"}, args...)...)
		cmd.Env = append(cmd.Env, "DEADBOLT_DB=/dev/null/unused", "DEADBOLT_ADMISSION_TOKEN=unused")
		return r.mcpConnect(cmd)
	}
	c := bundle(r.mcpConfig(nil))
	c.passes(mcpCall("1", "read", "{}"))
	c.passes(mcpCall("2", "fetch", `{"url":"https://allowed.test/"}`))
	c.denies(mcpCall("3", "fetch", `{"url":"https://other.test/"}`), "purpose_exceeded")
	c.denies(mcpCall("4", "read", `{"usd":2}`), "spend_cap")
	c.denies(mcpCall("5", "send", "{}"), "needs_human")
	r.OK("approve", "--agent", "job", "--tool", "send")
	c.passes(mcpCall("5", "send", "{}"))
	c.hangUp().Exits(0).Check(!strings.Contains(r.Read("env"), "DEADBOLT_"), "the server saw:\n%s", r.Read("env"))

	r.Setenv("DEADBOLT_OPERATOR_CONFIG", r.mcpConfig(map[string]any{"offline_tools": nil}))
	bundle().denies(mcpCall("1", "read", "{}"), "purpose_exceeded")

	refused := func(changes map[string]any, cause string) {
		t.Helper()
		r.Run("mcp-bundle", r.mcpConfig(changes)).Exits(1).StdoutIs("").StderrHas("deadbolt-bundle:setup_failed", cause)
	}
	refused(map[string]any{"hard_deadline_at": mcpDeadline + 1}, "another deadline")
	refused(map[string]any{"renewal_mode": "supervisor"}, "renewal mode")
	r.OK("run", "--", "sh", "-c", "! deadbolt mcp-bundle "+r.mcpConfig(nil)).StderrHas("inside run")
	r.OK("pause", "job")
	refused(nil, "paused")
	r.OK("kill", "job")
	refused(nil, "has ended")
}

func TestMCPBundleNamesWhatIsWrongWithAConfig(t *testing.T) {
	r := newRig(t)
	refused := func(path, cause string) {
		t.Helper()
		result := r.Run("mcp-bundle", path).Exits(1).StdoutIs("").StderrHas("deadbolt-bundle:setup_failed: ", cause)
		result.Check(strings.Count(result.Stderr, "\n") == 1 && !r.Exists(r.DB), "want one line, and no store")
	}
	for cause, changes := range map[string]map[string]any{
		"must be 2":                {"version": 1, "old_key": true},
		`"tool" is unknown`:        {"tool": []string{"read"}},
		"destinations is missing":  {"destinations": nil},
		`"tools" must be a list`:   {"tools": "read"},
		"at least one tool":        {"tools": []string{}},
		`"sned"`:                   {"irreversible_tools": []string{"sned"}},
		"not a valid destination":  {"destinations": []string{"a b"}},
		"spend_cap_usd":            {"spend_cap_usd": -1},
		"has passed":               {"hard_deadline_at": 1},
		"not milliseconds":         {"hard_deadline_at": mcpDeadline * 1000},
		"renewal_mode":             {"renewal_mode": "never"},
		"must be an absolute path": {"command": "sh"},
		"not an executable":        {"command": "/bin/sh -c true"},
		"different files":          {"events": r.DB},
		"config file itself":       {"events": r.Path("config.json")},
		"not a folder":             {"database": r.Path("missing", "db")},
		"over 65536 bytes":         {"args": []string{strings.Repeat("x", 70000)}},
	} {
		refused(r.mcpConfig(changes), cause)
	}
	refused("config.json", "absolute path")
	refused(r.Path("missing.json"), "no such file")
	refused(r.Write("empty.json", ""), "one JSON object")
	refused(r.Write("comma.json", "{\n\"version\": 2,\n}"), "line 2")
}

func TestMCPBundleSetupMode(t *testing.T) {
	r := newRig(t)
	for _, args := range [][]string{{}, {""}, {"${user_config.operator_config}"}, {"${DEADBOLT_OPERATOR_CONFIG}"}} {
		c := r.mcpConnect(r.Command(append([]string{"mcp-bundle"}, args...)...))
		fails := func(line string, code int) {
			t.Helper()
			if reply := c.ask(line); reply.Error.Code != code {
				t.Errorf("%.100s: got %s, want error %d", line, reply.Line, code)
			}
		}
		fails(mcpRequest("1", "tools/list"), -32600)
		if reply := c.ask(mcpRequest("1", "initialize")); !strings.Contains(reply.Line, `"deadbolt-setup"`) {
			t.Fatalf("got %s", reply.Line)
		}
		c.send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
		fails("{", -32700)
		fails("[]", -32600)
		fails(strings.Repeat("x", 2<<20), -32600)
		fails(mcpRequest("1", "resources/list"), -32601)
		fails(mcpCall("1", "rm", "{}"), -32602)
		fails(`{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{"cursor":"2"}}`, -32602)
		fails(`{"jsonrpc":"2.0","id":1,"method":"server/discover","params":{`+strings.Replace(mcpModernMeta, "2026", "2099", 1)+`}}`, -32022)

		guide := c.ask(mcpCall("1", "deadbolt_get_integration_guide", `{"route":"claude_desktop"}`))
		check := c.ask(mcpCall("1", "deadbolt_check_bundle", `{}`))
		extra := c.ask(mcpCall("1", "deadbolt_check_bundle", `{"x":1}`))
		if guide.Result.Structured["route"] != "claude_desktop" || check.Result.Structured["active_protection"] != false || !extra.Result.IsError {
			t.Errorf("got %s\n%s\n%s", guide.Line, check.Line, extra.Line)
		}
		c.hangUp().Exits(0).Check(!r.Exists("state"), "setup mode made state")
	}
}
