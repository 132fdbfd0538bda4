package mcpproxy

import (
	"bytes"
	"context"
	"errors"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/mcpproxy/internal/message"
)

// MaxMessage is the longest message in either direction, without its newline.
const MaxMessage = 64 << 20

// relay moves messages between one client and one server. One goroutine reads
// each side, so neither direction waits for the other.
type relay struct {
	checkpoint     *checkpoint
	client, server sink
	inFlight       inFlight
	held           heldCalls
	lobby          *lobby
	identity       mcpwire.Identity

	stopping <-chan struct{} // closed when the server's end begins: nothing more is forwarded
	ended    chan struct{}   // closed when it is over, and endCode is set
	endCode  string
}

// readClient handles the client's messages in order, until its stream ends.
func (r *relay) readClient(ctx context.Context, lines *mcpwire.Reader) {
	var parser message.Parser
	for {
		line, err := lines.Next()
		if long, ok := errors.AsType[*mcpwire.TooLongError](err); ok {
			r.refuse(long.Envelope, mcpwire.InvalidRequest, long.Error())
			continue
		} else if err != nil {
			return
		}
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		switch m, refusal := parser.Parse(line); {
		case refusal == nil:
			r.handle(ctx, m, line)
		case refusal.Code == mcpwire.InvalidParams:
			r.answer(m, refused(m.Request, refusal.Code, refusal.Cause))
		default:
			r.refuse(mcpwire.Skim(line), refusal.Code, refusal.Cause)
		}
	}
}

// refuse answers a client's line that cannot be passed on.
func (r *relay) refuse(e mcpwire.Envelope, code int, cause string) {
	if e.Response && e.ID != nil && isClosed(r.lobby.left) {
		// The id is the server's, and so is the wait.
		r.server.send(refused(mcpwire.Request{ID: e.ID}, mcpwire.InternalError, cause))
		e.ID = nil
	}
	r.client.send(refused(mcpwire.Request{ID: e.ID}, code, cause))
}

// answer sends the reply to m, unless m is a notification.
func (r *relay) answer(m message.Message, reply []byte) {
	if m.ID != nil {
		r.client.send(reply)
	}
}

func (r *relay) handle(ctx context.Context, m message.Message, line []byte) {
	switch {
	case r.lobby.took(m, line):
	case r.isStopping():
		r.standIn(ctx, m)
	case m.Method == message.CallTool:
		r.call(ctx, m, line)
	case m.Method == message.Cancelled:
		r.held.cancel(m.Cancels)
		r.forward(ctx, m, line)
		r.inFlight.remove(m.Cancels)
	default:
		r.forward(ctx, m, line)
	}
}

func (r *relay) isStopping() bool { return isClosed(r.stopping) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (r *relay) call(ctx context.Context, m message.Message, line []byte) {
	switch decision := r.checkpoint.admit(ctx, m.Call); {
	case decision.Allowed:
		r.forward(ctx, m, line)
	case decision.Waiting() && len(line) <= maxHeldLine:
		r.hold(ctx, m, line, decision)
	default:
		r.answer(m, denied(m.Request, decision))
	}
}

// forward passes a line to the server, unless ctx has ended or the server is
// being stopped.
func (r *relay) forward(ctx context.Context, m message.Message, line []byte) {
	var err error
	// Checking under the lock keeps a held call from passing its own cancellation.
	r.server.mu.Lock()
	switch {
	case r.isStopping():
		err = errServerGone
	case ctx.Err() != nil:
		err = errWithdrawn
	case m.ID != nil && m.Method != "":
		err = r.inFlight.add(m.Request, m.Call.Tool)
	}
	if err == nil {
		r.server.sendLocked(line)
	}
	r.server.mu.Unlock()

	switch {
	case err == nil || m.Method == "" || isCancelled(ctx):
	case errors.Is(err, errServerGone):
		<-r.ended
		r.answer(m, r.serverless(m, r.endCode))
	default:
		r.answer(m, notForwarded(m, err))
	}
}

// readServer passes on the server's lines, whole and unchanged, until its
// stream ends.
func (r *relay) readServer(lines *mcpwire.Reader) {
	for {
		line, err := lines.Next()
		if long, ok := errors.AsType[*mcpwire.TooLongError](err); ok {
			r.dropServerLine(long)
			continue
		} else if err != nil {
			return
		}
		if lines.Unterminated() && !jsontext.Value(line).IsValid() {
			return // the server died half-way through; that request is still in flight
		}
		e := mcpwire.Skim(line)
		if e.Response && r.lobby.isGreeting(e.ID) {
			continue
		}
		r.client.send(line)
		if e.Response {
			r.inFlight.remove(e.ID)
		}
	}
}

// dropServerLine tells whoever waits for an oversized message that it is lost.
func (r *relay) dropServerLine(long *mcpwire.TooLongError) {
	request := mcpwire.Request{ID: long.Envelope.ID}
	switch {
	case request.ID == nil:
		r.client.send(request.Error(mcpwire.InternalError, "a line from the server was dropped: "+long.Error(), nil))
	case long.Envelope.Response:
		r.inFlight.remove(request.ID)
		r.client.send(request.Error(mcpwire.InternalError, "the server handled the request, but its answer was dropped: "+long.Error(), nil))
	default:
		// The server may read nothing until this goroutine has read more from it.
		go r.server.send(refused(request, mcpwire.InvalidRequest, long.Error()))
	}
}

// end records why the server is gone, and answers what it left unanswered. All
// its output must have been relayed.
func (r *relay) end(code string) {
	r.endCode = code
	close(r.ended)
	unanswered := r.inFlight.close()
	r.checkpoint.recordUnanswered(unanswered)
	for _, request := range unanswered {
		r.client.send(outcomeUnknown(request, code))
	}
}
