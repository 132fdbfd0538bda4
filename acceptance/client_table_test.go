//go:build interop

package acceptance_test

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// The cases here run against the Go, Python and Node clients alike.

func TestInteropClientDecisions(t *testing.T) {
	t.Parallel()
	cases := []struct {
		run   string
		setup string // commands for the run, split at ";"
		call  clientCall
		want  string // one word for each time that the call is made
	}{
		{"allowed", "ensure; policy --tools read", clientCall{}, "allow allow"},
		{"unknown", "", clientCall{}, "no_lease"},
		{"killed", "ensure; kill", clientCall{}, "killed"},
		{"paused", "ensure; pause", clientCall{}, "paused"},
		{"late", "issue --hard-deadline-at SOON", clientCall{}, "deadline_exceeded"},
		{"idle", "ensure --lease-ttl-secs 1", clientCall{}, "lease_expired"},
		{"off-list", "ensure; policy --tools write", clientCall{}, "purpose_exceeded"},
		{"clipped", "ensure; clip read", clientCall{}, "purpose_exceeded"},
		{"on-host", "ensure; policy --dest a.test", clientCall{Dest: new("a.test")}, "allow"},
		{"off-host", "ensure; policy --dest a.test", clientCall{Dest: new("é\"\n.test")}, "purpose_exceeded"},
		{"empty-host", "ensure; policy --dest a.test --offline-tools read", clientCall{Dest: new("")}, "purpose_exceeded"},
		{"no-host", "ensure; policy --dest a.test --offline-tools read", clientCall{}, "allow"},
		{"approved", "ensure; policy --irreversible read; approve --tool read", clientCall{}, "allow needs_human"},
		{"budget", "ensure; policy --spend-cap 1", clientCall{Cost: 0.375}, "allow allow spend_cap"},
		{"negative", "ensure", clientCall{Cost: -1}, "bad_request"},
		{"exact", "ensure; GRANT", clientCall{}, "allow needs_human"},
		{"exact-budget", "ensure; policy --spend-cap 1; GRANT", clientCall{Cost: 1.5}, "spend_cap"},
	}
	eachClient(t, func(t *testing.T, w *harness.World, open func() clientSession) {
		serveGate(t, w, "sock")
		w.Setenv("DEADBOLT_SOCK", w.Path("sock"))
		calls := map[string]clientCall{}
		for _, c := range cases {
			c.call.Run, c.call.Tool = c.run, "read"
			for step := range strings.SplitSeq(c.setup, ";") {
				step = strings.ReplaceAll(step, "SOON", strconv.FormatInt(time.Now().Unix()+8, 10))
				switch args := strings.Fields(step); {
				case len(args) == 0:
				case args[0] == "GRANT":
					c.call.Action = fmt.Sprintf(`{"version":1,"agent_id":%q,"tool":"read","dest":null,"arguments":{"é":[1e2]},"nonce":"n","expires_at":%d}`,
						c.run, time.Now().Unix()+3600)
					clientApprove(w, c.call.Action)
				default:
					w.OK(append(append([]string{gateTTL}, args...), "--agent", c.run)...)
				}
			}
			calls[c.run] = c.call
		}
		harness.Until(t, "two runs to run out", func() bool {
			states := w.OK("status").Stdout
			return strings.Contains(states, "state=deadline_exceeded") && strings.Contains(states, "state=expired")
		})
		dispatch := open()
		for _, c := range cases {
			for i, want := range strings.Fields(c.want) {
				if got := dispatch(calls[c.run]); got != want {
					t.Errorf("%s, call %d: got %s, want %s", c.run, i+1, got, want)
				}
			}
		}
	})
}

func TestInteropClientEnvironment(t *testing.T) {
	t.Parallel()
	eachClient(t, func(t *testing.T, w *harness.World, open func() clientSession) {
		const token = "opérator secret"
		w.Setenv("DEADBOLT_TOKEN", token)
		port := clientFreePort(t)
		w.Start("serve", "--bind", "127.0.0.1:"+port).Listening("tcp", "127.0.0.1:"+port)
		w.Start("serve", "--bind", "~/.deadbolt/deadbolt.sock").Listening("unix", w.Path("home/.deadbolt/deadbolt.sock"))
		for _, run := range []string{"worker", "other"} {
			w.OK("ensure", gateTTL, "--agent", run)
			w.OK("credential", "issue", "--agent", run, "--id", run, "--out", run)
		}
		for _, c := range []struct{ name, value, want string }{
			{"SOCK", "", "allow"},
			{"SOCK", "~/.deadbolt/deadbolt.sock", "allow"},
			{"SOCK", "home/.deadbolt/deadbolt.sock", "allow"},
			{"SOCK", "127.0.0.1:" + port, "allow"},
			{"SOCK", "http://127.0.0.1:" + port + "/", "allow"},
			{"SOCK", "localhost:" + port, "store_unavailable"},
			{"SOCK", "https://127.0.0.1:" + port, "store_unavailable"},
			{"SOCK", "127.0.0.1:99999", "store_unavailable"},
			{"SOCK", w.Path(strings.Repeat("long", 50)), "store_unavailable"},
			{"TOKEN", token + "\r\n", "allow"},
			{"TOKEN", "wrong", "unauthorized"},
			{"TOKEN", "", "unauthorized"},
			{"TOKEN", token + "\r\nX-Other: 1", "store_unavailable or unauthorized"},
			{"ADMISSION_TOKEN", w.Read("worker"), "allow"},
			{"ADMISSION_TOKEN", w.Read("other"), "unauthorized"},
			{"ADMISSION_TOKEN", "", "unauthorized"},
		} {
			before := append([]string{}, w.Env...)
			w.Setenv("DEADBOLT_"+c.name, c.value)
			if got := open()(clientCall{Run: "worker", Tool: "read"}); !strings.Contains(c.want, got) {
				t.Errorf("DEADBOLT_%s=%q: got %s, want %s", c.name, c.value, got, c.want)
			}
			w.Env = before
		}
	})
}

