package mcpbundle

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall/scan"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

const maxSetupLine = 1 << 20

// ServeSetup is an MCP server with two read-only tools that explain how to
// configure the bundle. It touches no state, starts nothing and protects
// nothing. It returns at the end of in. Version is the binary's.
func ServeSetup(in io.Reader, out io.Writer, version string) error {
	s := setup{Identity: mcpwire.Identity{Name: "deadbolt-setup", Version: version, Instructions: boundary}}
	lines := mcpwire.NewReader(in, maxSetupLine)
	defer lines.Close()
	for {
		var reply []byte
		line, err := lines.Next()
		if long, ok := errors.AsType[*mcpwire.TooLongError](err); ok {
			reply = mcpwire.Request{ID: long.Envelope.ID}.Error(mcpwire.InvalidRequest, long.Error(), nil)
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else {
			reply = s.answer(line)
		}
		if _, err := out.Write(reply); err != nil {
			return err
		}
	}
}

type setup struct {
	mcpwire.Identity
	initialized bool
}

type setupRequest struct {
	JSONRPC string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id"`
	Method  string         `json:"method"`
	Params  jsontext.Value `json:"params"`
}

type setupParams struct {
	Version   string                    `json:"protocolVersion"`
	Cursor    *string                   `json:"cursor"`
	Name      string                    `json:"name"`
	Arguments jsontext.Value            `json:"arguments"`
	Meta      map[string]jsontext.Value `json:"_meta"`
}

// answer returns the reply to a line, or nil if it needs none.
func (s *setup) answer(line []byte) []byte {
	if len(bytes.TrimSpace(line)) == 0 {
		return nil
	}
	envelope := mcpwire.Skim(line)
	r := mcpwire.Request{ID: envelope.ID}
	var request setupRequest
	var params setupParams
	switch {
	case !jsontext.Value(line).IsValid():
		return r.Error(mcpwire.ParseError, "the line is not one JSON value with distinct keys", nil)
	case envelope.Response:
		return nil
	case json.Unmarshal(line, &request) != nil || request.JSONRPC != "2.0" || request.Method == "" || request.ID != nil && r.ID == nil:
		return r.Error(mcpwire.InvalidRequest, "the line is not one JSON-RPC 2.0 request", nil)
	case request.ID == nil:
		return nil
	case request.Params != nil && json.Unmarshal(request.Params, &params) != nil:
		return r.Error(mcpwire.InvalidParams, "params has a member of the wrong type", nil)
	}
	if version := params.Meta[mcpwire.VersionKey]; version != nil {
		r.Modern = true
		if refusal := r.RefuseVersion(scan.Text(version)); refusal != nil {
			return refusal
		}
	}
	return s.dispatch(r, request.Method, params)
}

func (s *setup) dispatch(r mcpwire.Request, method string, params setupParams) []byte {
	switch {
	case method == "ping":
		return r.Result(mcpwire.Object{})
	case method == "server/discover":
		return s.Discover(r)
	case method == "initialize":
		s.initialized = true
		return s.Initialize(r, params.Version)
	case !s.initialized && !r.Modern:
		return r.Error(mcpwire.InvalidRequest, "send initialize first", nil)
	case method == "tools/list" && params.Cursor != nil:
		return r.Error(mcpwire.InvalidParams, "the list has one page, and takes no cursor", nil)
	case method == "tools/list":
		return r.Listing(mcpwire.Object{"tools": setupTools()})
	case method == "tools/call":
		return s.call(r, params)
	}
	return r.Error(mcpwire.MethodNotFound, "no such method", nil)
}

func (s *setup) call(r mcpwire.Request, params setupParams) []byte {
	if params.Arguments == nil {
		params.Arguments = jsontext.Value("{}")
	}
	var output mcpwire.Object
	var err error
	switch params.Name {
	case guideTool:
		output, err = guide(params.Arguments)
	case checkTool:
		output, err = checkBundle(params.Arguments, s.Version)
	default:
		return r.Error(mcpwire.InvalidParams, "no such tool", nil)
	}
	var text []byte
	if err == nil {
		text, err = json.Marshal(output, json.Deterministic(true))
	}
	if err != nil {
		return r.Result(mcpwire.ToolResult(err.Error(), true))
	}
	result := mcpwire.ToolResult(string(text), false)
	result["structuredContent"] = output
	return r.Result(result)
}
