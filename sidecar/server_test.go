package sidecar_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shortDir returns a private folder whose path leaves room for a socket's.
func shortDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "sidecar")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// newGate returns a gate with the runs top > mid > low, and other.
func newGate(t testing.TB) *admission.Gate {
	t.Helper()
	dir := shortDir(t)
	gate, err := admission.Open(t.Context(), admission.Options{
		Paths: admission.Paths{DB: filepath.Join(dir, "db"), Events: filepath.Join(dir, "events")}, TTL: time.Hour,
	})
	must(t, err)
	t.Cleanup(func() { gate.Close() })
	for _, id := range []string{"top", "other"} {
		_, err = gate.Issue(t.Context(), id, admission.Lease{})
		must(t, err)
	}
	for _, pair := range [][2]string{{"top", "mid"}, {"mid", "low"}} {
		_, err = gate.RegisterChild(t.Context(), pair[0], pair[1], "")
		must(t, err)
	}
	return gate
}

func serve(t testing.TB, server *sidecar.Server, address string) (stop func()) {
	t.Helper()
	listener, err := sidecar.Listen(address)
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- server.Serve(ctx, listener) }()
	stop = sync.OnceFunc(func() {
		cancel()
		must(t, <-served)
	})
	t.Cleanup(stop)
	return stop
}

// serveScoped serves a private socket whose every peer is inside the given run,
// or outside all if that is "".
func serveScoped(t *testing.T, gate *admission.Gate, inside string, scope sidecar.Scope) string {
	t.Helper()
	address := filepath.Join(shortDir(t), "sock")
	scope.Caller = func(net.Conn) (string, bool) { return inside, inside != "" }
	serve(t, &sidecar.Server{Gate: gate, Scope: &scope}, address)
	return address
}

func verdict(d admission.Decision, _ error) string {
	if d.Allowed {
		return "allow"
	}
	return string(d.Code)
}

func TestPrivateSocketConfinesItsCallers(t *testing.T) {
	t.Parallel()
	gate := newGate(t)
	secrets := map[string]string{"junk": "junk"}
	for _, run := range []string{"top", "mid", "low", "other"} {
		_, secret, err := gate.IssueCredential(t.Context(), admission.RoleAdmission, run, run, time.Hour)
		must(t, err)
		secrets[run] = secret
	}
	sockets := map[string]string{"mid": serveScoped(t, gate, "mid", sidecar.Scope{}), "": serveScoped(t, gate, "", sidecar.Scope{})}
	for _, c := range []struct{ inside, names, holds, want string }{
		{"mid", "", "", "allow"},
		{"mid", "mid", "", "allow"},
		{"mid", "", "mid", "allow"},
		{"mid", "low", "low", "allow"},
		{"mid", "mid", "junk", "unauthorized"},
		{"mid", "low", "", "unauthorized"},
		{"mid", "low", "mid", "unauthorized"},
		{"mid", "top", "", "unauthorized"},
		{"mid", "top", "top", "unauthorized"},
		{"mid", "other", "other", "unauthorized"},
		{"mid", "ghost", "mid", "unauthorized"},
		{"", "mid", "mid", "allow"},
		{"", "mid", "", "unauthorized"},
		{"", "", "mid", "bad_request"},
	} {
		client := &sidecar.Client{Address: sockets[c.inside], AdmissionToken: secrets[c.holds]}
		if got := verdict(client.Admit(t.Context(), admission.Request{Run: c.names, Tool: "read"})); got != c.want {
			t.Errorf("%+v: Admit gave %s", c, got)
		}
		if _, err := client.Standing(t.Context(), c.names); (err == nil) != (c.want == "allow") {
			t.Errorf("%+v: Watch gave %v", c, err)
		}
		client.Close()
	}
}

func TestPrivateSocketHasNoOperator(t *testing.T) {
	t.Parallel()
	address := serveScoped(t, newGate(t), "mid", sidecar.Scope{})
	for request, want := range map[string]string{
		"GET /status HTTP/1.0\r\n":                           "403",
		"POST /policy HTTP/1.0\r\n":                          "403",
		"POST /renew HTTP/1.0\r\nX-Deadbolt-Supervisor:\r\n": "403",
		"GET /status HTTP/1.0\r\nX-Deadbolt-Token:\r\n":      "401",
	} {
		conn, err := net.Dial("unix", address)
		must(t, err)
		fmt.Fprint(conn, request, "\r\n")
		reply, _ := io.ReadAll(conn)
		conn.Close()
		if !strings.HasPrefix(string(reply), "HTTP/1.1 "+want) {
			t.Errorf("%q: got %q, want %s", request, reply, want)
		}
	}
}

func TestWatchFollowsAncestors(t *testing.T) {
	t.Parallel()
	gate := newGate(t)
	client := &sidecar.Client{Address: serveScoped(t, gate, "low", sidecar.Scope{})}
	defer client.Close()
	seen, err := client.Standing(t.Context(), "")
	must(t, err)
	if seen.Over != "" || seen.Store != gate.Paths().Key() {
		t.Fatalf("at first: %+v", seen)
	}
	changed, err := client.Watch(t.Context(), "")
	must(t, err)
	go func() { _, _ = gate.Kill(context.Background(), "top") }()
	for seen.Over == "" {
		select {
		case <-changed:
		case <-time.After(time.Minute):
			t.Fatal("no notice of the kill")
		}
		seen, err = client.Standing(t.Context(), "")
		must(t, err)
	}
	if seen.Over != admission.CodeKilled {
		t.Errorf("after the kill: %+v", seen)
	}
}

