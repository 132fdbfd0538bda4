package acceptance_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

const (
	gateToken    = "operator-secret"
	gateOperator = "X-Deadbolt-Token: " + gateToken
	// gateTTL keeps runs alive however slow the machine is.
	gateTTL = "--lease-ttl-secs=7200"
	// gateLife does the same for a process that lasts as long as its test.
	gateLife = 5 * time.Minute
)

// gateServer is a running 'deadbolt serve'. Replies are read by net/http, so
// the product's framing is checked by a parser that is not its own.
type gateServer struct {
	*harness.Process
	t                harness.T
	network, address string
}

// serveGate serves the world's store on a socket of that name.
func serveGate(t harness.T, w *harness.World, name string) *gateServer {
	t.Helper()
	w.Setenv("DEADBOLT_TOKEN", gateToken)
	w.Life = gateLife
	s := &gateServer{Process: w.Start("serve", gateTTL, "--bind", w.Path(name)), t: t, network: "unix", address: w.Path(name)}
	return s.ready()
}

func (s *gateServer) ready() *gateServer {
	s.t.Helper()
	s.Listening(s.network, s.address)
	return s
}

func (s *gateServer) stop() {
	s.t.Helper()
	s.Signal(syscall.SIGTERM)
	s.Wait().Exits(0)
}

func (s *gateServer) dial() net.Conn {
	s.t.Helper()
	conn, err := net.Dial(s.network, s.address)
	if err != nil {
		s.t.Fatalf("dial: %v", err)
	}
	s.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	return conn
}

func gateRequest(method, target, body string, headers ...string) string {
	head := fmt.Sprintf("%s %s HTTP/1.1\r\nContent-Length: %d\r\n", method, target, len(body))
	for _, header := range headers {
		head += header + "\r\n"
	}
	return head + "\r\n" + body
}

// gateReply reads one reply, as "STATUS BODY", or else returns the error's text.
func gateReply(in *bufio.Reader) string {
	reply, err := http.ReadResponse(in, nil)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	if reply.ContentLength < 0 || reply.Header.Get("Content-Type") != "application/json" {
		return fmt.Sprint("a reply with the headers ", reply.Header)
	}
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d %s", reply.StatusCode, body)
}

// send writes raw on a new connection and half-closes it, as the clients of
// DeadBolt 2.0 may.
func (s *gateServer) send(raw string) string {
	conn, err := net.Dial(s.network, s.address)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	_, _ = io.WriteString(conn, raw) // a refusal may come before all of it is sent
	_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	return gateReply(bufio.NewReader(conn))
}

// post sends body as the operator.
func (s *gateServer) post(target, body string) string {
	return s.send(gateRequest("POST", target, body, gateOperator))
}

func (s *gateServer) admit(run, tool string) string {
	return s.post("/admit", fmt.Sprintf(`{"agent_id":%q,"tool":%q}`, run, tool))
}

// gateVerdict reduces a reply to "allow" or a deny code. It returns any other
// reply whole.
func gateVerdict(reply string) string {
	if reply == `200 {"decision":"allow"}` {
		return "allow"
	}
	var denial struct {
		Decision string `json:"decision"`
		Code     string `json:"code"`
	}
	if body, ok := strings.CutPrefix(reply, "200 "); ok && json.Unmarshal([]byte(body), &denial) == nil && denial.Decision == "deny" {
		return denial.Code
	}
	return reply
}

func gateWant(t harness.T, what, got, want string) {
	t.Helper()
	if got != want && gateVerdict(got) != want {
		t.Fatalf("%s: got %s, want %s", what, got, want)
	}
}

// gateFails checks for an operation error: its code, and then its cause.
func gateFails(t harness.T, r harness.Result, code string) harness.Result {
	t.Helper()
	return r.Exits(1).Check(strings.HasPrefix(r.Stderr, "deadbolt:"+code+"\ndeadbolt: "), "want the error %s and its cause", code)
}

// openWorldGate opens the world's store in this process.
func openWorldGate(t harness.T, w *harness.World, clock admission.Clock) *admission.Gate {
	t.Helper()
	gate, err := admission.Open(context.Background(), admission.Options{Paths: admission.Paths{DB: w.DB, Events: w.Events}, Clock: clock, TTL: 2 * time.Hour})
	gateMust(t, err)
	t.Cleanup(func() { gate.Close() })
	return gate
}

func gateMust(t harness.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
