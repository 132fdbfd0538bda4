package hook

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall/scan"
)

// maxEvent is the size of the largest event, in bytes.
const maxEvent = 64 << 20

// unreadable returns a call that the gate will deny, and record, for that reason.
func unreadable(tool, why string) policy.Call {
	return policy.Call{Tool: tool, Unread: policy.Unread{Call: why}}
}

// readEvent returns the call that a host's event announces.
func readEvent(host Host, r io.Reader) policy.Call {
	data, err := io.ReadAll(io.LimitReader(r, maxEvent+1))
	if err != nil {
		return unreadable("", "read the event: "+err.Error())
	}
	if len(data) > maxEvent {
		return unreadable("", fmt.Sprintf("the event is over %d MiB", maxEvent>>20))
	}

	var (
		name              = host.eventName()
		dir               string
		tool, id, session string
		input, command    jsontext.Value
		event             scan.Cursor
	)
	event.Reset(bytes.TrimPrefix(data, []byte("\ufeff")))
	if event.Peek() != '{' {
		return unreadable("", "the event is not a JSON object")
	}
	event.Members(func(key []byte) {
		switch string(key) {
		case "hook_event_name":
			name = scan.Text(event.Value())
		case "tool_name":
			tool = scan.Text(event.Value())
		case "tool_use_id":
			id = scan.Text(event.Value())
		case "session_id":
			session = scan.Text(event.Value())
		case "cwd":
			dir = scan.Text(event.Value())
		case "tool_input":
			input = event.Value()
		case "command":
			command = event.Value()
		default:
			event.Value()
		}
	})
	if event.End() != nil {
		return unreadable(tool, "the event is not valid JSON in UTF-8, with each key once")
	}

	switch {
	case strings.EqualFold(name, host.eventName()): // Cursor also runs Claude Code's hooks, spelling it its own way
	case host == Cursor && name == "beforeShellExecution" && command.Kind() == '"':
		tool, input = "Shell", fmt.Appendf(nil, `{"command":%s}`, []byte(command))
	case host == Cursor && name == "beforeMCPExecution" && tool != "":
		tool = "MCP:" + tool
	default:
		return unreadable(tool, fmt.Sprintf("the event is not %s's %s", host.Title(), host.eventName()))
	}
	if host == Cursor && input.Kind() == '"' { // an MCP tool's input comes as text
		input = jsontext.Value(strings.TrimSpace(scan.Text(input)))
	}
	var proseKeys []string
	if host == Gemini && tool == "web_fetch" { // which fetches each URL in its prompt
		proseKeys = []string{"prompt"}
	}
	call := toolcall.Read(tool, input, proseKeys...)
	call.Dir = dir
	call.Ref = refOf(id, session, tool, input)
	return call
}
