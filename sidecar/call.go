package sidecar

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// This file puts a call into a request, and takes it out again.
//
// A job can outlive an upgrade, so a client may meet an older server, which
// ignores members and headers that it does not know. Body and query therefore
// state a call at its strictest, and only the details may lessen that.

const (
	// callIDHeader is in a decision, and gives the call's id in the evidence.
	callIDHeader = "X-Deadbolt-Call"
	// detailsHeader is in a request, and holds callDetails as JSON.
	detailsHeader = "X-Deadbolt-Details"

	// unknown is the value of the query parameters dest and cost_usd that says so.
	unknown = "unknown"
	// maxSentArguments leaves room in a request for the head and the other members.
	maxSentArguments = 60_000
	maxSentDir       = 2048
	tooLargeToReview = "it is too large to review"
)

// plainBody is the body of /admit and /admit-mcp.
type plainBody struct {
	Run              optional[string]       `json:"agent_id,omitzero"`
	Tool             optional[string]       `json:"tool"`
	Dest             *string                `json:"dest,omitzero"`
	Cost             optional[policy.Money] `json:"cost_usd,omitzero"`
	CostUnknown      bool                   `json:"cost_unknown,omitzero"`
	Arguments        jsontext.Value         `json:"arguments,omitzero"`
	ArgumentsOmitted bool                   `json:"arguments_omitted,omitzero"`
	Dir              string                 `json:"dir,omitzero"`
	Others           others                 `json:",embed"`
}

type callDetails struct {
	ID     string        `json:"id,omitzero"`
	Ref    string        `json:"ref,omitzero"`
	Unread policy.Unread `json:"unread,omitzero"`
	// Tool is that of a call which cannot be read. Its body names none, so no server allows it.
	Tool string `json:"tool,omitzero"`
	// Dir is that of an exact call, whose body has no place for it.
	Dir string `json:"dir,omitzero"`
	// Guessed says that the cost is a Guess.
	Guessed bool `json:"guessed,omitzero"`
	// Disputed says that the unknown destination stands only for Unread.Dest.
	Disputed bool `json:"disputed,omitzero"`
}

// encodeCall returns the path, header and body of a request for call, and adds to its query.
func encodeCall(call policy.Call, query url.Values) (path string, header http.Header, body []byte, err error) {
	if call.Kind != policy.ToolCall {
		return "", nil, nil, badRequestf("only a tool call can be sent to a gate over HTTP")
	}
	details := callDetails{ID: call.ID, Ref: call.Ref, Unread: call.Unread, Guessed: call.Cost == 0 && call.Guess != 0}
	if call.Unread.Call != "" {
		if policy.ValidTool(call.Tool) {
			details.Tool = call.Tool
		}
		call = policy.Call{Run: call.Run, MCP: call.MCP}
	}
	if err := cmp.Or(call.Cost.Check("cost"), call.Guess.Check("amount")); err != nil {
		return "", nil, nil, err
	}
	cost := max(call.Cost, call.Guess)
	destUnknown := call.Dest != nil && *call.Dest == policy.UnknownDest
	if destUnknown || call.Unread.Dest != "" {
		query.Set("dest", unknown)
		details.Disputed = !destUnknown
	}

	dir := call.Dir
	if len(dir) > maxSentDir || !utf8.ValidString(dir) {
		dir = ""
	}

	path = "/admit"
	if call.MCP {
		path += "-mcp"
	}
	if call.Action != nil {
		path += "-action"
		details.Dir = dir
		if call.Unread.Cost != "" {
			query.Set("cost_usd", unknown)
		} else if cost != 0 {
			query.Set("cost_usd", cost.String())
		}
		body, err = call.Action.Canonical()
	} else {
		plain := plainBody{
			Run: unlessEmpty(call.Run), Tool: some(call.Tool), Dest: call.Dest, Dir: dir,
			Cost: unlessEmpty(cost), CostUnknown: call.Unread.Cost != "",
			Arguments: call.Arguments, ArgumentsOmitted: call.Unread.Arguments != "",
		}
		// Arguments matter only to rules and approvals, so those that cannot travel
		// must not fail any other call.
		switch {
		case !plain.Arguments.IsValid():
			plain.Arguments, plain.ArgumentsOmitted = nil, plain.ArgumentsOmitted || len(call.Arguments) > 0
		case len(plain.Arguments) > maxSentArguments:
			plain.Arguments, plain.ArgumentsOmitted = abridge(call.Arguments), true
		}
		body, err = json.Marshal(&plain)
	}

	header = http.Header{}
	if err == nil && details != (callDetails{}) {
		var encoded []byte
		encoded, err = json.Marshal(&details, jsontext.AllowInvalidUTF8(true))
		header.Set(detailsHeader, string(encoded))
	}
	if err != nil {
		return "", nil, nil, badRequestf("the call cannot be sent: %v", err)
	}
	return path, header, body, nil
}

