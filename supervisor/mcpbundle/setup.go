package mcpbundle

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

const maxSetupLine = 1 << 20

// ServeSetup is an MCP server with two read-only tools that explain how to
// configure the bundle. It touches no state, starts nothing and protects
// nothing. It returns at the end of in. Version is the binary's.
func ServeSetup(in io.Reader, out io.Writer, version string) error {
	s := setup{Identity: mcpwire.Identity{Name: "deadbolt-setup", Version: version, Instructions: boundary}}
	lines := mcpwire.NewReader(in, maxSetupLine)
	for {
		line, err := lines.Next()
		long, tooLong := errors.AsType[*mcpwire.TooLongError](err)
		switch {
		case tooLong:
			_, err = out.Write(mcpwire.Request{ID: long.Envelope.ID}.Error(mcpwire.InvalidRequest, long.Error(), nil))
		case errors.Is(err, io.EOF):
			return nil
		case len(bytes.TrimSpace(line)) > 0:
			_, err = out.Write(s.answer(line))
		}
		if err != nil {
			return err
		}
	}
}

type setup struct {
	mcpwire.Identity
	initialized bool
}

// answer returns the reply to a line, or nil if it needs none.
func (s *setup) answer(line []byte) []byte {
	envelope := mcpwire.Skim(line)
	m, refusal := mcpwire.Parse(line)
	switch {
	case envelope.Response || m.Method != "" && m.ID == nil:
		return nil
	case refusal != nil:
		return mcpwire.Request{ID: envelope.ID}.Error(refusal.Code, refusal.Cause, nil)
	case m.Modern && m.Version != mcpwire.ModernVersion:
		return m.RefuseVersion()
	case m.Method == "ping":
		return m.Result(mcpwire.Object{})
	case m.Method == mcpwire.Discover:
		return s.Discover(m.Request)
	case m.Method == mcpwire.Initialize:
		s.initialized = true
		return s.Initialize(m)
	case !s.initialized && !m.Modern:
		return m.Error(mcpwire.InvalidRequest, "send initialize first", nil)
	case m.Method == mcpwire.ListTools && m.Cursor != nil:
		return m.Error(mcpwire.InvalidParams, "the list has one page, and takes no cursor", nil)
	case m.Method == mcpwire.ListTools:
		return m.Listing(mcpwire.Object{"tools": setupTools()})
	case m.Method == mcpwire.CallTool:
		return s.call(m)
	}
	return m.Error(mcpwire.MethodNotFound, "no such method", nil)
}

func (s *setup) call(m mcpwire.Message) []byte {
	var output mcpwire.Object
	var err error
	switch m.Tool {
	case guideTool:
		output, err = guide(m.Arguments)
	case checkTool:
		output, err = checkBundle(m.Arguments, s.Version)
	default:
		return m.Error(mcpwire.InvalidParams, "no such tool", nil)
	}
	var text []byte
	if err == nil {
		text, err = json.Marshal(output, json.Deterministic(true))
	}
	if err != nil {
		return m.Result(mcpwire.ToolResult(err.Error(), true))
	}
	result := mcpwire.ToolResult(string(text), false)
	result["structuredContent"] = output
	return m.Result(result)
}
