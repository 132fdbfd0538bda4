package mcpproxy

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

// MaxMessage is the longest message in either direction, without its newline.
const MaxMessage = 64 << 20

// readClient handles the client's messages in order, until its stream ends.
func (p *proxy) readClient(ctx context.Context) {
	defer p.inputRead.set()
	defer p.clientGone.set()
	lines := mcpwire.NewReader(p.In, MaxMessage)
	for {
		line, err := lines.Next()
		long, tooLong := errors.AsType[*mcpwire.TooLongError](err)
		switch {
		case tooLong:
			p.refuse(ctx, mcpwire.Message{}, long.Envelope, &mcpwire.Error{Code: mcpwire.InvalidRequest, Cause: long.Error()})
		case err != nil:
			return
		case len(bytes.TrimSpace(line)) > 0:
			p.handle(ctx, line)
		}
	}
}

func (p *proxy) handle(ctx context.Context, line []byte) {
	p.handling.Lock()
	defer p.handling.Unlock()
	m, refusal := mcpwire.Parse(line)
	switch {
	case refusal != nil:
		p.refuse(ctx, m, mcpwire.Skim(line), refusal)
	case p.answerIfAbsent(ctx, m):
	case p.isStopping():
		<-p.ended.done
		p.answerForServer(ctx, m, p.endCode)
	case m.Method == mcpwire.CallTool:
		p.call(ctx, m)
	case m.Method == "ping" && p.isPaused(ctx): // a client would give up on the frozen server
		p.answer(m, m.Result(mcpwire.Object{}))
	case m.Method == mcpwire.ListTools:
		_ = p.checkLimits(m) // only so that a misspelt limit shows before the first call
		p.forward(ctx, m, admission.Decision{})
	case m.Method == mcpwire.Cancelled:
		p.cancelHeld(m.Cancels)
		p.forward(ctx, m, admission.Decision{})
		p.inFlight.remove(m.Cancels)
	default:
		p.forward(ctx, m, admission.Decision{})
	}
}

// refuse answers a line that cannot be passed on. M is what could be read of it.
func (p *proxy) refuse(ctx context.Context, m mcpwire.Message, e mcpwire.Envelope, why *mcpwire.Error) {
	switch {
	case !e.Response: // Some server might have read it as a call, so it is recorded as a denied one.
		p.admit(ctx, policy.Call{Run: p.Run.ID, Tool: m.Tool, MCP: true, Unread: policy.Unread{Call: why.Cause}})
	case e.ID != nil && isClosed(p.ready.done) && !p.isStopping(): // The id is the server's, and the server is waiting.
		p.server.send(refused(e.ID, mcpwire.InternalError, why.Cause))
		e.ID = nil
	}
	if m.Method == "" {
		p.client.send(refused(e.ID, why.Code, why.Cause))
	} else {
		p.answer(m, refused(m.ID, why.Code, why.Cause))
	}
}

// answer sends the reply to m, if m is a request.
func (p *proxy) answer(m mcpwire.Message, reply []byte) {
	if m.IsRequest() {
		p.client.send(reply)
	}
}

func (p *proxy) isStopping() bool { return p.forwarding.Err() != nil || isClosed(p.stopping) }

func (p *proxy) call(ctx context.Context, m mcpwire.Message) {
	call := p.callOf(m)
	if err := p.checkLimits(m); err != nil {
		call.Unread.Call = err.Error()
	}
	decision := p.admit(ctx, call)
	switch {
	case decision.Allowed:
		p.forward(ctx, m, decision)
	case decision.Waiting() && len(m.Line) <= maxHeldLine:
		p.hold(m, call, decision)
	default:
		p.answer(m, denied(m.Request, call, decision))
	}
}

// forward passes a message to the server, or tells the client why it did not.
// Decision is the gate's allow if the message is a call.
func (p *proxy) forward(ctx context.Context, m mcpwire.Message, decision admission.Decision) {
	err := p.handOver(ctx, m, decision)
	if err == nil {
		return
	}
	p.withhold(m, decision)
	if isCancelled(ctx) {
		return
	}
	if errors.Is(err, errServerGone) {
		<-p.ended.done
		p.answer(m, p.replyForServer(m, p.endCode))
	} else {
		p.answer(m, notForwarded(m, err))
	}
}

// handOver writes a message to the server. An error means that the server got
// none of it, and that the client still needs an answer.
func (p *proxy) handOver(ctx context.Context, m mcpwire.Message, decision admission.Decision) error {
	// Checking under the lock keeps a held call from passing its own cancellation.
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	if p.isStopping() || ctx.Err() != nil {
		return errServerGone
	}
	if m.IsRequest() {
		request := forwarded{Request: m.Request, tool: m.Tool, listing: m.Method == mcpwire.ListTools}
		if decision.Recorded {
			request.recordedAs = decision.CallID
		}
		if err := p.inFlight.add(request); err != nil {
			return err
		}
	}
	if p.server.sendLocked(m.Line) == 0 && (!m.IsRequest() || p.inFlight.remove(m.ID) != nil) {
		return errServerGone
	}
	return nil
}

// request sends the server a request of the proxy's own, and returns its answer,
// which the client does not see.
func (p *proxy) request(ctx context.Context, id jsontext.Value, line []byte) ([]byte, error) {
	answer := make(chan []byte, 1)
	p.ownRequests.Store(keyOf(id), answer)
	p.server.send(line)
	select {
	case line := <-answer:
		return line, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// readServer passes on the server's lines until its stream ends. They are whole,
// and but for a list of tools unchanged.
func (p *proxy) readServer(output io.Reader) {
	lines := mcpwire.NewReader(output, MaxMessage)
	for {
		line, err := lines.Next()
		if long, ok := errors.AsType[*mcpwire.TooLongError](err); ok {
			p.dropServerLine(long)
			continue
		}
		// Half a line is left by a server that died. Its request is still in flight.
		if err != nil || lines.Unterminated() && !jsontext.Value(line).IsValid() {
			return
		}
		p.passToClient(mcpwire.Skim(line), line)
	}
}

func (p *proxy) passToClient(e mcpwire.Envelope, line []byte) {
	if e.Response && e.ID != nil {
		if answer, own := p.ownRequests.LoadAndDelete(keyOf(e.ID)); own {
			answer.(chan []byte) <- line
			return
		}
		switch request := p.inFlight.remove(e.ID); {
		case request == nil:
		case request.listing:
			p.announce(line)
			line = p.hideUncallable(*request, line)
		case request.recordedAs != "":
			p.finish(*request, line)
		}
	}
	p.client.send(line)
}

// dropServerLine tells whoever waits for an oversized message that it is lost.
func (p *proxy) dropServerLine(long *mcpwire.TooLongError) {
	r := mcpwire.Request{ID: long.Envelope.ID}
	switch {
	case r.ID == nil:
		p.client.send(r.Error(mcpwire.InternalError, "a line from the server was dropped: "+long.Error(), nil))
	case long.Envelope.Response:
		text := "the server handled the request, but its answer was dropped: " + long.Error()
		p.passToClient(long.Envelope, r.Error(mcpwire.InternalError, text, nil))
	default: // The server may read nothing until this goroutine has read more from it.
		go p.server.send(refused(r.ID, mcpwire.InvalidRequest, long.Error()))
	}
}
