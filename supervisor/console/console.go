// Package console serves the operator's page: live runs, the inbox, the history, and
// the controls of the command line. It is the whole of deadbolt console.
//
// Call [Listen], hand the operator [Console.Link], and then [Console.Serve].
//
// Whoever has the link has an operator's authority. The link's secret is in its
// fragment, which a browser never sends; the page presents it in a header. A
// cookie would also go to every other port of the host.
package console

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
)

// Config describes a console.
type Config struct {
	Gate *admission.Gate
	// Port is on 127.0.0.1. If it is zero, a free one is taken.
	Port uint16
}

// A Console is listening. Make one with [Listen].
type Console struct {
	config   Config
	listener net.Listener
	secret   string

	latest atomic.Pointer[listing]
}

// Listen takes a port on loopback and makes a fresh secret.
func Listen(config Config) (*Console, error) {
	listener, err := sidecar.Listen("127.0.0.1:" + strconv.Itoa(int(config.Port)))
	if err != nil {
		return nil, err
	}
	return &Console{config: config, listener: listener, secret: rand.Text()}, nil
}

// Link returns the page's address, with the secret.
func (c *Console) Link() string { return "http://" + c.listener.Addr().String() + "/#" + c.secret }

// Close gives up the port. Serve does so by itself.
func (c *Console) Close() error { return c.listener.Close() }

// Serve answers until ctx ends. A kill that has begun is seen through first.
func (c *Console) Serve(ctx context.Context) error {
	var answering sync.RWMutex
	routes := c.routes()
	server := &http.Server{
		Handler: c.sameOrigin(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			answering.RLock()
			defer answering.RUnlock()
			routes.ServeHTTP(w, r)
		})),
		BaseContext:    func(net.Listener) context.Context { return ctx },
		ReadTimeout:    10 * time.Second,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: 64 << 10,
	}
	// Shutdown would wait seconds for a browser's spare connections.
	defer context.AfterFunc(ctx, func() {
		answering.Lock()
		defer answering.Unlock()
		server.Close()
	})()
	if err := server.Serve(c.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// routes is the route table. No GET changes a run, a request or the halt.
func (c *Console) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", servePage)
	mux.HandleFunc("GET /{file}", servePage)
	mux.Handle("GET /api/state", c.private(c.state))
	mux.Handle("GET /api/review", c.private(c.review))
	mux.Handle("GET /api/report", c.private(c.report))
	mux.Handle("GET /api/history", c.private(c.history))
	mux.Handle("GET /api/story", c.private(c.story))
	mux.Handle("GET /api/log", c.private(c.log))
	mux.Handle("POST /api/approve", c.command(c.approve))
	mux.Handle("POST /api/deny", c.command(c.deny))
	mux.Handle("POST /api/pause", c.command(c.pause))
	mux.Handle("POST /api/resume", c.command(c.resume))
	mux.Handle("POST /api/unclip", c.command(c.unclip))
	mux.Handle("POST /api/kill", c.command(c.kill))
	mux.Handle("POST /api/halt", c.command(c.halt))
	mux.Handle("POST /api/rearm", c.command(c.rearm))
	return mux
}
