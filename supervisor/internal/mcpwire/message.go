package mcpwire

import (
	"bytes"
	"errors"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall/scan"
)

// The methods that deadbolt acts on.
const (
	Initialize = "initialize"
	Discover   = "server/discover"
	ListTools  = "tools/list"
	CallTool   = "tools/call"
	Cancelled  = "notifications/cancelled"
)

// Message is a client's request, notification or response. Its byte slices point
// into Line.
type Message struct {
	Request        // no ID in a notification
	Method  string // empty in a response
	Line    []byte

	Meta      jsontext.Value // params._meta
	Version   string         // the protocol version of an Initialize or of a modern request
	Cursor    jsontext.Value // of ListTools
	Cancels   jsontext.Value // the id of the request that Cancelled names
	Tool      string         // of CallTool
	Arguments jsontext.Value // of CallTool: an object, and {} if the client sent none
}

// Error is why a line is refused.
type Error struct {
	Code  int // JSON-RPC's
	Cause string
}

// Parse reads one line from a client, and never changes it. The Message that
// comes with an [InvalidParams] error can be used to answer it.
//
// The proxy forwards the client's own bytes, so the gate's reading counts only if
// every server reads the same. Parse therefore refuses whatever common JSON
// parsers disagree about.
func Parse(line []byte) (Message, *Error) {
	p := parser{Message: Message{Line: line}}
	p.in.Reset(line)
	kind := p.in.Peek()
	p.in.Members(p.envelopeMember)
	err := p.in.End()

	structured := p.params == nil || p.params.Kind() == '{' || p.params.Kind() == '['
	isRequest := p.Method != "" && p.outcomes == 0 && structured
	isResponse := !p.hasMethod && p.outcomes == 1 && p.params == nil && p.ID != nil
	var cause string
	switch {
	case errors.Is(err, jsontext.ErrDuplicateName):
		cause = "an object has the same key twice"
	case err != nil:
		return Message{}, &Error{ParseError, "the line is not one JSON value in UTF-8, nested at most 10000 deep"}
	case kind != '{':
		cause = "a message must be one object; batches are not supported"
	case bytes.IndexByte(bytes.TrimSpace(line), '\r') >= 0: // Python, Java and Node's readline end a line there
		cause = "the message has a carriage return inside it"
	case p.lookalike:
		cause = "a key is another spelling of one of JSON-RPC's"
	case p.jsonrpc != "2.0":
		cause = `jsonrpc must be "2.0"`
	case p.ID != nil && !ValidID(p.ID):
		cause = "an id must be a string or a number, of at most 1024 bytes"
	case !isRequest && !isResponse:
		cause = "the message is neither a request nor a response"
	case p.Method != CallTool && scan.Resembles([]byte(p.Method), CallTool):
		cause = "the method is another spelling of " + CallTool
	default:
		return p.message()
	}
	return Message{}, &Error{InvalidRequest, cause}
}

// parser holds what has been seen of a line. Members come in any order, so
// nothing is judged before the end.
type parser struct {
	Message
	in scan.Cursor

	jsonrpc                   string
	params                    jsontext.Value
	outcomes                  int // result and error members
	hasMethod                 bool
	lookalike, paramLookalike bool
}

func (p *parser) envelopeMember(name []byte) {
	switch string(name) {
	case "jsonrpc":
		p.jsonrpc = scan.Text(p.in.Value())
	case "id":
		p.ID = p.in.Value()
	case "method":
		p.Method, p.hasMethod = scan.Text(p.in.Value()), true
	case "params":
		p.params = unlessNull(p.in.Span(func() { p.in.Members(p.paramsMember) }))
	case "result", "error":
		p.outcomes++
		p.in.Value()
	default:
		p.lookalike = p.lookalike || scan.Resembles(name, "jsonrpc", "id", "method", "params", "result", "error")
		p.in.Value()
	}
}

func (p *parser) paramsMember(name []byte) {
	switch string(name) {
	case "name":
		p.Tool = scan.Text(p.in.Value())
	case "arguments":
		p.Arguments = unlessNull(p.in.Value())
	case "protocolVersion":
		p.Version = scan.Text(p.in.Value())
	case "cursor":
		p.Cursor = unlessNull(p.in.Value())
	case "requestId":
		p.Cancels = p.in.Value()
	case "task":
		p.Task = p.in.Value().Kind() == '{'
	case "_meta":
		p.Meta = p.in.Span(func() { p.in.Members(p.metaMember) })
	default:
		p.paramLookalike = p.paramLookalike || scan.Resembles(name, "name", "arguments")
		p.in.Value()
	}
}

func (p *parser) metaMember(name []byte) {
	if string(name) == versionKey {
		p.Version, p.Modern = scan.Text(p.in.Value()), true
	} else {
		p.in.Value()
	}
}

func unlessNull(v jsontext.Value) jsontext.Value {
	if v.Kind() == 'n' {
		return nil
	}
	return v
}

func (p *parser) message() (Message, *Error) {
	p.Task = p.Task && !p.Modern
	if p.Arguments == nil {
		p.Arguments = jsontext.Value("{}")
	}
	switch {
	case p.Method != CallTool:
		p.Tool = "" // such as the name of a prompt
	case p.paramLookalike:
		return p.Message, &Error{InvalidParams, "a key of params is another spelling of name or arguments"}
	case p.Tool == "":
		return p.Message, &Error{InvalidParams, "params.name must be a tool's name"}
	case p.Arguments.Kind() != '{':
		return p.Message, &Error{InvalidParams, "params.arguments must be an object"}
	}
	return p.Message, nil
}

// IsRequest reports whether m needs an answer.
func (m Message) IsRequest() bool { return m.Method != "" && m.ID != nil }
