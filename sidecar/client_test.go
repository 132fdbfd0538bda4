package sidecar_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
)

// fake answers each request with reply and then hangs up.
func fake(t *testing.T, reply func(*http.Request) string) string {
	t.Helper()
	listener, err := sidecar.Listen(filepath.Join(shortDir(t), "sock"))
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if request, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				_, _ = io.Copy(io.Discard, request.Body)
				fmt.Fprint(conn, reply(request))
			}
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

func framed(status int, body string) string {
	return fmt.Sprintf("HTTP/1.1 %d \r\ncontent-length: %d\r\nconnection: close\r\n\r\n%s", status, len(body), body)
}

func TestClientFailsClosedAndSendsOnce(t *testing.T) {
	t.Parallel()
	const allow = `{"decision":"allow"}`
	for reply, want := range map[string]admission.Code{
		framed(200, `{"decision":"deny","code":"paused"}`): admission.CodePaused,
		framed(400, allow): admission.CodeBadRequest,
		framed(401, allow): admission.CodeUnauthorized,
		framed(403, allow): sidecar.CodeForbidden,
		framed(500, allow): admission.CodeUnavailable,
		framed(200, `{"decision":"deny","decision":"allow"}`): admission.CodeUnavailable,
		framed(200, `{"decision":"allow","code":"killed"}`):   admission.CodeUnavailable,
		framed(200, `{"Decision":"allow"}`):                   admission.CodeUnavailable,
		framed(200, `{"decision":"deny"}`):                    admission.CodeUnavailable,
		framed(200, `{"decision":"deny","code":"\u001b[2J"}`): admission.CodeUnavailable,
		framed(200, allow+allow):                              admission.CodeUnavailable,
		framed(200, allow+strings.Repeat(" ", 1<<20)):         admission.CodeUnavailable,
		strings.TrimSuffix(framed(200, allow+" "), " "):       admission.CodeUnavailable,
		allow: admission.CodeUnavailable,
		"":    admission.CodeUnavailable,
	} {
		var requests atomic.Int32
		client := &sidecar.Client{Address: fake(t, func(*http.Request) string { requests.Add(1); return reply })}
		err := client.Dispatch(t.Context(), admission.Request{Tool: "read"}, func(context.Context) error { return nil })
		if !errors.Is(err, &admission.Error{Code: want}) || requests.Load() != 1 {
			t.Errorf("%.120q: got %v after %d requests, want %s after one", reply, err, requests.Load(), want)
		}
	}
}

func TestClientNamesTheLimitOfAReply(t *testing.T) {
	t.Parallel()
	client := &sidecar.Client{Address: fake(t, func(*http.Request) string {
		return framed(200, `{"decision":"allow"}`+strings.Repeat(" ", 1<<20))
	})}
	d, err := client.Admit(t.Context(), admission.Request{Tool: "read"})
	if d.Allowed || !strings.Contains(fmt.Sprint(err), "1048576 bytes") {
		t.Errorf("got %+v, %v", d, err)
	}
}

func TestClientGivesUpWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	client := &sidecar.Client{Address: fake(t, func(*http.Request) string {
		cancel()
		<-t.Context().Done()
		return ""
	})}
	d, err := client.Admit(ctx, admission.Request{Tool: "read"})
	if d.Allowed || !errors.Is(err, context.Canceled) || !errors.Is(err, admission.ErrUnavailable) {
		t.Errorf("got %+v, %v", d, err)
	}
}

func TestClientFromEnvNeverFallsBackToTheOperator(t *testing.T) {
	t.Setenv("DEADBOLT_TOKEN", "operator")
	t.Setenv("DEADBOLT_SOCK", fake(t, func(r *http.Request) string {
		sent := r.Header.Get("X-Deadbolt-Token") + "/" + r.Header.Get("X-Deadbolt-Admission")
		return framed(200, `{"decision":"deny","code":"`+sent+`"}`)
	}))
	for token, want := range map[string]string{"": "/", "scoped\n": "/scoped", "a\r\nX-Deadbolt-Token: b": "unauthorized"} {
		t.Setenv("DEADBOLT_ADMISSION_TOKEN", token)
		if got := verdict(sidecar.ClientFromEnv().Admit(t.Context(), admission.Request{Tool: "read"})); got != want {
			t.Errorf("with the admission token %q: got %s, want %s", token, got, want)
		}
	}
}

func TestClientKeepsItsConnectionAndSurvivesARestart(t *testing.T) {
	t.Parallel()
	var connections atomic.Int32
	server := &sidecar.Server{Gate: newGate(t), Scope: &sidecar.Scope{Caller: func(net.Conn) (string, bool) {
		connections.Add(1)
		return "top", true
	}}}
	client := &sidecar.Client{Address: filepath.Join(shortDir(t), "sock")}
	defer client.Close()
	for range 2 {
		stop := serve(t, server, client.Address)
		for range 3 {
			if d, err := client.Admit(t.Context(), admission.Request{Tool: "read"}); !d.Allowed {
				t.Fatalf("got %+v, %v", d, err)
			}
		}
		stop()
	}
	if connections.Load() != 2 {
		t.Errorf("%d connections, want one to each server", connections.Load())
	}
}

func TestCheckAddress(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]bool{
		"127.0.0.1:9782": true, "[::1]:9782": true, "::1:9782": true, "http://127.0.0.1:9782/": true,
		"gate.sock": true, "/tmp/a:1": true, `dir\0.0.0.0`: true, "host:port": true,
		"": false, "localhost:9782": false, "0.0.0.0": false, "[::]": false, "::": false, ":9782": false,
		"https://127.0.0.1:9782": false, "http://example.test": false, "http://example.test/x": false, "127.0.0.1:65536": false,
	} {
		if _, err := sidecar.CheckAddress(address); (err == nil) != want {
			t.Errorf("%q: %v", address, err)
		}
	}
}
