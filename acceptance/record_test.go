package acceptance_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// hookLine is a shell line that gives a hook command one of Claude Code's events.
func hookLine(command, event, members string) string {
	return fmt.Sprintf(`echo '{"hook_event_name":%q,"cwd":"/repo",%s}' | deadbolt hook %s`+"\n", event, members, command)
}

func TestRecordedSecretIsShownOnlyByShow(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	call := func(id, tool string) string {
		return fmt.Sprintf(`"tool_use_id":%q,"tool_name":%q,"tool_input":{"command":"login hunter2-%s"}`, id, tool, id)
	}
	w.Script("inner", hookLine("claude", "PreToolUse", call("nested", "Bash"))+
		hookLine("after claude", "PostToolUse", call("nested", "Bash")))
	w.Script("job", hookLine("claude", "PreToolUse", call("failed", "Bash"))+
		hookLine("after claude", "PostToolUseFailure", call("failed", "Bash")+`,"error":"hunter2-error is wrong"`)+
		hookLine("claude", "PreToolUse", call("denied", "Write"))+
		hookLine("claude", "PreToolUse", call("asked", "Send"))+
		"deadbolt run --name inner -- ./inner\n"+awaitFile("notified"))
	w.Write("job.toml", "record = true\ncommand = ['./job']\n")
	w.OK("run", "-f", "job.toml", "--agent", "night", "--tools", "Bash,Send", "--irreversible", "Send",
		"--report", "report.json", "--on-stop", "cat >stopped", "--on-request", "cat >asked; env >>asked; mv asked notified")

	w.OK("show", "night").StdoutHas("night exited with status 0. No process is left.", "2 calls (1 failed), 2 denied",
		"login hunter2-failed", "login hunter2-denied", "UNANSWERED", "inner > Bash", "login hunter2-nested")
	w.OK("show", "night", "--all").StdoutHas("error: hunter2-error is wrong")
	w.OK("show", "inner", "--json").StdoutHas(`"recorded":true`, `"status":"ok"`, `"arguments":{"command":"login hunter2-nested"}`)
	w.OK("verify")
	outputs := map[string]string{}
	for _, file := range []string{w.Events, "report.json", "stopped", "notified"} {
		outputs[file] = w.Read(file)
	}
	for _, command := range []string{
		"events", "events --json", "export --agent night --children", "incident --agent night", "report --all", "report --json",
		"ps --all --json", "status --agent night",
	} {
		outputs[command] = w.OK(strings.Fields(command)...).Stdout
	}
	for name, text := range outputs {
		if !strings.Contains(text, "night") || strings.Contains(text, "hunter2") {
			t.Errorf("%s should tell of the run, and not of its secret:\n%s", name, text)
		}
	}

	w.OK("prune", "--before", "2200-01-01T00:00:00Z")
	r := w.OK("show", "night", "--all").StdoutHas("pruned")
	r.Check(!strings.Contains(r.Stdout, "hunter2"), "prune left the secret")
	w.OK("verify")
}

func TestProxyRecordsWhatItsServerAnswers(t *testing.T) {
	r := newRig(t)
	c := r.mcpProxy("--name notes --record --tools *", mcpMirror...)
	for i, answer := range []string{
		`"result":{"content":[]}`, `"result":{"isError":true,"content":[{"text":"no such note"}]}`, `"error":{"code":1,"message":"broken"}`,
	} {
		c.passes(mcpCall(fmt.Sprint(i), "open", fmt.Sprintf(`{"note":%d}`, i)))
		c.passes(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,%s}`, i, answer)) // it comes back as the server's
	}
	c.hangUp().Exits(0)
	var story struct {
		Steps []struct {
			Subject string `json:"subject"`
			Status  string `json:"status"`
			Error   string `json:"error"`
		} `json:"steps"`
	}
	result := r.OK("show", "notes", "--json").JSON(&story)
	result.Check(fmt.Sprint(story.Steps) == "[{note=0 ok } {note=1 failed no such note} {note=2 failed broken}]", "wrong steps")
}

func TestProxyListsOnlyWhatTheRunCanCall(t *testing.T) {
	listing := func(tools ...string) string {
		for i, name := range tools {
			tools[i] = `{"inputSchema": {"name":"x"}, "name":"` + name + `"}`
		}
		return `{"result": {"tools": [` + strings.Join(tools, ",") + `], "nextCursor":"2"},"jsonrpc":"2.0","id":1}`
	}
	all := []string{"drop", "read", "write", "send", "fs_list", "fs_wipe"}
	lists := func(c *mcpClient, want ...string) {
		t.Helper()
		c.passes(mcpRequest("1", "tools/list"))
		c.send(listing(slices.Clone(all)...)) // it comes back as the server's
		if got := c.readLine(); got != listing(want...) {
			t.Errorf("got %s, want the tools %v", got, want)
		}
	}
	r := newRig(t)
	r.mcpRun("--tools read,write,send,fs_* --deny fs_wipe --deny write(path=*.env) --irreversible send")
	r.OK("clip", "read", "job")
	c := r.mcpProxy("--agent job", mcpMirror...)
	lists(c, "read", "write", "send", "fs_list")
	r.OK("policy", "job", "--tools", "*")
	if line := c.readLine(); !strings.Contains(line, "tools/list_changed") {
		t.Errorf("want a notice of the change, got %s", line)
	}
	lists(c, "drop", "read", "write", "send", "fs_list")
	c.hangUp().Exits(0)

	outer := []string{"run", "--tools", "read,write,mcp__notes__send", "--", r.Bin}
	c = r.mcpConnect(r.Command(append(outer, mcpArgs("--tools write,send,drop", mcpMirror...)...)...))
	lists(c, "write", "send")
	c.hangUp().Exits(0)
}

func TestCallThroughHookAndProxyIsOneStep(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Script("notes", notesServer)
	w.Script("agent", proxiedAgent)
	w.OK(strings.Fields("run --agent job --record --tools * -- ./agent 2 --tools send --max-calls 1")...)
	var story struct {
		Steps []struct {
			Tool   string `json:"tool"`
			Status string `json:"status"`
		} `json:"steps"`
	}
	r := w.OK("show", "job", "--json").JSON(&story)
	r.Check(fmt.Sprint(story.Steps) == "[{ } {mcp__notes__send ok} {mcp__notes__send denied} { }]", "wrong steps")
}
