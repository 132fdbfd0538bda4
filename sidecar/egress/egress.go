// Package egress is the HTTP proxy through which a confined run reaches its
// destinations. It forwards plain requests and tunnels the rest, without opening TLS.
//
// It serves supervisor. Its API is not covered by the compatibility promise.
package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

// MaxOpen is how many requests and tunnels a proxy carries at once. As many
// connections again may be open without one, since each takes a descriptor of the supervisor's.
const MaxOpen = 1024

// A Client is the process at the other end of a connection to the proxy.
type Client interface {
	// Admit returns why the client may not reach host now, or nil. The host is a
	// name in lower case or an address, and the protocol "http" or "https".
	Admit(ctx context.Context, protocol, host string) error
	// Owns reports whether the client's own run listens at an address, which then needs no admission.
	Owns(netip.AddrPort) bool
	// AwaitEnd returns when the client's run is over, which closes its connections, or when ctx ends.
	AwaitEnd(ctx context.Context)
	// Tell passes on why a request was refused. Few programs show a proxy's answer.
	Tell(why string)
}

// A Proxy carries the requests that its clients are admitted to make.
type Proxy struct {
	// Identify returns who made a connection, or nil for a stranger.
	Identify func(net.Conn) Client
	// Upstream, if set, returns the user's own proxy for a request, as [http.Transport.Proxy] does.
	Upstream func(*http.Request) (*url.URL, error)
	// Resolver looks up names. Nil means the system's.
	Resolver *net.Resolver

	open atomic.Int64
}

// Variables returns the settings that send programs to a proxy at address.
func Variables(address string) []string {
	const direct = "localhost,127.0.0.1,::1,0.0.0.0" // a server often gives the last as its address
	variables := []string{"NO_PROXY=" + direct, "no_proxy=" + direct, "NODE_USE_ENV_PROXY=1"}
	for _, name := range []string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"} {
		variables = append(variables, name+"=http://"+address)
	}
	return variables
}

type clientKey struct{}

// Serve answers until ctx ends, which closes the listener and every connection.
func (p *Proxy) Serve(ctx context.Context, listener net.Listener) error {
	var connections atomic.Int64 // that are not tunnels
	server := &http.Server{
		Handler: http.HandlerFunc(p.serve), ErrorLog: quiet, MaxHeaderBytes: 256 << 10,
		ReadHeaderTimeout: time.Minute, IdleTimeout: 5 * time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(connCtx context.Context, conn net.Conn) context.Context {
			return context.WithValue(connCtx, clientKey{}, visit{p.Identify(conn), ctx})
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				connections.Add(-1)
			} else if state == http.StateNew && connections.Add(1) > 2*MaxOpen {
				conn.Close()
			}
		},
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	err := server.Serve(listener)
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("the network proxy failed: %w", err)
}

// A visit is one connection of a client.
type visit struct {
	client Client
	// serving ends with the proxy. A request's own context also ends when its client has only stopped sending.
	serving context.Context
}

var quiet = log.New(io.Discard, "", 0)

// A refusal is a decision, as opposed to a failure of the network.
type refusal struct{ error }

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	v := r.Context().Value(clientKey{}).(visit)
	open, tunnel := p.open.Add(1), r.Method == http.MethodConnect
	defer p.open.Add(-1)
	switch {
	case open > MaxOpen:
		answer(w, http.StatusServiceUnavailable, fmt.Sprintf("the run has %d connections open, which is the limit", MaxOpen))
	case v.client == nil:
		answer(w, http.StatusForbidden, "this proxy serves only the processes of its run")
	case r.URL.Hostname() == "" || tunnel && r.URL.Port() == "" || !tunnel && r.URL.Scheme != "http" && r.URL.Scheme != "https":
		answer(w, http.StatusBadRequest, "this is a proxy: ask for an http:// URL, or CONNECT to HOST:PORT")
	default:
		err := p.carry(w, r, v)
		refused, ok := errors.AsType[refusal](err)
		if ok {
			v.client.Tell(refused.Error())
			answer(w, http.StatusForbidden, refused.Error())
		} else if err != nil {
			answer(w, http.StatusBadGateway, err.Error())
		}
	}
}

// carry returns an error only if nothing has been answered.
func (p *Proxy) carry(w http.ResponseWriter, r *http.Request, v visit) error {
	route, err := p.admit(r, v.client)
	if err != nil {
		return err
	}
	tunnel, parent := r.Method == http.MethodConnect, r.Context()
	if tunnel {
		parent = v.serving
	}
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	go func() {
		defer cancel()
		v.client.AwaitEnd(ctx)
	}()
	if tunnel {
		return route.tunnel(ctx, w)
	}
	return route.forward(w, r.WithContext(ctx))
}

func answer(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Connection", "close")
	http.Error(w, "deadbolt: "+text, status)
}

// forward carries one plain request. It returns an error only if nothing has been answered.
func (r route) forward(w http.ResponseWriter, request *http.Request) (err error) {
	w.Header()["Content-Type"] = nil // or one would be guessed
	forwarder := httputil.ReverseProxy{
		Rewrite: func(pr *httputil.ProxyRequest) { // undoes what suits only a reverse proxy
			pr.Out.URL.Host, pr.Out.URL.RawQuery = r.address(), pr.In.URL.RawQuery
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				pr.Out.Header[name] = pr.In.Header[name]
			}
		},
		// A connection that was kept could serve a client that may not reach its address.
		Transport:     &http.Transport{Proxy: http.ProxyURL(r.upstream), DialContext: r.dial, DisableKeepAlives: true, DisableCompression: true},
		FlushInterval: -1, BufferPool: &buffers, ErrorLog: quiet,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
	}
	forwarder.ServeHTTP(w, request)
	return err
}

// A bufferPool has buffers large enough that a download takes few system calls.
type bufferPool struct{ pool sync.Pool }

type buffer = [256 << 10]byte

var buffers bufferPool

func (p *bufferPool) Get() []byte {
	b, ok := p.pool.Get().(*buffer)
	if !ok {
		b = new(buffer)
	}
	return b[:]
}

func (p *bufferPool) Put(b []byte) { p.pool.Put((*buffer)(b)) }
