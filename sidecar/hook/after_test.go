package hook

import (
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func TestEventAfterACallGivesItsResult(t *testing.T) {
	t.Parallel()
	const shell = `"hook_event_name":"AfterTool","tool_name":"run_shell_command","tool_response":`
	ok, returned := admission.Result{Outcome: admission.Succeeded}, admission.Result{Outcome: admission.Returned}
	failed := func(code int, text string) admission.Result {
		return admission.Result{Outcome: admission.Failed, ExitCode: code, Error: text}
	}
	for _, c := range []struct {
		host  Host
		event string
		want  admission.Result
	}{
		{Claude, `"hook_event_name":"PostToolUse","tool_response":{"stdout":"\ud83d"}`, ok},
		{Claude, `"hook_event_name":"PostToolUseFailure","error":"Exit code 2\nno rule"`, failed(2, "no rule")},
		{Claude, `"hook_event_name":"PostToolUseFailure","error":"File does not exist."`, failed(0, "File does not exist.")},
		{Cursor, `"hook_event_name":"postToolUseFailure","error_message":"timed out"`, failed(0, "timed out")},
		{Codex, `"hook_event_name":"PostToolUse","tool_response":"no rule"`, returned},
		{Gemini, shell + `{"llmContent":"Output: hi\nProcess Group PGID: 7"}`, ok},
		{Gemini, shell + `{"llmContent":"Output: no rule\nExit Code: 2\nProcess Group PGID: 7"}`, failed(2, "no rule")},
		{Gemini, shell + `{"llmContent":"Output: (empty)\nSignal: 9"}`, returned},
		{Gemini, `"hook_event_name":"AfterTool","tool_name":"read_file","tool_response":{"llmContent":"a\nExit Code: 1"}`, ok},
		{Gemini, `"hook_event_name":"AfterTool","tool_response":{"error":{"message":"no file"}}`, failed(0, "no file")},
	} {
		got, err := readResult(c.host, strings.NewReader(`{"tool_use_id":"t1",`+c.event+"}"))
		c.want.Ref = "t1"
		if err != nil || got != c.want {
			t.Errorf("%s %s: got %+v, %v; want %+v", c.host, c.event, got, err, c.want)
		}
	}
	if _, err := readResult(Claude, strings.NewReader(`{"hook_event_name":"PreToolUse"}`)); err == nil {
		t.Error("an event from before a call passed for a result")
	}
}

func TestCallWithoutAnIDIsPairedBySessionToolAndInput(t *testing.T) {
	t.Parallel()
	event := func(name, session, command string) *strings.Reader {
		return strings.NewReader(`{"hook_event_name":"` + name + `","session_id":"` + session +
			`","tool_name":"run_shell_command","tool_input":{"command":"` + command + `"},"tool_response":{}}`)
	}
	before := readEvent(Gemini, event("BeforeTool", "s", "ls")).Ref
	for after, want := range map[*strings.Reader]bool{
		event("AfterTool", "s", "ls"): true, event("AfterTool", "s", "pwd"): false, event("AfterTool", "other", "ls"): false,
	} {
		result, err := readResult(Gemini, after)
		if err != nil || (result.Ref == before) != want {
			t.Errorf("paired: %t, %v; want %t", result.Ref == before, err, want)
		}
	}
}
