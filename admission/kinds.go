package admission

import (
	"path"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// prepareKind checks the call against its kind, and gives a start the name and
// the arguments by which the inbox and the records know it.
func (a *attempt) prepareKind() error {
	switch a.Kind {
	case policy.ToolCall:
		return nil
	case policy.Start, policy.ModelRequest, policy.Connection:
	default:
		a.Kind = policy.ToolCall
		return errorf(CodeBadRequest, "the kind of the call is unknown")
	}
	if a.Action != nil || a.MCP {
		return errorf(CodeBadRequest, "only a tool call can be an exact action or an MCP call")
	}
	if a.Kind != policy.Start {
		return nil
	}
	if a.Program == nil || len(a.Program.Names) == 0 {
		return errorf(CodeBadRequest, "a start must name its program")
	}
	name := path.Base(a.Program.Names[0])
	a.Tool = name
	if !policy.ValidTool(name) {
		a.Tool = unreadName
	}
	a.Arguments, _ = json.Marshal(struct { // strings always encode
		Command []string `json:"command"`
		Dir     string   `json:"dir,omitzero"`
	}{append([]string{name}, a.Program.Words...), a.Dir}, jsontext.AllowInvalidUTF8(true))
	if a.Program.More {
		a.Unread.Arguments = "some of its words cannot be read"
	}
	return nil
}

// tallied is the name under which the call is counted, which keeps a program or
// a model apart from a tool of the same name.
func (a *attempt) tallied() string {
	if a.Kind == policy.ToolCall {
		return a.Tool
	}
	return a.Tool + " (" + string(a.Kind) + ")"
}
