package mcpproxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/mcpproxy/internal/message"
)

// Beyond these limits a call is denied at once, as if nobody were waiting.
const (
	maxHeldCalls = 64
	maxHeldLine  = 1 << 20
)

var (
	errWithdrawn   = errors.New("the call was withdrawn before it could run")
	errCancelled   = errors.New("the client cancelled the call")
	errTooManyHeld = fmt.Errorf("the proxy holds at most %d calls", maxHeldCalls)
)

// isCancelled reports whether ctx is that of a held call which its client
// cancelled. MCP forbids an answer to it.
func isCancelled(ctx context.Context) bool { return errors.Is(context.Cause(ctx), errCancelled) }

// hold waits for an operator's answer to a call that was just denied, without
// holding up other messages.
func (r *relay) hold(ctx context.Context, m message.Message, line []byte, denial admission.Decision) {
	line, m.ID, m.Call.Arguments = bytes.Clone(line), m.ID.Clone(), m.Call.Arguments.Clone()
	err := r.held.start(ctx, m.ID, func(ctx context.Context) {
		decision := r.checkpoint.await(ctx, m.Call, denial)
		if isCancelled(ctx) {
			return
		} else if ctx.Err() != nil {
			decision = denial
		}
		if r.isStopping() {
			if <-r.ended; r.endCode != serverExited {
				decision = admission.Decision{Code: admission.Code(r.endCode)}
			}
		}
		if decision.Allowed {
			r.forward(ctx, m, line)
		} else {
			r.answer(m, denied(m.Request, decision))
		}
	})
	if errors.Is(err, errTooManyHeld) {
		denial.Note = fmt.Sprintf("%v; retry once request %s is approved", err, denial.RequestID)
	}
	if err != nil {
		r.answer(m, denied(m.Request, denial))
	}
}

// heldCalls are the calls that wait for an operator.
type heldCalls struct {
	mu      sync.Mutex
	calls   map[*heldCall]struct{}
	closed  bool
	running sync.WaitGroup
}

type heldCall struct {
	id       jsontext.Value
	withdraw context.CancelCauseFunc
}

// start runs wait in a goroutine, with a context that ends when the call is withdrawn.
func (h *heldCalls) start(ctx context.Context, id jsontext.Value, wait func(context.Context)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return errWithdrawn
	} else if len(h.calls) == maxHeldCalls {
		return errTooManyHeld
	}
	if h.calls == nil {
		h.calls = map[*heldCall]struct{}{}
	}
	ctx, withdraw := context.WithCancelCause(ctx)
	call := &heldCall{id, withdraw}
	h.calls[call] = struct{}{}
	h.running.Go(func() {
		defer withdraw(nil)
		wait(ctx)
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.calls, call)
	})
	return nil
}

// cancel withdraws the calls with this id.
func (h *heldCalls) cancel(id jsontext.Value) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for call := range h.calls {
		if call.id != nil && mcpwire.ValidID(id) && keyOf(call.id) == keyOf(id) {
			call.withdraw(errCancelled)
		}
	}
}

// close withdraws every call, and takes no more.
func (h *heldCalls) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	for call := range h.calls {
		call.withdraw(nil)
	}
}
