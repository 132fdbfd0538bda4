// Package onecall makes one call of an MCP tool that passes both an agent's hook, as
// mcp__notes__read, and a proxy in the same tree, as read.
//
// A proxy does not know what the agent calls its server, and the hook does not know
// which servers have a proxy. So neither leaves a call to the other: the hook's is
// admitted under both names, and the proxy's is recognised by its tool and arguments.
package onecall

import (
	"crypto/sha256"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// maxPasses bounds the calls that a hook has allowed and no proxy has seen yet, as
// those do that the agent itself then refuses. Beyond it the oldest would count twice.
const maxPasses = 1024

// A Pairer follows the calls of one tree. The zero value is ready.
type Pairer struct {
	mu      sync.Mutex
	proxies map[procgroup.Identity]map[string]string // each one's tools, by their spelling in a hook's name
	passes  []pass
}

// A pass is a call that has been admitted at the hook.
type pass struct {
	key           [sha256.Size]byte
	id, run, name string
}

// Serves notes that a proxy's server has listed these tools.
func (p *Pairer) Serves(proxy procgroup.Identity, tools []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.proxies == nil {
		p.proxies = map[procgroup.Identity]map[string]string{}
	}
	maps.DeleteFunc(p.proxies, func(id procgroup.Identity, _ map[string]string) bool { return !id.Alive() })
	if p.proxies[proxy] == nil {
		p.proxies[proxy] = map[string]string{}
	}
	for _, tool := range tools {
		p.proxies[proxy][plain(tool)] = tool
	}
}

// Pair gives a call its other name, if it has one. The result must be told the decision.
func (p *Pairer) Pair(call *policy.Call) (decided func(admission.Decision)) {
	if call.Action != nil || !call.MCP && !strings.HasPrefix(call.Tool, "mcp_") {
		return func(admission.Decision) {}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if call.MCP {
		return p.redeem(call)
	}
	call.Alias = p.servedAs(call.Tool)
	return func(d admission.Decision) {
		if d.Allowed && call.Alias != "" {
			p.add(pass{keyOf(call.Alias, call.Arguments), d.CallID, call.Run, call.Tool})
		}
	}
}

// redeem uses up the pass of a proxy's call. One that has to wait for an approval keeps it.
func (p *Pairer) redeem(call *policy.Call) func(admission.Decision) {
	at := -1
	if len(p.passes) > 0 {
		key := keyOf(call.Tool, call.Arguments)
		at = slices.IndexFunc(p.passes, func(other pass) bool { return other.key == key })
	}
	if at < 0 {
		return func(admission.Decision) {}
	}
	used := p.passes[at]
	p.passes = slices.Delete(p.passes, at, at+1)
	call.ID, call.Alias, call.AdmittedAs = used.id, used.name, used.run
	return func(d admission.Decision) {
		if d.Waiting() {
			p.add(used)
		}
	}
}

func (p *Pairer) add(next pass) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.passes = append(p.passes[max(0, len(p.passes)+1-maxPasses):], next)
}

// servedAs returns the proxied tool that a hook's name ends in, or "". Gemini CLI
// parts server and tool by one underscore, which either may hold, so the longest wins.
func (p *Pairer) servedAs(name string) string {
	rest, separator := plain(strings.TrimPrefix(name, "mcp_")), "_"
	if strings.HasPrefix(name, "mcp__") {
		rest, separator = rest[1:], "__"
	}
	for found := true; found; {
		_, rest, found = strings.Cut(rest, separator)
		for proxy, tools := range p.proxies {
			if found && tools[rest] != "" && proxy.Alive() {
				return tools[rest]
			}
		}
	}
	return ""
}

// plain spells a name as the strictest agent would.
func plain(name string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, name)
}

// keyOf is the same however the agent orders and spaces the arguments.
func keyOf(tool string, arguments []byte) [sha256.Size]byte {
	canonical := jsontext.Value(arguments).Clone()
	_ = canonical.Canonicalize() // the gate denies what is not JSON
	return sha256.Sum256(append([]byte(tool+"\x00"), canonical...))
}
