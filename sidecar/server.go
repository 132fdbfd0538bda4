// Package sidecar offers the gate to other processes over HTTP, on a Unix
// socket or loopback TCP.
//
// A program that wants to be gated starts with [ClientFromEnv] and
// [Client.Dispatch]. One that should work alike whether the gate is behind a
// socket or in a store of its own takes a [Gate] from [Connect]. One that hosts a
// gate calls [Listen] and [Server.Serve]. The routes are described in docs/http.md.
package sidecar

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

const (
	// ioTimeout bounds the wait for a connection's first byte, for the rest of
	// a request once it has begun, and for the peer to take a reply.
	ioTimeout = 5 * time.Second
	// idleTimeout bounds the wait between two requests.
	idleTimeout = 2 * time.Minute
	// drainTimeout is how long work in progress may go on after a shutdown
	// begins, and how long a refused request may go on arriving.
	drainTimeout = time.Second
)

// Server answers for one gate. Its fields must not change while it serves.
type Server struct {
	Gate *admission.Gate

	// OperatorToken opens every route but /renew. If it is empty, nobody is
	// the operator.
	OperatorToken string

	// Scope, if set, makes this a run's private socket.
	Scope *Scope
}

// Scope confines a server to the routes behind [Gate], and lets a run's own
// processes in without a credential.
type Scope struct {
	// Caller names the run that the peer process is inside. It is called at
	// most once per connection. If ok, requests are for that run, whose id they
	// may omit, or for a descendant whose credential they carry; no credential
	// reaches any other run. If not ok, they need a credential.
	Caller func(conn net.Conn) (run string, ok bool)

	// Stopping, if set, closes the gate when it ends, whether or not the store
	// has heard of the stop. See [admission.Gate.Unless].
	Stopping context.Context

	// ApprovalWait says how long [Client.Await] may hold a call of that run for
	// an operator's answer. Nil or zero leaves it to the client.
	ApprovalWait func(run string) time.Duration

	// Pair, if set, may give a call its Alias and AdmittedAs, and is told the decision.
	Pair func(*admission.Request) (decided func(admission.Decision))
}

// Serve answers requests until ctx ends, and then returns nil; or until the
// listener fails. It closes the listener and every connection. Requests in
// progress get a second to finish, and are denied after that.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	work, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()

	var served sync.WaitGroup
	open := newConnections()
	defer func() {
		open.close()
		defer time.AfterFunc(drainTimeout, abandon).Stop()
		served.Wait()
	}()

	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			if c := open.add(conn); c != nil {
				served.Go(func() { s.serveConnection(work, c) })
			} else {
				conn.Close()
			}
		case ctx.Err() != nil:
			return nil
		case exhausted(err):
			time.Sleep(10 * time.Millisecond)
		default:
			return err
		}
	}
}

// exhausted reports a shortage that passes when something else is closed.
func exhausted(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == syscall.EMFILE || errno == syscall.ENFILE || errno == syscall.ENOBUFS || errno == syscall.ENOMEM
}

// serveConnection answers one request after another. It never reads while a
// request is being decided, so a client that half-closes loses nothing.
// Setting a deadline fails only on a closed connection, which the next read or
// write reports.
func (s *Server) serveConnection(ctx context.Context, c *connection) {
	defer c.set.remove(c)
	defer c.Close()
	in := newMessageReader(c)
	for patience := ioTimeout; ; patience = idleTimeout {
		_ = c.SetReadDeadline(time.Now().Add(patience))
		if in.await() != nil {
			return
		}
		_ = c.SetDeadline(time.Now().Add(ioTimeout))
		m, refused := in.read(c)
		if refused != nil {
			c.refuse(refused)
			return
		}
		if !c.work() {
			return
		}
		answer := s.answer(ctx, c, m)
		answer.last = m.last || c.set.closing.Load()
		out := answer.head()
		if m.method != http.MethodHead {
			out = append(out, answer.body...)
		}
		if c.send(out) != nil || answer.last || !c.wait() {
			return
		}
	}
}

// send writes a reply. A peer that does not take it at once is waited for
// like any other slow client, and may be dropped.
func (c *connection) send(reply []byte) error {
	_ = c.SetWriteDeadline(time.Now().Add(drainTimeout))
	n, err := c.Write(reply)
	if err == nil {
		return nil
	}
	if !c.wait() {
		return err
	}
	_ = c.SetWriteDeadline(time.Now().Add(ioTimeout - drainTimeout))
	if _, err := c.Write(reply[n:]); err != nil {
		return err
	}
	if !c.work() {
		return net.ErrClosed
	}
	return nil
}

// refuse answers a request that cannot be framed. It then discards what is
// still arriving, because closing on unread input would destroy the reply.
func (c *connection) refuse(r *reply) {
	_ = c.SetDeadline(time.Now().Add(drainTimeout))
	if _, err := c.Write(append(r.head(), r.body...)); err != nil {
		return
	}
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // only hastens the peer's end of stream
	}
	_, _ = io.Copy(io.Discard, c.Conn)
}
