// Package hook answers the hook that a coding agent calls before each of its
// tools, built-in ones included.
//
// Start with [Hook.Answer]. A host runs the tool when its hook fails or is late,
// so every failure here ends in an explicit denial, given in time.
package hook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall"
)

const (
	// DefaultTimeout is under the shortest default of any host, 60 s.
	DefaultTimeout = 50 * time.Second

	// patience is how long the event and the gate's answer may take
	// together, not counting a wait for approval.
	patience = 5 * time.Second
)

// Gate is what a hook needs of a sidecar's client. Admit never holds a call;
// Await may, and lets go of it when its context ends.
type Gate interface {
	Admit(context.Context, admission.Request) (admission.Decision, error)
	Await(context.Context, admission.Request, admission.Decision) (admission.Decision, error)
}

// Hook answers one event.
type Hook struct {
	Host Host
	// Connect returns the gate of the agent's run, or nil if there is no run.
	Connect func() Gate
	// Timeout bounds the whole answer, and so any wait for approval. It must be
	// under the host's own. Zero means DefaultTimeout.
	Timeout time.Duration
	// Holding, if set, is called when a wait for approval begins.
	Holding func()
	// Denying, if set, is given the reason of a denial that the caller should
	// repeat on standard error, with exit status 2. Hosts read the answer only
	// if nothing came before it, and their shell's start-up files may print.
	Denying func(reason string)
}

// Answer reads the host's event and returns what to write to standard output,
// which may be nothing. The hook's exit status must then be 0, but see Denying.
//
// It returns in time even if reading or the gate blocks, and at once when ctx ends.
func (h Hook) Answer(ctx context.Context, event io.Reader) []byte {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(h.Timeout, DefaultTimeout))
	defer cancel()

	var req admission.Request
	var gate Gate
	asking, asked := context.WithTimeout(ctx, patience)
	defer asked()
	first := within(asking, func() (_ admission.Decision, err error) {
		if req, err = h.read(event); err != nil {
			return admission.Decision{Code: admission.CodeBadRequest}, err
		}
		if gate = h.Connect(); gate == nil {
			return admission.Decision{Code: admission.CodeNoLease}, errors.New("the agent was not started by 'deadbolt run'")
		}
		return gate.Admit(asking, req)
	})
	if first.err != nil || !first.Waiting() {
		return h.word(first)
	}

	if h.Holding != nil {
		h.Holding()
	}
	held := within(ctx, func() (admission.Decision, error) { return gate.Await(ctx, req, first.Decision) })
	if held.err != nil && ctx.Err() != nil {
		return h.word(first) // we gave up, and the request is still open
	}
	return h.word(held)
}

// outcome is a decision, or a denial and its cause.
type outcome struct {
	admission.Decision
	err error
}

// within runs step, and turns its panic, or the end of ctx, into an error.
func within(ctx context.Context, step func() (admission.Decision, error)) outcome {
	done := make(chan outcome, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- outcome{err: fmt.Errorf("the hook failed: %v", cause)}
			}
		}()
		decision, err := step()
		done <- outcome{decision, err}
	}()
	select {
	case o := <-done:
		return o
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.Canceled) {
			return outcome{err: errors.New("the hook was interrupted")}
		}
		return outcome{err: errors.New("the event or the gate's answer did not come in time")}
	}
}

func (h Hook) read(event io.Reader) (admission.Request, error) {
	data, err := io.ReadAll(io.LimitReader(event, maxEvent+1))
	if err != nil {
		return admission.Request{}, fmt.Errorf("read the event: %w", err)
	}
	if len(data) > maxEvent {
		return admission.Request{}, fmt.Errorf("the event is over %d MiB", maxEvent>>20)
	}
	c, err := parseEvent(h.Host, data)
	// No cost is read from the input: an MCP call that also passes the proxy
	// would pay twice. A tool's price still applies.
	req := admission.Request{Tool: c.tool, Arguments: c.input}
	if c.dest != "" {
		req.Dest = &c.dest
	}
	return req, err
}

// word puts an outcome in the host's format.
func (h Hook) word(o outcome) []byte {
	if o.Allowed && o.err == nil {
		return h.Host.allow()
	}
	reason := toolcall.Deny(o.Decision).Text
	if o.err != nil {
		reason += " Cause: " + o.err.Error() + "."
	}
	if h.Denying != nil && h.Host != Cursor { // which denies on what it cannot read
		h.Denying(reason)
	}
	return h.Host.deny(reason)
}
