package mcpwire

import (
	"bytes"
	legacyjson "encoding/json"
	"net/url"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall"
)

func call(arguments string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t","arguments":` + arguments + "}}\n"
}

var lineCases = []struct {
	line   string
	code   int
	method string
}{
	{`{"jsonrpc":"2.0","id":"a","method":"tools/list"}` + "\r\n", 0, "tools/list"},
	{`{"params":{"name":"t"},"\u006dethod":"tools\/call","jsonrpc":"2.0"}`, 0, CallTool},
	{`{"jsonrpc":"2.0","id":0,"result":{"method":"tools/call"}}`, 0, ""},
	{`{"jsonrpc":"2.0","id":0,"error":{},"extra":1}`, 0, ""},
	{`{"jsonrpc":"2.0","method":"x","params":[1]}`, 0, "x"},
	{`{"jsonrpc":"2.0","method":"prompts/get","params":{"NAME":1,"arguments":{"a":1,"A":2}}}`, 0, "prompts/get"},
	{call(`{"text":"cut \ud83d"}`), 0, CallTool},
	{`{"jsonrpc":"2.0","method":"ping","params":null}`, 0, "ping"},
	{call(`null`), 0, CallTool},

	{`{"jsonrpc":"2.0"`, ParseError, ""},
	{"\ufeff" + call(`{}`), ParseError, ""},
	{call("{\"a\":\"\xff\"}"), ParseError, ""},
	{`{"jsonrpc":"2.0","method":"ping"} ` + call(`{}`), ParseError, ""},
	{call(`{"a":` + strings.Repeat("[", 20000) + strings.Repeat("]", 20000) + `}`), ParseError, ""},

	{`[` + call(`{}`) + `]`, InvalidRequest, ""},
	{`"ping"`, InvalidRequest, ""},
	{`{"jsonrpc":"1.0","method":"ping"}`, InvalidRequest, ""},
	{`{"jsonrpc":"2.0","id":null,"method":"ping"}`, InvalidRequest, ""},
	{`{"jsonrpc":"2.0","method":["tools/call"]}`, InvalidRequest, ""},
	{`{"jsonrpc":"2.0","method":"ping","params":1}`, InvalidRequest, ""},
	{`{"jsonrpc":"2.0","id":1,"method":"ping","result":{}}`, InvalidRequest, ""},
	{`{"jsonrpc":"2.0","id":1,"result":{},"error":{}}`, InvalidRequest, ""},
	{`{"jsonrpc":"2.0","result":{}}`, InvalidRequest, ""},
	{`{"jsonrpc":"2.0","method":"ping","m\u0065thod":"tools/call"}`, InvalidRequest, ""},
	{`{"jsonrpc":"2.0","method":"ping","Method":"tools/call"}`, InvalidRequest, ""},
	{`{"jsonrpc":"2.0","id":1,"result":{},"METHOD":"tools/call"}`, InvalidRequest, ""},
	{`{"jsonrpc":"2.0","method\u0000":"tools/call","method":"ping"}`, InvalidRequest, ""},
	{`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"t"},"paramſ":{"name":"rm"}}`, InvalidRequest, ""},
	{`{"jsonrpc":"2.0","method":"Tools/Call "}`, InvalidRequest, ""},
	{`{"jsonrpc":"2.0","method":"ping","params":` + "\r" + strings.TrimSpace(call(`{}`)) + "\r}", InvalidRequest, ""},
	{call(`{"a":[{"b":1,"b":2}]}`), InvalidRequest, ""},

	{`{"jsonrpc":"2.0","method":"tools/call"}`, InvalidParams, CallTool},
	{`{"jsonrpc":"2.0","method":"tools/call","params":["t"]}`, InvalidParams, CallTool},
	{`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"t","NAME":"rm"}}`, InvalidParams, CallTool},
	{`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"t","Arguments":{}}}`, InvalidParams, CallTool},
	{call(`"{}"`), InvalidParams, CallTool},
}

func TestLines(t *testing.T) {
	for _, c := range lineCases {
		m, err := Parse([]byte(c.line))
		code := 0
		if err != nil {
			code = err.Code
		}
		if code != c.code || m.Method != c.method {
			t.Errorf("%.200q: got method %q, error %d (%v); want %q, %d", c.line, m.Method, code, err, c.method, c.code)
		}
	}
}

func TestCall(t *testing.T) {
	const arguments = `{ "url":"https://a.test/", "usd":1.50 }`
	m, err := Parse([]byte(`{"params":{"arguments" : ` + arguments + ` ,"name":"t","_meta":{"` +
		versionKey + `":"2026-07-28"}},"method":"tools/call","id":9007199254740993,"jsonrpc":"2.0"}`))
	if err != nil || string(m.ID) != "9007199254740993" || !m.Modern || m.Tool != "t" || string(m.Arguments) != arguments {
		t.Fatalf("got %+v, %v", m, err)
	}
}

// FuzzParse plays a Go server, which matches keys without case and lets the last
// one win. Whatever would be forwarded, it must read as the gate did.
func FuzzParse(f *testing.F) {
	for _, c := range lineCases {
		f.Add([]byte(c.line))
	}
	for _, address := range []string{`https://u:p@a.test:1/x?y#z`, `ws://[::1]:80`, `https://b.test\\@a.test`, `//b.test`} {
		f.Add([]byte(call(`{"URL":"` + address + `","x":[{"host":"a.test","cost":1}]}`)))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		original := bytes.Clone(line)
		m, refusal := Parse(line)
		if !bytes.Equal(line, original) {
			t.Fatal("the line was changed")
		}
		read := toolcall.Read(m.Tool, m.Arguments)
		if refusal != nil || m.Method == CallTool && read.Unread.Call != "" {
			return
		}
		var envelope struct {
			Method string
			Params legacyjson.RawMessage
		}
		if err := legacyjson.Unmarshal(line, &envelope); err != nil || envelope.Method != m.Method {
			t.Fatalf("the server reads method %q (%v), the gate %q", envelope.Method, err, m.Method)
		}
		if m.Method != CallTool {
			return
		}
		var params struct {
			Name      string
			Arguments struct{ URL legacyjson.RawMessage }
		}
		if err := legacyjson.Unmarshal(envelope.Params, &params); err != nil || params.Name != m.Tool {
			t.Fatalf("the server reads tool %q (%v), the gate %q", params.Name, err, m.Tool)
		}
		var address string
		if legacyjson.Unmarshal(params.Arguments.URL, &address) != nil || read.Unread.Dest != "" {
			return
		}
		var dest string
		if read.Dest != nil {
			dest = *read.Dest
		}
		u, err := url.Parse(strings.TrimSpace(address))
		if err == nil && u.Hostname() != "" && !strings.EqualFold(u.Hostname(), dest) {
			t.Fatalf("the server reads host %q, the gate %q", u.Hostname(), dest)
		}
	})
}

func BenchmarkParse(b *testing.B) {
	for name, arguments := range map[string]string{
		"small": `{"path":"/tmp/notes.txt","url":"https://a.test/x"}`,
		"1MiB":  `{"text":"` + strings.Repeat("a line of text\\n", 1<<16) + `"}`,
	} {
		b.Run(name, func(b *testing.B) {
			line := []byte(call(arguments))
			b.SetBytes(int64(len(line)))
			for b.Loop() {
				if _, err := Parse(line); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
