package mcpproxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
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

// surelyHeld is longer than a gate takes to say that no approval wait applies.
const surelyHeld = 250 * time.Millisecond

var errCancelled = errors.New("the client cancelled the call")

// isCancelled reports whether ctx is that of a held call which its client
// cancelled. MCP forbids an answer to it.
func isCancelled(ctx context.Context) bool { return errors.Is(context.Cause(ctx), errCancelled) }

// heldCall is a call that waits for an operator, or did until done closed.
type heldCall struct {
	id     jsontext.Value
	cancel context.CancelCauseFunc
	done   chan struct{}
}

// hold waits for an operator's answer to a call that was just denied, without
// holding up other messages.
func (p *proxy) hold(m mcpwire.Message, call policy.Call, denial admission.Decision) {
	p.held = slices.DeleteFunc(p.held, func(held heldCall) bool { return isClosed(held.done) })
	if len(p.held) == maxHeldCalls {
		denial.Note = fmt.Sprintf("the proxy holds at most %d calls; retry once request %s is approved", maxHeldCalls, denial.RequestID)
		p.answer(m, denied(m.Request, call, denial))
		return
	}
	ctx, cancel := context.WithCancelCause(p.forwarding)
	done := make(chan struct{})
	p.held = append(p.held, heldCall{m.ID.Clone(), cancel, done}) // a copy, so that the rest of its line can be freed
	p.holding.Go(func() {
		defer close(done)
		defer cancel(nil)
		stopTelling := p.tellOfHold(m, denial.RequestID)
		decision, err := p.await(ctx, call, denial)
		stopTelling()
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
}

// tellOfHold reports what a call waits for to a client that asked for its progress, unless
// the result is called first. Once that has returned, no report can follow the call's answer.
func (p *proxy) tellOfHold(m mcpwire.Message, request string) (stop func()) {
	var meta struct {
		Token jsontext.Value `json:"progressToken"`
	}
	if json.Unmarshal(m.Meta, &meta) != nil || !mcpwire.ValidID(meta.Token) {
		return func() {}
	}
	line, _ := json.Marshal(mcpwire.Object{"jsonrpc": "2.0", "method": "notifications/progress", "params": mcpwire.Object{
		"progressToken": meta.Token, "progress": 0, "message": "waits for approval: deadbolt pending " + request,
	}}) // the token has just been decoded
	told := make(chan struct{})
	timer := time.AfterFunc(surelyHeld, func() {
		defer close(told)
		p.client.send(append(line, '\n'))
	})
	return func() {
		if !timer.Stop() {
			<-told
		}
	}
}

// cancelHeld ends the wait of the calls with this id.
func (p *proxy) cancelHeld(id jsontext.Value) {
	for _, held := range p.held {
		if held.id != nil && mcpwire.ValidID(id) && keyOf(held.id) == keyOf(id) {
			held.cancel(errCancelled)
		}
	}
}
