// Package toolcall turns a tool's input into the call that the gate decides, and
// the gate's denial into words for the model. The MCP proxy and the hooks share
// it, so that both judge and speak alike.
//
// Pass what [Read] returns to the gate, and the gate's denial to [Deny]. Nothing
// here denies: a part that cannot be read is marked in the call, and the gate
// knows whether a limit depends on it.
package toolcall

import (
	"cmp"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Read returns the call of tool with these arguments, less its run. The
// arguments are a JSON object, null or empty, and are not copied.
//
// The destination is the one host under keys such as url or smtpHost, at any
// depth. The guess is the sum of the numbers under keys such as amount or cost.
// Under any of proseKeys, each word of the text that looks like a URL counts too.
func Read(tool string, arguments []byte, proseKeys ...string) policy.Call {
	if len(arguments) == 0 || string(arguments) == "null" {
		arguments = []byte("{}")
	}
	call := policy.Call{Tool: tool}
	found, err := inspect(arguments, proseKeys)
	switch {
	case !policy.ValidTool(tool):
		call.Unread.Call = "the tool's name is missing, or is not 1 to 128 visible characters"
	case err != nil || jsontext.Value(arguments).Kind() != '{':
		call.Unread.Call = "the arguments are not one JSON object with each key once"
	default:
		call.Arguments = arguments
		call.Dest = found.places.dest()
		call.Guess = found.amounts.sum
		call.Unread.Dest = cmp.Or(found.places.disputed, found.places.unknown)
		call.Unread.Cost = found.amounts.unknown
		call.Unread.Arguments = found.twins
	}
	return call
}

// Exact makes a call from [Read] the use of a grant that an operator gave to run.
// The action names only a host under url, uri, href, endpoint or host themselves.
// A grant lifts no list of destinations, so any other host is an unknown one.
func Exact(call policy.Call, run, nonce string, expiresAt int64) policy.Call {
	if call.Unread.Call != "" {
		return call
	}
	found, _ := inspect(call.Arguments, nil) // Read has checked them
	call.Action = &policy.Action{Run: run, Tool: call.Tool, Arguments: call.Arguments, Nonce: nonce, ExpiresAt: expiresAt}
	if host := found.places.plain.host; host != "" {
		call.Action.Dest = &host
	} else if call.Dest != nil {
		call.Dest = new(policy.UnknownDest)
	}
	return call
}
