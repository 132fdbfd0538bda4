package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"
)

var errUpstream = errors.New("the proxy in the user's own environment cannot be used: it must be an http:// or https:// URL")

// An end is one side of a tunnel, with what has been read from it ahead of time.
type end struct {
	net.Conn
	ahead *bufio.Reader // may be nil
}

// tunnel joins the client to the host until both are done or ctx ends. It returns
// an error only if nothing has been answered.
func (r route) tunnel(ctx context.Context, w http.ResponseWriter) error {
	far, err := r.open(ctx)
	if err != nil {
		return err
	}
	defer far.Close()
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	near := end{conn, buffered.Reader}
	defer near.Close()
	abort := func() { near.Close(); far.Close() }
	defer context.AfterFunc(ctx, abort)()

	_, _ = io.WriteString(near, "HTTP/1.1 200 Connection established\r\n\r\n") // the copies fail likewise
	var copies sync.WaitGroup
	for _, way := range [][2]end{{near, far}, {far, near}} {
		copies.Go(func() {
			if way[0].copyTo(way[1].Conn) != nil {
				abort()
			}
		})
	}
	copies.Wait()
	return nil
}

// copyTo passes on all that e sends, and then its end. Between two TCP sockets, Linux does the copying.
func (e end) copyTo(to net.Conn) error {
	if e.ahead != nil {
		if _, err := io.CopyN(to, e.ahead, int64(e.ahead.Buffered())); err != nil {
			return err
		}
	}
	if _, err := io.Copy(to, e.Conn); err != nil {
		return err
	}
	return to.(interface{ CloseWrite() error }).CloseWrite()
}

// open connects to the host, through the upstream proxy if there is one.
func (r route) open(ctx context.Context) (end, error) {
	if r.upstream == nil {
		conn, err := r.dial(ctx, "tcp", r.address())
		return end{Conn: conn}, err
	}
	port, known := map[string]string{"http": "80", "https": "443"}[r.upstream.Scheme]
	if !known {
		return end{}, errUpstream
	}
	conn, err := r.dial(ctx, "tcp", net.JoinHostPort(r.upstream.Hostname(), cmp.Or(r.upstream.Port(), port)))
	if err != nil {
		return end{}, fmt.Errorf("reach the upstream proxy: %w", err)
	}
	if r.upstream.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: r.upstream.Hostname()})
	}
	far := end{conn, bufio.NewReader(conn)}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := r.askUpstream(far); err != nil {
		conn.Close()
		return end{}, fmt.Errorf("the upstream proxy did not connect to %s: %w", r.address(), err)
	}
	return far, nil
}

func (r route) askUpstream(far end) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: r.address()}, Host: r.address(), Header: http.Header{}}
	if r.upstream.User != nil {
		password, _ := r.upstream.User.Password()
		login := base64.StdEncoding.EncodeToString([]byte(r.upstream.User.Username() + ":" + password))
		request.Header.Set("Proxy-Authorization", "Basic "+login)
	}
	_ = far.SetDeadline(time.Now().Add(dialLimit)) // fails only if closed, as the write then does
	if err := request.Write(far); err != nil {
		return err
	}
	response, err := http.ReadResponse(far.ahead, request) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return err
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered with status %d", response.StatusCode)
	}
	return far.SetDeadline(time.Time{})
}