func TestShutdownAnswersWhatIsInProgress(t *testing.T) {
	t.Parallel()
	address := filepath.Join(shortDir(t), "sock")
	entered := make(chan struct{})
	gate := newGate(t)
	stop := serve(t, &sidecar.Server{Gate: gate, Scope: &sidecar.Scope{
		Caller: func(net.Conn) (string, bool) {
			close(entered)
			for _, err := os.Lstat(address); err == nil; _, err = os.Lstat(address) {
				time.Sleep(time.Millisecond) // until the shutdown has removed the socket
			}
			return "ghost", true
		},
	}}, address)
	go func() {
		<-entered
		stop()
	}()
	if got := verdict((&sidecar.Client{Address: address}).Admit(t.Context(), admission.Request{Tool: "read"})); got != "no_lease" {
		t.Errorf("got %s, want the gate's answer", got)
	}
}

func TestHeldCalls(t *testing.T) {
	t.Parallel()
	request := admission.Request{Tool: "send", Arguments: []byte(`{"to": "a"}`)}
	// ask returns a denied call's client, a channel that closes when the server
	// begins its hold, and a function that waits for the server to end.
	ask := func(t *testing.T, wait time.Duration) (
		gate *admission.Gate, client *sidecar.Client, denied admission.Decision, held chan struct{}, stop func(),
	) {
		t.Parallel()
		gate, held = newGate(t), make(chan struct{})
		must(t, gate.SetPolicy(t.Context(), "top", admission.Policy{Irreversible: []string{"send"}}))
		client = &sidecar.Client{Address: filepath.Join(shortDir(t), "sock")}
		stop = serve(t, &sidecar.Server{Gate: gate, Scope: &sidecar.Scope{
			Caller:       func(net.Conn) (string, bool) { return "top", true },
			ApprovalWait: func(string) time.Duration { close(held); return wait },
		}}, client.Address)
		t.Cleanup(func() { client.Close() })
		denied, err := client.Admit(t.Context(), request)
		if err != nil || !denied.Waiting() {
			t.Fatalf("got %+v, %v; want a request in the inbox", denied, err)
		}
		return gate, client, denied, held, stop
	}

	t.Run("an approval releases it", func(t *testing.T) {
		gate, client, denied, held, _ := ask(t, 0)
		client.ApprovalWait = time.Minute
		go func() {
			<-held
			_, _ = gate.ApproveRequest(context.Background(), denied.RequestID)
		}()
		ran := errors.New("ran")
		if err := client.Dispatch(t.Context(), request, func(context.Context) error { return ran }); !errors.Is(err, ran) {
			t.Errorf("got %v", err)
		}
	})
	for _, wait := range []time.Duration{0, 20 * time.Millisecond} {
		t.Run(fmt.Sprint("a wait of ", wait, " ends in the denial"), func(t *testing.T) {
			_, client, denied, _, _ := ask(t, wait)
			if got, err := client.Await(t.Context(), request, denied); got != denied || err != nil {
				t.Errorf("got %+v, %v; want %+v", got, err, denied)
			}
		})
	}
	t.Run("a caller that leaves uses up nothing", func(t *testing.T) {
		gate, client, denied, held, stop := ask(t, time.Hour)
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			<-held
			cancel()
		}()
		if got, err := client.Await(ctx, request, denied); got != denied || err != nil {
			t.Errorf("got %+v, %v; want %+v", got, err, denied)
		}
		stop()
		_, err := gate.ApproveRequest(t.Context(), denied.RequestID)
		must(t, err)
		retry := request
		retry.Run = "top"
		if got := verdict(gate.Admit(t.Context(), retry)); got != "allow" {
			t.Errorf("the retry got %s", got)
		}
	})
}

func TestUnknownDestinationIsNotOffline(t *testing.T) {
	t.Parallel()
	gate := newGate(t)
	must(t, gate.SetPolicy(t.Context(), "top", admission.Policy{Dest: []string{"a.test"}, OfflineTools: []string{"*"}}))
	client := &sidecar.Client{Address: serveScoped(t, gate, "top", sidecar.Scope{})}
	action, err := admission.NewAction("top", "fetch", nil, []byte("{}"), time.Now().Add(time.Hour))
	must(t, err)
	must(t, gate.ApproveAction(t.Context(), action, action.Fingerprint()))
	for _, request := range []admission.Request{{Tool: "read"}, {Action: action}} {
		for _, want := range []string{"purpose_exceeded", "allow"} {
			request.Dest = nil
			if want != "allow" {
				request.Dest = new(policy.UnknownDest)
			}
			if got := verdict(client.Admit(t.Context(), request)); got != want {
				t.Errorf("%+v: got %s, want %s", request, got, want)
			}
		}
	}
}
