// Package meter is a proxy that charges a run for its requests to language models.
//
// It speaks Anthropic's Messages, OpenAI's Responses and Chat Completions, and
// Gemini. Each request reserves an estimate in the [Ledger], and is settled from
// the usage in its reply. No key, prompt or reply is kept or logged.
//
// Fill in an [Account] and give the job its [Account.Variables]. Then call
// [Meter.Open] and [Meter.Serve].
package meter

import (
	"context"
	"iter"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// A Ledger keeps the budgets. See [admission.Caller.Reserve].
type Ledger interface {
	Reserve(ctx context.Context, run string, estimate func() admission.Estimate) (admission.Decision, error)
	// Settle is called once for each request that was allowed.
	Settle(run, callID string, used admission.Usage)
}

// A Meter serves the runs of one process tree.
type Meter struct {
	Ledger Ledger
	// Caller tells of the process at the other end of conn.
	Caller func(conn net.Conn) Caller

	places chan struct{} // for large requests
	busy   sync.WaitGroup

	mu       sync.Mutex
	accounts map[string]*account
}

// A Caller is a process that has connected to the meter.
type Caller struct {
	// Runs has its run, and then any whose account may serve it. A stranger has none, and is refused.
	Runs []string
	// Settings, if set, yields each value that the process may have loaded for a
	// variable had the meter not set it, after the place that has it.
	Settings func(variable string) iter.Seq2[string, string]
}

// Listen opens a port on loopback. It prefers the same few, so that the settings
// which are written for an agent repeat from run to run.
func Listen() (*net.TCPListener, error) {
	const firstPort, ports = 28470, 1000
	address := net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
	for address.Port = firstPort; address.Port < firstPort+ports; address.Port++ {
		listener, err := net.ListenTCP("tcp4", &address)
		if err == nil {
			return listener, nil
		}
	}
	address.Port = 0
	return net.ListenTCP("tcp4", &address)
}

type callerKey struct{}

// Serve returns once ctx has ended and every request is settled. Call it once.
func (m *Meter) Serve(ctx context.Context, listener net.Listener) error {
	m.places = make(chan struct{}, largeAtOnce)
	server := http.Server{
		Handler: http.HandlerFunc(m.serve), ErrorLog: silent, ReadHeaderTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, callerKey{}, sync.OnceValue(func() Caller { return m.Caller(conn) }))
		},
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				m.busy.Add(1)
			case http.StateClosed, http.StateHijacked:
				m.busy.Done()
			}
		},
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	err := server.Serve(listener)
	server.Close()
	m.busy.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// serve is the one way in.
func (m *Meter) serve(w http.ResponseWriter, r *http.Request) {
	caller := r.Context().Value(callerKey{}).(func() Caller)()
	if len(caller.Runs) == 0 {
		w.Header().Set("Connection", "close")
		answer(w, r, http.StatusForbidden, "only a run's own processes can use its meter")
		return
	}
	path := r.URL.EscapedPath()
	name, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	account, route := m.find(caller.Runs, name)
	if route == nil || r.URL.Host != "" || !plainPath(r.URL.Path) {
		answer(w, r, http.StatusNotFound, "the meter forwards only to the upstreams of its run")
		return
	}
	if err := route.checkMeant(caller, r.Host); err != nil {
		refuse(w, r, unmeterable(err))
		return
	}
	x := exchange{meter: m, run: caller.Runs[0], account: account, route: route, rest: path[1+len(name):]}

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	r = r.WithContext(ctx)
	defer x.cutAtStop(w, cancel)()
	account.count(1)
	defer account.count(-1)

	kind, upgrade := endpointOf(r.Method, strings.TrimRight(r.URL.Path, "/")), r.Header.Get("Upgrade")
	switch {
	case account.ctx.Err() != nil:
		refuse(w, r, stopping(x.run))
	case upgrade != "" && upgrade != "h2c": // at this status Codex turns to HTTP at once
		answer(w, r, http.StatusUpgradeRequired, "a WebSocket cannot be metered; use HTTP")
	case kind == unbounded:
		refuse(w, r, unmeterable(errBilledLater))
	case kind == free:
		x.forward(w, r)
	default:
		x.charge(w, r, kind)
	}
}

// plainPath reports whether no server could take path to lead out of its upstream's.
func plainPath(path string) bool {
	return !strings.Contains(path, "/..") && !strings.ContainsAny(path, `\;`)
}

// cutAtStop ends the exchange when its run stops, even if the client is frozen
// in the middle of a body. It returns the function that calls this off.
func (x *exchange) cutAtStop(w http.ResponseWriter, cancel func()) (callOff func()) {
	done := make(chan struct{})
	stop := context.AfterFunc(x.account.ctx, func() {
		defer close(done)
		cancel()
		const forRefusal = 100 * time.Millisecond
		connection, soon := http.NewResponseController(w), time.Now().Add(forRefusal)
		_, _ = connection.SetReadDeadline(soon), connection.SetWriteDeadline(soon) // it may be closed
	})
	return func() {
		if !stop() {
			<-done
		}
	}
}
