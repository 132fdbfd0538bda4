package mcpwire

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// JSON-RPC's error codes.
const (
	ParseError     = -32700
	InvalidRequest = -32600
	MethodNotFound = -32601
	InvalidParams  = -32602
	InternalError  = -32603

	unsupportedVersion = -32022 // MCP's own
)

// versionKey is the member of params._meta that marks a request of the modern
// generation, which has no handshake.
const versionKey = "io.modelcontextprotocol/protocolVersion"

// Object is a JSON object to be sent.
type Object = map[string]any

// Request is what a reply must know of the request that it answers.
type Request struct {
	ID     jsontext.Value // echoed as it is; nil leaves the id out
	Modern bool
	// Task marks a request of 2025-11-25 whose only valid result is a new task.
	Task bool
}

// Result returns the line that answers r with result, which it may add to.
func (r Request) Result(result Object) []byte {
	if r.Modern {
		result["resultType"] = "complete"
	}
	return encode(outgoing{ID: r.ID, Result: result})
}

// Listing is Result for the lists that modern clients would otherwise cache.
func (r Request) Listing(result Object) []byte {
	if r.Modern {
		result["ttlMs"], result["cacheScope"] = 0, "private"
	}
	return r.Result(result)
}

// Error returns the line that answers r with an error. Data may be nil.
func (r Request) Error(code int, message string, data Object) []byte {
	failure := Object{"code": code, "message": message}
	if data != nil {
		failure["data"] = data
	}
	return encode(outgoing{ID: r.ID, Error: failure})
}

// Ask returns the line that makes the request r.
func (r Request) Ask(method string, params Object) []byte {
	return encode(outgoing{ID: r.ID, Method: method, Params: params})
}

// ToolResult returns the result of a tool call that consists of one text.
func ToolResult(text string, isError bool) Object {
	return Object{"content": []Object{{"type": "text", "text": text}}, "isError": isError}
}

type outgoing struct {
	JSONRPC string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id,omitzero"`
	Method  string         `json:"method,omitzero"`
	Params  Object         `json:"params,omitzero"`
	Result  Object         `json:"result,omitzero"`
	Error   Object         `json:"error,omitzero"`
}

func encode(r outgoing) []byte {
	r.JSONRPC = "2.0"
	line, err := json.Marshal(r, json.Deterministic(true), jsontext.PreserveRawStrings(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic("mcpwire: unchecked id or result: " + err.Error())
	}
	return append(line, '\n')
}
