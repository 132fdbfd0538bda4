// Package message reads what an MCP client sends, for the gate.
//
// The proxy forwards the client's own bytes, so the gate's reading is only
// worth something if every server reads the same. Whatever common JSON or URL
// parsers disagree about is therefore refused.
package message

import (
	"bytes"
	"errors"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall/scan"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

// The methods that the proxy acts on.
const (
	CallTool  = "tools/call"
	Cancelled = "notifications/cancelled"
)

// Message is one request, notification or response. Its byte slices point into
// the parsed line.
type Message struct {
	mcpwire.Request        // no ID in a notification
	Method          string // empty in a response

	Version string         // initialize: the protocol version asked for
	Cancels jsontext.Value // Cancelled: the id of the request
	Call    Call           // CallTool
}

// Call is what the gate needs to know of a tool call.
type Call struct {
	Tool      string
	Arguments jsontext.Value // an object; {} if the client sent none
	toolcall.Facts
}

// Error is why a line is not forwarded.
type Error struct {
	Code  int // JSON-RPC's
	Cause string
}

func (e *Error) Error() string { return e.Cause }

func invalid(cause string) *Error { return &Error{mcpwire.InvalidRequest, cause} }

// Parser reads messages. The zero value is ready; it is not safe for concurrent use.
type Parser struct {
	in scan.Cursor
	reading
}

// reading is what has been seen of the current line. Members come in any
// order, so nothing is judged before the end.
type reading struct {
	version, id, method, params jsontext.Value
	outcomes                    int // result and error members
	lookalike                   bool

	name, arguments, protocol, requestID jsontext.Value
	modern, task, paramLookalike         bool

	facts toolcall.Facts
}

// Parse reads one line, and never changes it. The Message that comes with an
// [mcpwire.InvalidParams] error can be used to answer it.
func (p *Parser) Parse(line []byte) (Message, *Error) {
	p.in.Reset(line)
	p.reading = reading{}
	kind := p.in.Peek()
	p.in.Members(p.envelopeMember)
	if err := p.in.End(); errors.Is(err, jsontext.ErrDuplicateName) {
		return Message{}, invalid("an object has the same key twice")
	} else if err != nil {
		return Message{}, &Error{mcpwire.ParseError, "the line is not one JSON value in UTF-8, nested at most 10000 deep"}
	}
	if kind != '{' {
		return Message{}, invalid("a message must be one object; batches are not supported")
	}
	// JSON calls it space, but Python, Java and Node's readline end a line there.
	if bytes.IndexByte(bytes.TrimSpace(line), '\r') >= 0 {
		return Message{}, invalid("the message has a carriage return inside it")
	}
	return p.message()
}

func (p *Parser) envelopeMember(name []byte) {
	switch string(name) {
	case "jsonrpc":
		p.version = p.in.Value()
	case "id":
		p.id = p.in.Value()
	case "method":
		p.method = p.in.Value()
	case "params":
		p.params = p.in.Span(func() { p.in.Members(p.paramsMember) })
	case "result", "error":
		p.outcomes++
		p.in.Value()
	default:
		p.lookalike = p.lookalike || scan.Resembles(name, "jsonrpc", "id", "method", "params", "result", "error")
		p.in.Value()
	}
}

func (p *Parser) paramsMember(name []byte) {
	switch string(name) {
	case "name":
		p.name = p.in.Value()
	case "arguments":
		p.arguments = p.in.Span(func() { p.facts = toolcall.Read(&p.in) })
	case "protocolVersion":
		p.protocol = p.in.Value()
	case "requestId":
		p.requestID = p.in.Value()
	case "task":
		p.task = p.in.Value().Kind() == '{'
	case "_meta":
		p.in.Members(func(name []byte) {
			p.modern = p.modern || string(name) == mcpwire.VersionKey
			p.in.Value()
		})
	default:
		p.paramLookalike = p.paramLookalike || scan.Resembles(name, "name", "arguments")
		p.in.Value()
	}
}

func (p *Parser) message() (Message, *Error) {
	m := Message{Request: mcpwire.Request{ID: p.id, Modern: p.modern, Task: p.task && !p.modern}, Method: scan.Text(p.method)}
	structured := p.params.Kind() == '{' || p.params.Kind() == '['
	request := m.Method != "" && p.outcomes == 0 && (p.params == nil || structured)
	response := p.method == nil && p.outcomes == 1 && p.params == nil && p.id != nil
	switch {
	case p.lookalike:
		return Message{}, invalid("a key is another spelling of one of JSON-RPC's")
	case scan.Text(p.version) != "2.0":
		return Message{}, invalid(`jsonrpc must be "2.0"`)
	case p.id != nil && !mcpwire.ValidID(p.id):
		return Message{}, invalid("an id must be a string or a number, of at most 1024 bytes")
	case !request && !response:
		return Message{}, invalid("the message is neither a request nor a response")
	}
	switch m.Method {
	case CallTool:
		return m, p.call(&m.Call)
	case Cancelled:
		m.Cancels = p.requestID
	case "initialize":
		m.Version = scan.Text(p.protocol)
	default:
		if scan.Resembles([]byte(m.Method), CallTool) {
			return Message{}, invalid("the method is another spelling of " + CallTool)
		}
	}
	return m, nil
}

func (p *Parser) call(c *Call) *Error {
	*c = Call{scan.Text(p.name), p.arguments, p.facts}
	if c.Arguments == nil {
		c.Arguments = jsontext.Value("{}")
	}
	switch {
	case p.paramLookalike:
		return &Error{mcpwire.InvalidParams, "a key of params is another spelling of name or arguments"}
	case c.Tool == "":
		return &Error{mcpwire.InvalidParams, "params.name must be a tool's name"}
	case c.Arguments.Kind() != '{':
		return &Error{mcpwire.InvalidParams, "params.arguments must be an object"}
	}
	return nil
}
