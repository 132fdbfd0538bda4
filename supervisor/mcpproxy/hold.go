package mcpproxy

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

// Beyond these limits a call is denied at once, as if nobody were waiting.
const (
	maxHeldCalls = 64
	maxHeldLine  = 1 << 20
)

var errCancelled = errors.New("the client cancelled the call")

// isCancelled reports whether ctx is that of a held call which its client
// cancelled. MCP forbids an answer to it.
func isCancelled(ctx context.Context) bool { return errors.Is(context.Cause(ctx), errCancelled) }

// hold waits for an operator's answer to a call that was just denied, without
// holding up other messages.
func (p *proxy) hold(m mcpwire.Message, call policy.Call, denial admission.Decision) {
	p.holding.Add(1)
	started := p.held.start(p.forwarding, m.ID, func(ctx context.Context) {
		defer p.holding.Done()
		decision, err := p.await(ctx, call, denial)
		if decision.Allowed {
			p.forward(ctx, m, decision)
			return
		}
		if ctx.Err() != nil {
			decision = denial
		} else if err != nil {
			p.warn(err)
		}
		if p.isStopping() && !isClosed(p.clientGone.done) { // tell the client why the server ended
			<-p.ended.done
			if p.endCode != serverExited {
				decision = admission.Decision{Code: admission.Code(p.endCode)}
			}
		}
		if !isCancelled(ctx) {
			p.answer(m, denied(m.Request, call, decision))
		}
	})
	if !started {
		p.holding.Done()
		denial.Note = fmt.Sprintf("the proxy holds at most %d calls; retry once request %s is approved", maxHeldCalls, denial.RequestID)
		p.answer(m, denied(m.Request, call, denial))
	}
}

// heldCalls are the calls that wait for an operator.
type heldCalls struct {
	mu    sync.Mutex
	calls map[*heldCall]struct{}
}

type heldCall struct {
	id     jsontext.Value
	cancel context.CancelCauseFunc
}

// start runs wait in a goroutine, with a context that ends if the client cancels
// the call. It reports false if too many calls are held.
func (h *heldCalls) start(ctx context.Context, id jsontext.Value, wait func(context.Context)) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.calls) == maxHeldCalls {
		return false
	}
	if h.calls == nil {
		h.calls = map[*heldCall]struct{}{}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	call := &heldCall{id, cancel}
	h.calls[call] = struct{}{}
	go func() {
		defer cancel(nil)
		wait(ctx)
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.calls, call)
	}()
	return true
}

// cancel ends the wait of the calls with this id.
func (h *heldCalls) cancel(id jsontext.Value) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for call := range h.calls {
		if call.id != nil && mcpwire.ValidID(id) && keyOf(call.id) == keyOf(id) {
			call.cancel(errCancelled)
		}
	}
}
