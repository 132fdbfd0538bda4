package mcpproxy

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

const (
	// startPatience is how long a client's handshake is kept waiting for a run
	// that is not there yet, so that the server itself can answer it.
	startPatience = 2 * time.Second
	// lookEvery paces the looks for such a run.
	lookEvery = 250 * time.Millisecond
)

// absence is the time at start-up in which the run to attach to is missing, or its
// gate is out of reach. Nothing shows yet that the server may start, so the proxy
// answers the client in its place.
type absence struct {
	mu    sync.Mutex
	over  bool
	hello mcpwire.Message // the client's initialize, if the proxy answered it; fixed once over
}

// ifAbsent looks for the run, unless it has been found before. If it is absent,
// ifAbsent calls f, and the absence cannot end until f has returned. Other trouble
// than absence is left to the start of the server.
func (p *proxy) ifAbsent(ctx context.Context, f func(admission.Code, error)) (absent bool) {
	p.absence.mu.Lock()
	defer p.absence.mu.Unlock()
	if p.absence.over || !p.Run.Attach {
		return false
	}
	standing, err := p.gate.Standing(ctx, p.Run.ID)
	switch {
	case errors.Is(err, admission.ErrUnavailable):
		f(admission.CodeUnavailable, err)
	case err == nil && standing.Over == admission.CodeNoLease:
		f(standing.Over, &admission.Error{Code: standing.Over, Message: "there is no run " + p.Run.ID})
	default:
		p.absence.over = true
	}
	return !p.absence.over
}

// awaitRun waits out the absence, and reports false if the client leaves first.
// Listen starts the reading of the client.
func (p *proxy) awaitRun(ctx context.Context, listen func()) bool {
	patience := time.After(startPatience)
	var cause error
	for p.ifAbsent(ctx, func(_ admission.Code, err error) { cause = err }) {
		select {
		case <-patience:
			p.warn(fmt.Errorf("until this changes, the server is not started and every call is denied: %w", cause))
			listen()
		case <-time.After(lookEvery):
		case <-p.clientGone.done:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return ctx.Err() == nil
}

// answerIfAbsent reports whether the proxy has dealt with m in the server's place.
// Otherwise it returns once the server is ready for m.
func (p *proxy) answerIfAbsent(ctx context.Context, m mcpwire.Message) bool {
	var code admission.Code
	absent := p.ifAbsent(ctx, func(found admission.Code, _ error) {
		code = found
		if m.Method == mcpwire.Initialize && m.IsRequest() {
			p.absence.hello = m
		}
	})
	if absent {
		p.answerForServer(ctx, m, string(code))
	} else {
		<-p.ready.done
	}
	return absent
}

// repeatHandshake gives a server that started late the handshake that it missed,
// and then lets the client's messages through.
func (p *proxy) repeatHandshake() {
	defer p.ready.set()
	hello := p.absence.hello
	if hello.Line == nil || p.isStopping() {
		return
	}
	if _, err := p.request(p.forwarding, hello.ID, hello.Line); err == nil {
		p.server.send([]byte(`{"jsonrpc":"2.0","method":"notifications/initialized"}` + "\n"))
		p.client.send(toolsChanged)
	}
}
