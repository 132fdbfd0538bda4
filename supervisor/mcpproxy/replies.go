package mcpproxy

import (
	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

// metaKey is where clients of DeadBolt 2.0 look for the code of a denial.
const metaKey = "io.github.seanebones-lang/deadbolt"

// serverExited is the code for a server that ended while its run was live.
const serverExited = "mcp_exit"

// denied returns the answer to a call that was not forwarded. It is a tool's
// result and not an error, because hosts show only results to the model.
func denied(r mcpwire.Request, decision admission.Decision) []byte {
	d := toolcall.Deny(decision)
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
func refused(r mcpwire.Request, code int, cause string) []byte {
	return r.Error(code, "bad_request: "+cause, mcpwire.Object{"code": "bad_request"})
}
