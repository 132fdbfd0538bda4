package mcpproxy

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall/scan"
)

// gatePatience is how long a listing waits for the gate before it passes whole.
const gatePatience = 2 * time.Second

var toolsChanged = []byte(`{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}` + "\n")

// hiddenTools are those that the client was not shown since it was last told of a change.
type hiddenTools struct {
	mu    sync.Mutex
	names map[string]bool
	watch sync.Once
}

// hideUncallable returns the server's answer to tools/list without the tools that the
// run can never call, and otherwise byte for byte. This only spares the model: each
// call is still decided. So at any doubt the answer passes as it is.
func (p *proxy) hideUncallable(request forwarded, line []byte) []byte {
	list, tools, names := readListing(line)
	ctx, cancel := context.WithTimeout(p.forwarding, gatePatience)
	defer cancel()
	never, err := p.gate.Uncallable(ctx, p.Run.ID, slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !policy.ValidTool(name)
	}))
	if err != nil || len(never) == 0 {
		return line
	}

	p.hidden.mu.Lock()
	defer p.hidden.mu.Unlock()
	hide := map[string]bool{}
	for _, name := range never {
		hide[name] = true
	}
	var kept [][]byte
	for i, tool := range tools {
		if !hide[names[i]] {
			kept = append(kept, tool)
		}
	}
	if !request.Modern { // a modern client takes only the notices that it has subscribed to
		maps.Copy(hide, p.hidden.names)
		p.hidden.names = hide
		p.hidden.watch.Do(func() { go p.watchHidden() })
	}
	start := cap(line) - cap(list) // list is a part of line
	return slices.Concat(line[:start+1], bytes.Join(kept, []byte(",")), line[start+len(list)-1:])
}

// readListing returns the list of tools in an answer, its elements and their names.
func readListing(line []byte) (list []byte, tools [][]byte, names []string) {
	var c scan.Cursor
	member := func(wanted string, read func()) {
		c.Members(func(key []byte) {
			if string(key) == wanted {
				read()
			} else {
				c.Value()
			}
		})
	}
	element := func() {
		var name string
		tool := c.Span(func() { member("name", func() { name = scan.Text(c.Value()) }) })
		tools, names = append(tools, bytes.TrimLeft(tool, ", \t\r")), append(names, name)
	}
	c.Reset(line)
	member("result", func() { member("tools", func() { list = c.Span(func() { c.Elements(element) }) }) })
	if c.End() != nil || !bytes.HasPrefix(list, []byte("[")) {
		return nil, nil, nil
	}
	return list, tools, names
}

// watchHidden has the client list the tools again once an operator has allowed a hidden one.
func (p *proxy) watchHidden() {
	changes, err := p.gate.Watch(p.forwarding, p.Run.ID)
	for err == nil {
		p.hidden.mu.Lock()
		hidden := slices.Collect(maps.Keys(p.hidden.names))
		never, err := p.gate.Uncallable(p.forwarding, p.Run.ID, hidden)
		if err == nil && len(never) < len(hidden) {
			p.hidden.names = nil
			p.client.send(toolsChanged)
		}
		p.hidden.mu.Unlock()
		select {
		case <-changes:
		case <-p.forwarding.Done():
			return
		}
	}
}