func TestInteropClientOutage(t *testing.T) {
	t.Parallel()
	eachClient(t, func(t *testing.T, w *harness.World, open func() clientSession) {
		server := serveGate(t, w, "sock")
		w.Setenv("DEADBOLT_SOCK", w.Path("sock"))
		w.OK("ensure", gateTTL, "--agent", "worker")
		dispatch := open()
		expect := func(when, want string) {
			t.Helper()
			if got := dispatch(clientCall{Run: "worker", Tool: "read"}); got != want {
				t.Fatalf("%s: got %s, want %s", when, got, want)
			}
		}
		expect("at first", "allow")
		server.stop()
		server = serveGate(t, w, "sock")
		expect("after a restart that closed the kept connection", "allow")
		server.stop()
		expect("with no server", "store_unavailable")

		server = serveGate(t, w, "sock")
		expect("with a new server", "allow")
		server.Signal(syscall.SIGSTOP)
		harness.Until(t, "the server to freeze", func() bool {
			return strings.HasPrefix(strings.TrimSpace(w.Sh(`ps -o stat= -p $1`, strconv.Itoa(server.PID())).Stdout), "T")
		})
		expect("with a frozen server", "store_unavailable")
		server.Signal(syscall.SIGCONT)
		w.OK("kill", "--agent", "worker")
		expect("after a timeout whose late allow must not be read", "killed")
	})
}

const clientAllow = `{"decision":"allow"}`

func clientReply(status, body string) string {
	return fmt.Sprintf("HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s", status, len(body), body)
}

func TestInteropClientReplies(t *testing.T) {
	t.Parallel()
	ok := func(body string) string { return clientReply("200 OK", body) }
	cases := []struct {
		name, reply string
		want        string // store_unavailable if empty
	}{
		{"allow", ok(clientAllow), "allow"},
		{"allow with no reason phrase", clientReply("200 ", clientAllow), "allow"},
		{"allow with spaces and a new member", ok(` {"decision": "allow", "new": [{"a:b": "c\":"}]}` + "\n"), "allow"},
		{"allow of the largest size", ok(clientAllow + strings.Repeat(" ", 1<<20-1024)), "allow"},
		{"a code that only MCP routes give", ok(`{"decision":"deny","code":"policy_required"}`), "policy_required"},
		{"401", clientReply("401 Unauthorized", clientAllow), "unauthorized"},
		{"403", clientReply("403 Forbidden", clientAllow), "forbidden"},
		{"302", clientReply("302 Found\r\nLocation: /admit", clientAllow), ""},
		{"404", clientReply("404 Not Found", clientAllow), ""},
		{"500", clientReply("500 Oops", clientAllow), ""},
		{"503", clientReply("503 Unavailable", `{"code":"store_unavailable"}`), ""},
		{"no reply", "", ""},
		{"not HTTP", clientAllow + "\r\n\r\n", ""},
		{"empty body", ok(""), ""},
		{"not JSON", ok("allow"), ""},
		{"not UTF-8", ok(`{"decision":"allow","x":"` + "\xff" + `"}`), ""},
		{"not an object", ok(`["allow"]`), ""},
		{"null", ok("null"), ""},
		{"no decision", ok(`{"ok":true}`), ""},
		{"another decision", ok(`{"decision":"ALLOW"}`), ""},
		{"a mistyped decision", ok(`{"decision":["allow"]}`), ""},
		{"an allow with a code", ok(`{"decision":"allow","code":"killed"}`), ""},
		{"a denial without one", ok(`{"decision":"deny"}`), ""},
		{"a repeated key", ok(`{"decision":"deny","decision":"allow"}`), ""},
		{"a repeated key, escaped", ok(`{"decision":"deny","d\u0065cision":"allow"}`), ""},
		{"NaN", ok(`{"decision":"allow","x":NaN}`), ""},
		{"two values", ok(clientAllow + clientAllow), ""},
		{"nested without end", ok(`{"decision":"allow","x":` + strings.Repeat("[", 500_000)), ""},
		{"oversized body", ok(clientAllow + strings.Repeat(" ", 1<<20)), ""},
		{"oversized head", clientReply("200 OK\r\nX: "+strings.Repeat("x", 2<<20), clientAllow), ""},
		{"cut short", strings.TrimSuffix(ok(clientAllow+" "), " "), ""},
		{"two lengths", clientReply("200 OK\r\nContent-Length: 21", clientAllow), ""},
		{"a negative length", "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n" + clientAllow, ""},
	}
	eachClient(t, func(t *testing.T, w *harness.World, open func() clientSession) {
		replies := make(chan string, 1)
		fake := serveFakeSidecar(t, w, func(conn net.Conn, _ []byte) bool {
			reply := strings.Replace(<-replies, "\r\n", "\r\nConnection: close\r\n", 1)
			_, _ = io.WriteString(conn, reply)
			return false
		})
		dispatch := open()
		for i, c := range cases {
			replies <- c.reply
			if got, want := dispatch(clientCall{Run: "worker", Tool: "read"}), cmp.Or(c.want, "store_unavailable"); got != want {
				t.Errorf("%s: got %s, want %s", c.name, got, want)
			}
			if sent := int(fake.requests.Load()); sent != i+1 {
				t.Fatalf("%s: %d requests for %d calls", c.name, sent, i+1)
			}
		}
	})
}

