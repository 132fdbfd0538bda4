package mcpproxy

import (
	"cmp"
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

// metaKey is where clients of DeadBolt 2.0 look for the code of a denial.
const metaKey = "io.github.seanebones-lang/deadbolt"

// denied returns the answer to a call that was not forwarded. It is a tool's
// result and not an error, because hosts show only results to the model.
func denied(r mcpwire.Request, call policy.Call, decision admission.Decision) []byte {
	d := toolcall.Deny(call, decision)
	meta := mcpwire.Object{"code": d.Code, "retry": d.Retry}
	if d.RequestID != "" {
		meta["request_id"] = d.RequestID
	}
	return failedCall(r, d.Text, meta)
}

func failedCall(r mcpwire.Request, text string, meta mcpwire.Object) []byte {
	if r.Task { // its client would reject a tool's result, and lose the text
		return r.Error(mcpwire.InternalError, text, meta)
	}
	result := mcpwire.ToolResult(text, true)
	result["_meta"] = mcpwire.Object{metaKey: meta}
	return r.Result(result)
}

// outcomeUnknown returns the answer to a request that the server took and never
// answered. Code says why the server ended.
func outcomeUnknown(r forwarded, code string) []byte {
	text := "The server ended (" + code + ") before it answered, so the outcome is unknown: " +
		"this may have taken effect in whole or in part. Do not repeat it; tell the operator."
	meta := mcpwire.Object{"code": code, "retry": "never", "outcome": "unknown"}
	if r.tool != "" {
		return failedCall(r.Request, text, meta)
	}
	return r.Error(mcpwire.InternalError, text, meta)
}

// refused returns the answer to a line that the proxy will not pass on.
func refused(id jsontext.Value, code int, cause string) []byte {
	return mcpwire.Request{ID: id}.Error(code, "bad_request: "+cause, mcpwire.Object{"code": "bad_request"})
}

// notForwarded returns the answer to a request that was kept from the server
// for a reason that is not the gate's.
func notForwarded(m mcpwire.Message, cause error) []byte {
	return m.Error(mcpwire.InternalError, "the request was not forwarded: "+cause.Error(), nil)
}

// answerForServer answers in the place of a server that was stopped or has not
// started, for the reason that code gives. A call still goes to the gate, so that
// its denial is on record.
func (p *proxy) answerForServer(ctx context.Context, m mcpwire.Message, code string) {
	if m.Method == mcpwire.CallTool && code != serverExited && code != string(admission.CodeUnavailable) {
		p.withhold(m, p.admit(ctx, p.callOf(m)))
	}
	p.answer(m, p.replyForServer(m, code))
}

// replyForServer keeps the handshake and the listing working without a server.
// A client that saw them fail would start the proxy again.
func (p *proxy) replyForServer(m mcpwire.Message, code string) []byte {
	if code == serverExited {
		return notForwarded(m, cmp.Or(p.refusal(), errServerGone))
	}
	identity := mcpwire.Identity{Name: "deadbolt", Version: p.Version}
	identity.Instructions = "deadbolt is not running this server (" + code + "), and denies every call."
	if !isClosed(p.ended.done) { // the client keeps these instructions after the server has started
		identity.ToolsChange = true
		identity.Instructions = "deadbolt starts this server once its run is there (" + code + "). Until then it has no tools."
	}
	switch m.Method {
	case mcpwire.CallTool:
		return denied(m.Request, policy.Call{}, admission.Decision{Code: admission.Code(code)})
	case mcpwire.Initialize:
		return identity.Initialize(m)
	case mcpwire.Discover:
		return identity.Discover(m.Request)
	case "ping":
		return m.Result(mcpwire.Object{})
	case mcpwire.ListTools:
		return m.Listing(mcpwire.Object{"tools": []any{}})
	}
	return m.Error(mcpwire.InternalError, identity.Instructions, mcpwire.Object{"code": code})
}
