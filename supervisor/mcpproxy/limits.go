package mcpproxy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

// The limits of a server's list of tools, over all its pages.
const (
	listPatience = 15 * time.Second
	maxTools     = 1 << 16
)

// checkLimits returns an error if a misspelt limit might let the tool of m through.
//
// Where tools are allowed by a wildcard, only the server knows their names, so the
// proxy asks it. A tool is safe once it has been in a list in which every limit named
// something. Any other tool makes the proxy ask again, so it relies neither on the
// client's own listing nor on the server's notices of change.
//
// If the first list fails the check, the launch was a mistake and the proxy ends.
func (p *proxy) checkLimits(m mcpwire.Message) error {
	given := p.Applied.Replace(p.Run.Policy)
	limits := admission.Policy{Irreversible: given.Irreversible, Prices: given.Prices}
	wildcard := slices.ContainsFunc(given.Tools, func(tool string) bool { return strings.HasSuffix(tool, "*") })
	p.rulesSeen.Do(func() { p.pointOutRules(m, wildcard) })
	if !wildcard || len(limits.Irreversible)+len(limits.Prices) == 0 || p.checkedTools[m.Tool] {
		return nil
	}
	tools, err := p.listTools(m)
	if err != nil {
		err = fmt.Errorf("the limits cannot be checked against the server's tools: %w", err)
		if m.Tool != "" && inputEnded(p.In) { // or each call that is still unread would wait as long again
			p.endForwarding(&admission.Error{Code: admission.CodeBadRequest, Message: err.Error()})
			return err
		}
		p.warn(fmt.Errorf("%w; calls are denied until it lists them, or --tools names each", err))
		return err
	}
	err = limits.CheckNames(tools, "the server's tools")
	switch {
	case err != nil && p.checkedTools == nil:
		p.endForwarding(&admission.Error{Code: admission.CodeBadRequest, Message: err.Error(), Err: err})
		return err
	case err != nil:
		p.warn(fmt.Errorf("the server's tools have changed, and calls of new ones are denied: %w", err))
		return err
	case p.checkedTools == nil:
		p.checkedTools = map[string]bool{"": true} // a listing names no tool, and needs no further check
	}
	for _, tool := range tools {
		p.checkedTools[tool] = true
	}
	return nil
}

// refusal returns the error with which checkLimits ended the proxy, if it did.
func (p *proxy) refusal() error {
	if err, ok := errors.AsType[*admission.Error](context.Cause(p.forwarding)); ok {
		return err
	}
	return nil
}

// listTools asks the server for the names of all its tools, in the protocol
// generation of the client's message m.
func (p *proxy) listTools(m mcpwire.Message) (names []string, err error) {
	ctx, cancel := context.WithTimeoutCause(p.forwarding, listPatience, fmt.Errorf("it did not list them within %v", listPatience))
	defer cancel()
	params := mcpwire.Object{}
	if m.Modern {
		var meta map[string]jsontext.Value
		if err := json.Unmarshal(m.Meta, &meta); err != nil {
			return nil, errors.New("the request's _meta is unreadable")
		}
		delete(meta, "progressToken") // it belongs to the client's request
		params["_meta"] = meta
	}
	return allTools(params, func(params mcpwire.Object) ([]byte, error) {
		id := jsontext.Value(`"deadbolt-` + rand.Text() + `"`)
		return p.request(ctx, id, mcpwire.Request{ID: id}.Ask(mcpwire.ListTools, params))
	})
}