func TestInteropClientNamesTheLimitOfAReply(t *testing.T) {
	t.Parallel()
	w := clientWorld(t)
	serveFakeSidecar(t, w, func(conn net.Conn, _ []byte) bool {
		_, _ = io.WriteString(conn, clientReply("200 OK", clientAllow+strings.Repeat(" ", 1<<20)))
		return false
	})
	w.Setenv("NODE_DEBUG", "deadbolt")
	for _, argv := range [][]string{
		{clientPython(t, oldestPython), "-c", `import deadbolt_client, logging; logging.basicConfig(level="INFO"); print(deadbolt_client.admit("a", "t"))`},
		{"node", "-e", `require("deadbolt_client").admit("a", "t").then(console.log)`},
	} {
		w.Launch(w.Program(argv[0], argv[1:]...)).Wait().Exits(0).StdoutHas("store_unavailable").StderrHas("1048576 bytes")
	}
}

func TestInteropClientKeepsConnectionsAndNeverResends(t *testing.T) {
	t.Parallel()
	eachClient(t, func(t *testing.T, w *harness.World, open func() clientSession) {
		allow, deny := clientReply("200 OK", clientAllow), clientReply("200 OK", `{"decision":"deny","code":"killed"}`)
		fake := serveFakeSidecar(t, w, func(conn net.Conn, body []byte) bool {
			switch request := string(body); {
			case strings.Contains(request, "hang-up"):
				return false
			case strings.Contains(request, "twice"):
				_, _ = io.WriteString(conn, deny+allow)
			case strings.Contains(request, "deny"):
				_, _ = io.WriteString(conn, deny)
			default:
				_, _ = io.WriteString(conn, allow)
			}
			return true
		})
		dispatch := open()
		for i, step := range []struct {
			tool, want  string
			connections int32
		}{
			{"read", "allow", 1},
			{"deny", "killed", 1},
			{"read", "allow", 1},
			{"hang-up", "store_unavailable", 1},
			{"read", "allow", 2},
			{"twice", "killed or store_unavailable", 2},
			{"deny", "killed", 3}, // not the allow that was left over
		} {
			got := dispatch(clientCall{Run: "worker", Tool: step.tool})
			if requests, connections := fake.requests.Load(), fake.connections.Load(); !strings.Contains(step.want, got) ||
				int(requests) != i+1 || connections != step.connections {
				t.Fatalf("call %d, %v: got %s after %d requests on %d connections", i+1, step, got, requests, connections)
			}
		}
	})
}

func TestInteropClientGivesUpOnASlowReply(t *testing.T) {
	t.Parallel()
	eachClient(t, func(t *testing.T, w *harness.World, open func() clientSession) {
		serveFakeSidecar(t, w, func(conn net.Conn, _ []byte) bool {
			for _, b := range []byte(clientReply("200 OK", clientAllow)) {
				if _, err := conn.Write([]byte{b}); err != nil {
					break
				}
				time.Sleep(time.Second)
			}
			return false
		})
		if got := open()(clientCall{Run: "worker", Tool: "read"}); got != "store_unavailable" {
			t.Errorf("got %s from a reply of one byte a second", got)
		}
	})
}