// decodeCall returns the call in a request to an admit route, and the run that it names.
func decodeCall(r *request) (call policy.Call, run optional[string], err error) {
	if strings.HasSuffix(r.path, "-action") {
		call, err = decodeExact(r)
		run = some(call.Run)
	} else {
		call, run, err = decodePlain(r)
	}
	if err != nil {
		return call, run, err
	}
	if r.query.Has("dest") && r.query.Get("dest") != unknown {
		return call, run, badRequestf("the query parameter dest can only be unknown; a host goes in the body")
	}
	var details callDetails
	if text := r.header.Get(detailsHeader); text != "" && decodeLoose([]byte(text), &details) != nil {
		return call, run, badRequestf("the header %s cannot be read", detailsHeader)
	}

	call.ID, call.Ref = details.ID, details.Ref
	call.Dir = cmp.Or(call.Dir, details.Dir)
	call.MCP = strings.HasPrefix(r.path, "/admit-mcp")
	call.Unread = policy.Unread{
		Call:      details.Unread.Call,
		Dest:      cmp.Or(details.Unread.Dest, call.Unread.Dest),
		Cost:      cmp.Or(details.Unread.Cost, call.Unread.Cost),
		Arguments: cmp.Or(details.Unread.Arguments, call.Unread.Arguments),
	}
	if call.Unread.Call != "" {
		call.Tool = details.Tool
	}
	if details.Guessed {
		call.Cost, call.Guess = 0, call.Cost
	}
	if r.query.Has("dest") && (!details.Disputed || call.Unread.Dest == "") {
		call.Dest = new(policy.UnknownDest)
	}
	return call, run, nil
}

const costIsUnknown = "its amount is not valid"

func decodePlain(r *request) (policy.Call, optional[string], error) {
	var body plainBody
	err := cmp.Or(decodeLoose(r.body, &body), require("tool", body.Tool))
	call := policy.Call{Tool: body.Tool.value, Dest: body.Dest, Cost: body.Cost.value, Dir: body.Dir}
	if body.Arguments.Kind() != 'n' {
		call.Arguments = body.Arguments
	}
	if body.ArgumentsOmitted {
		call.Unread.Arguments = tooLargeToReview
	}
	// Unknown members are ignored, but a misspelt cost or host must not pass as none.
	if name := body.Others.naming("cost", "usd", "amount", "price"); name != "" && !body.Cost.set {
		call.Unread.Cost = "the member " + name + " is unknown; a cost goes in cost_usd"
	}
	if name := body.Others.naming("dest", "host", "url"); name != "" && body.Dest == nil {
		call.Unread.Dest = "the member " + name + " is unknown; a host goes in dest"
	}
	if body.CostUnknown {
		call.Unread.Cost = costIsUnknown
	}
	return call, body.Run, err
}

// decodeExact takes the cost from the query, as it is no part of what was approved.
func decodeExact(r *request) (policy.Call, error) {
	action, err := admission.ParseAction(r.body)
	if err != nil {
		return policy.Call{}, err
	}
	call := policy.Call{Run: action.Run, Tool: action.Tool, Action: action}
	if cost := r.query.Get("cost_usd"); cost == unknown {
		call.Unread.Cost = costIsUnknown
	} else if r.query.Has("cost_usd") {
		call.Cost, err = policy.ParseMoney(cost)
	}
	return call, err
}

// decisionBody is the reply of all four admit routes.
type decisionBody struct {
	Code      admission.Code `json:"code,omitzero"`
	Decision  string         `json:"decision"`
	Note      string         `json:"note,omitzero"`
	RequestID string         `json:"request_id,omitzero"`
	Rule      string         `json:"rule,omitzero"`
}
