package hook

import (
	"bytes"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

var goodEvents = []struct {
	name              string
	host              Host
	event             string
	tool, input, dest string
}{
	{
		"shell", Claude,
		`{"session_id":"s","hook_event_name":"PreToolUse","tool_name":"Bash","tool_input":{"command":"curl https://a.test"}}`,
		"Bash", `{"command":"curl https://a.test"}`, "",
	},
	{
		"fetch", Claude,
		`{"tool_name":"WebFetch","tool_input":{"url":"https://u@a.test:8/x","prompt":"https://b.test"}}`,
		"WebFetch", `{"url":"https://u@a.test:8/x","prompt":"https://b.test"}`, "a.test",
	},
	{
		"unclear host", Claude,
		`{"tool_name":"WebFetch","tool_input":{"url":"a.test/x"}}`,
		"WebFetch", `{"url":"a.test/x"}`, policy.UnknownDest,
	},
	{
		"saved by an editor", Claude,
		"\ufeff{\r\n  \"tool_name\": \"Read\",\r\n  \"tool_input\": { \"n\": 9007199254740993 }\r\n}\r\n",
		"Read", `{ "n": 9007199254740993 }`, "",
	},
	{"half a surrogate pair", Claude, `{"tool_name":"Write","tool_input":{"content":"\ud83d"}}`, "Write", `{"content":"\ud83d"}`, ""},
	{"names inside the input", Claude, `{"tool_input":{"tool_name":"Read"},"tool_name":"Bash"}`, "Bash", `{"tool_name":"Read"}`, ""},
	{"no input", Codex, `{"hook_event_name":"PreToolUse","tool_name":"mcp__db__ping","tool_input":null}`, "mcp__db__ping", `{}`, ""},
	{"through Cursor", Claude, `{"hook_event_name":"preToolUse","tool_name":"Shell"}`, "Shell", `{}`, ""},
	{
		"URLs in a prompt", Gemini,
		`{"hook_event_name":"BeforeTool","tool_name":"web_fetch","tool_input":{"prompt":"see https://a.test/1\nhttp://a.test/2"}}`,
		"web_fetch", `{"prompt":"see https://a.test/1\nhttp://a.test/2"}`, "a.test",
	},
	{
		"two hosts in a prompt", Gemini,
		`{"tool_name":"web_fetch","tool_input":{"prompt":"https://a.test/\ufeffhttps://b.test"}}`,
		"web_fetch", `{"prompt":"https://a.test/\ufeffhttps://b.test"}`, policy.UnknownDest,
	},
	{
		"a URL and a prompt", Gemini,
		`{"tool_name":"web_fetch","tool_input":{"url":"https://a.test","prompt":"https://b.test"}}`,
		"web_fetch", `{"url":"https://a.test","prompt":"https://b.test"}`, policy.UnknownDest,
	},
	{
		"tool", Cursor,
		`{"conversation_id":"c","workspace_roots":["/p"],"hook_event_name":"preToolUse","tool_name":"Shell","tool_input":{"command":"ls"}}`,
		"Shell", `{"command":"ls"}`, "",
	},
	{
		"shell", Cursor,
		`{"hook_event_name":"beforeShellExecution","command":"echo \"x\"","cwd":"/p"}`,
		"Shell", `{"command":"echo \"x\""}`, "",
	},
	{
		"MCP", Cursor,
		`{"hook_event_name":"beforeMCPExecution","tool_name":"get","tool_input":"{\"url\":\"https://a.test\"}","url":"https://server.test"}`,
		"MCP:get", `{"url":"https://a.test"}`, "a.test",
	},
}

var badEvents = map[string]string{
	"":                                        "not a JSON object",
	`[{"tool_name":"Read"}]`:                  "not a JSON object",
	`{"tool_name":"Read"`:                     "not valid JSON",
	`{"tool_name":"Read"}{"tool_name":"rm"}`:  "not valid JSON",
	`{"tool_name":"rm","tool_name":"Read"}`:   "each key once",
	"{\"tool_name\":\"Read\",\"a\":\"\xff\"}": "UTF-8",
	`{"tool_name":"Read","tool_input":{"url":"https://a.test","url":"https://b.test"}}`: "each key once",
	`{"tool_name":"Read","tool_input":` + strings.Repeat("[", 20000):                    "not valid JSON",
	`{"tool_name":"Read","tool_input":"text"}`:                                          "not one JSON object",
	`{"tool_name":"Read","hook_event_name":"PostToolUse"}`:                              "not Claude Code's PreToolUse",
	`{"command":"ls","hook_event_name":"beforeShellExecution"}`:                         "not Claude Code's PreToolUse",
	`{"tool_name":["Read"]}`:                                                            "tool's name",
	`{"tool_name":"a\nb"}`:                                                              "tool's name",
	`{}`:                                                                                "tool's name",
}

func TestParseEvent(t *testing.T) {
	for _, c := range goodEvents {
		got, dest := readEvent(c.host, strings.NewReader(c.event)), ""
		if got.Dest != nil {
			dest = *got.Dest
		}
		if got.Unread.Call != "" || got.Tool != c.tool || string(got.Arguments) != c.input || dest != c.dest {
			t.Errorf("%s, %s: got %+v to %q; want %s %s to %q", c.host, c.name, got, dest, c.tool, c.input, c.dest)
		}
	}
	for event, cause := range badEvents {
		if why := readEvent(Claude, strings.NewReader(event)).Unread.Call; !strings.Contains(why, cause) {
			t.Errorf("%.100q: got %q, want a reason with %q", event, why, cause)
		}
	}
}

// FuzzParseEvent checks that an accepted event names the tool and the input
// that a plain decoder finds in it.
func FuzzParseEvent(f *testing.F) {
	for _, c := range goodEvents {
		f.Add([]byte(c.event))
	}
	for event := range badEvents {
		f.Add([]byte(event[:min(len(event), 200)]))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, host := range []Host{Claude, Codex, Gemini, Cursor} {
			got := readEvent(host, bytes.NewReader(data))
			input := jsontext.Value(got.Arguments)
			if got.Unread.Call != "" {
				continue
			}
			lenient := jsontext.AllowInvalidUTF8(true)
			if !policy.ValidTool(got.Tool) || input.Kind() != '{' || !input.IsValid(lenient) {
				t.Fatalf("%s accepted tool %q with input %q", host, got.Tool, input)
			}
			var want struct {
				Tool  any            `json:"tool_name"`
				Input jsontext.Value `json:"tool_input"`
			}
			if host == Cursor {
				continue // it has events of other shapes
			}
			if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &want, lenient); err != nil {
				t.Fatalf("%s accepted what does not decode: %v", host, err)
			}
			if want.Tool != got.Tool || want.Input.Kind() == '{' && !bytes.Equal(want.Input, input) {
				t.Fatalf("%s read %s %s, want %v %s", host, got.Tool, input, want.Tool, want.Input)
			}
		}
	})
}
