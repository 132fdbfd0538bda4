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
	"math"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall"
)

const (
	// DefaultTimeout is under the shortest default of any host, 60 s.
	DefaultTimeout = 50 * time.Second

	// patience is how long the event may take to arrive, and then the gate to
	// answer, not counting a wait for approval.
	patience = 5 * time.Second
)

// Hook answers one event.
type Hook struct {
	Host Host
	// Connect returns the gate of the agent's run, as [sidecar.Connect] does.
	Connect func(context.Context) (sidecar.Gate, error)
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

	call, err := within(ctx, patience, func(context.Context) (policy.Call, error) { return readEvent(h.Host, event), nil })
	if err != nil {
		call = unreadable("", err.Error())
	}
	decision, cause := h.decide(ctx, call)
	switch {
	case err != nil:
		return h.deny(call, admission.Decision{}, err)
	case call.Unread.Call != "":
		// The gate was asked only so that it keeps the evidence.
		return h.deny(call, admission.Decision{Code: admission.CodeBadRequest, Note: call.Unread.Call}, nil)
	case errors.Is(cause, sidecar.ErrNoRun):
		return h.deny(call, admission.Decision{Code: admission.CodeNoLease}, errors.New("the agent was not started by 'deadbolt run'"))
	case cause != nil || !decision.Allowed:
		return h.deny(call, decision, cause)
	}
	return h.Host.allow()
}

// decide asks the gate, and waits for an operator if the run has an approval wait.
func (h Hook) decide(ctx context.Context, call policy.Call) (admission.Decision, error) {
	var gate sidecar.Gate
	first, err := within(ctx, patience, func(ctx context.Context) (_ admission.Decision, err error) {
		gate, err = h.Connect(ctx)
		if err != nil {
			return admission.Decision{}, err
		}
		return gate.Admit(ctx, call)
	})
	if err != nil || !first.Waiting() {
		return first, err
	}
	if h.Holding != nil {
		h.Holding()
	}
	held, err := within(ctx, math.MaxInt64, func(ctx context.Context) (admission.Decision, error) { return gate.Await(ctx, call, first) })
	if err != nil && ctx.Err() != nil {
		return first, nil // we gave up, and the request is still open
	}
	return held, err
}

// within runs step, and turns its panic, or its taking too long, into an error.
func within[T any](ctx context.Context, limit time.Duration, step func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var result, none T
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("the hook failed: %v", cause)
			}
			done <- err
		}()
		result, err = step(ctx)
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.Canceled) {
			return none, errors.New("the hook was interrupted")
		}
		return none, errors.New("the event or the gate's answer did not come in time")
	}
}

// deny puts a denial, and its cause unless nil, in the host's format.
func (h Hook) deny(call policy.Call, decision admission.Decision, cause error) []byte {
	reason := toolcall.Deny(call, decision).Text
	if cause != nil {
		reason += " Cause: " + cause.Error() + "."
	}
	if h.Denying != nil && h.Host != Cursor { // which denies on what it cannot read
		h.Denying(reason)
	}
	return h.Host.deny(reason)
}
