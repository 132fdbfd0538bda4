package acceptance_test

import (
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// mcpSidecar serves the world's store on a socket, and leaves the operator's
// token in the environment.
func (r rig) mcpSidecar() *harness.Process {
	r.t.Helper()
	r.Setenv("DEADBOLT_TOKEN", "operator")
	return r.Start("serve", "--bind", "./gate.sock").Listening("unix", r.Path("gate.sock"))
}

// mcpInEachMode runs test with the run "job", reached in each way that a proxy
// can be given one. The test's connect takes further flags.
func mcpInEachMode(t *testing.T, policy string, test func(r rig, connect func(flags string) *mcpClient)) {
	t.Parallel()
	for _, mode := range []string{"embedded", "sidecar", "credential"} {
		t.Run(mode, func(t *testing.T) {
			r := newRig(t)
			r.mcpRun(policy)
			via := "--agent job "
			if mode != "embedded" {
				r.mcpSidecar()
				via += "--serve-sock ./gate.sock "
			}
			test(r, func(flags string) *mcpClient {
				proxy := r
				proxy.World = r.With(t)
				if mode != "embedded" {
					proxy.Setenv("DEADBOLT_DB", "/dev/null/unused")
				}
				if mode == "credential" {
					if !r.Exists("secret") {
						r.OK("credential", "issue", "--agent", "job", "--id", "c", "--out", "secret")
					}
					proxy.Setenv("DEADBOLT_ADMISSION_TOKEN", r.Read("secret"))
				}
				return proxy.mcpProxy(via+flags, mcpMirror...)
			})
		})
	}
}

func TestMCPGivenRunIsFollowedButNotClosed(t *testing.T) {
	mcpInEachMode(t, "--tools echo", func(r rig, connect func(string) *mcpClient) {
		before := r.OK("status").Stdout
		c := connect("")
		c.passes(mcpCall("1", "echo", `{"text":"`+strings.Repeat("x", 100_000)+`"}`))
		c.passes(`{"jsonrpc":"2.0","id":1,"result":{}}`)
		c.hangUp().Exits(0).StderrIs("")
		r.OK("status").StdoutIs(before)

		c = connect("")
		r.OK("pause", "job")
		c.denies(mcpCall("1", "echo", "{}"), "paused")
		gateWant(r.t, "a ping", c.ask(mcpRequest("9", "ping")).Line, `{"jsonrpc":"2.0","id":9,"result":{}}`)
		r.OK("resume", "job")
		c.passes(mcpRequest("9", "ping"))
		c.passes(`{"jsonrpc":"2.0","id":9,"result":{}}`)
		c.passes(mcpCall("2", "echo", "{}"))
		r.OK("kill", "job")
		c.unknown("2", "killed")
		r.OK("export", "--agent", "job").StdoutHas("outcome_unknown")
		c.denies(mcpCall("3", "echo", "{}"), "killed")
	})
}

func TestMCPSpendIsReserved(t *testing.T) {
	mcpInEachMode(t, "--tools pay", func(r rig, connect func(string) *mcpClient) {
		c := connect("")
		absurd := []string{`-1`, `1e300`, `1e999`, `"NaN"`, `"1,000"`}
		for _, amount := range absurd {
			c.passes(mcpCall("1", "pay", `{"amount":`+amount+`}`))
		}
		r.OK("policy", "--agent", "job", "--spend-cap", "100")
		for _, amount := range absurd {
			c.denies(mcpCall("1", "pay", `{"amount":`+amount+`}`), "bad_request")
		}
		for _, arguments := range []string{`{"amount":30}`, `{"order":{"usd":"30"}}`, `{"COST":3e1}`} {
			c.passes(mcpCall("1", "pay", arguments))
		}
		c.denies(mcpCall("1", "pay", `{"amount":30}`), "spend_cap")
		c.passes(mcpCall("1", "pay", `{"amount":10}`))
		c.denies(mcpCall("1", "pay", `{}`), "spend_cap")
	})
}

func TestMCPGrantServesOneExactCall(t *testing.T) {
	mcpInEachMode(t, "--tools send", func(r rig, connect func(string) *mcpClient) {
		expires := time.Now().Add(time.Hour).Unix()
		r.Write("action.json", fmt.Sprintf(`{"version":1,"agent_id":"job","tool":"send","dest":"a.test",
			"arguments":{"n":100,"url":"https://a.test/"},"nonce":"n1","expires_at":%d}`, expires))
		first, _, _ := strings.Cut(r.OK("action", "inspect", "--file", "action.json").Stdout, "\n")
		r.OK("action", "approve", "--file", "action.json", "--fingerprint", strings.TrimPrefix(first, "fingerprint="))
		r.Setenv("DEADBOLT_ACTION_GRANTS", r.Write("grants.json",
			fmt.Sprintf("\ufeff{\r\n\t\"send\": {\"nonce\": \"n1\", \"expires_at\": %d}\r\n}\r\n", expires)))

		c := connect("")
		c.denies(mcpCall("1", "send", `{"url":"https://a.test/","n":101}`), "needs_human")
		c.denies(mcpCall("1", "send", `{"n":9007199254740993}`), "bad_request")
		c.passes(mcpCall("2", "send", `{"url":"https://a.test/","n":1e2}`))
		c.denies(mcpCall("3", "send", `{"url":"https://a.test/","n":100}`), "needs_human")
	})
}

func TestMCPGrantDoesNotLiftADestinationList(t *testing.T) {
	mcpInEachMode(t, "--tools a,b,c", func(r rig, connect func(string) *mcpClient) {
		expires := time.Now().Add(time.Hour).Unix()
		calls := []struct{ tool, dest, arguments string }{
			{"a", `null`, `{"url":"ftp://other.test/"}`},
			{"b", `null`, `{"callback_url":"https://other.test/"}`},
			{"c", `"a.test"`, `{"url":"https://a.test/","image_url":"https://other.test/"}`},
		}
		var grants []string
		for _, call := range calls {
			r.Write("action.json", fmt.Sprintf(`{"version":1,"agent_id":"job","tool":%q,"dest":%s,"arguments":%s,"nonce":%[1]q,"expires_at":%[4]d}`,
				call.tool, call.dest, call.arguments, expires))
			first, _, _ := strings.Cut(r.OK("action", "inspect", "--file", "action.json").Stdout, "\n")
			r.OK("action", "approve", "--file", "action.json", "--fingerprint", strings.TrimPrefix(first, "fingerprint="))
			grants = append(grants, fmt.Sprintf(`%q:{"nonce":%[1]q,"expires_at":%d}`, call.tool, expires))
		}
		r.Setenv("DEADBOLT_ACTION_GRANTS", r.Write("grants.json", "{"+strings.Join(grants, ",")+"}"))
		c := connect("")
		r.OK("policy", "--agent", "job", "--dest", "a.test", "--offline-tools", "a,b,c")
		for _, call := range calls {
			c.denies(mcpCall("1", call.tool, call.arguments), "purpose_exceeded")
		}
		r.OK("policy", "--agent", "job", "--dest", "*")
		for _, call := range calls {
			c.passes(mcpCall("1", call.tool, call.arguments))
		}
	})
}

func TestMCPSidecarOutageDeniesAndRecovers(t *testing.T) {
	r := newRig(t)
	r.mcpRun("--tools echo")
	sidecar := r.mcpSidecar()
	c := r.mcpProxy("--agent job --serve-sock ./gate.sock", mcpMirror...)
	c.passes(mcpCall("1", "echo", "{}"))
	sidecar.Signal(syscall.SIGTERM)
	sidecar.Wait()
	c.denies(mcpCall("2", "echo", "{}"), "store_unavailable")
	r.mcpSidecar()
	c.passes(mcpCall("3", "echo", "{}"))

	r.Setenv("DEADBOLT_ADMISSION_TOKEN", "") // set, so the operator's token must not be used
	c = r.mcpProxy("--agent job --serve-sock ./gate.sock", "cat")
	if reply := c.ask(mcpCall("1", "echo", "{}")); !reply.Result.IsError {
		t.Fatalf("got %s", reply.Line)
	}
}

func TestMCPServerStartsOnceItsRunIsThere(t *testing.T) {
	t.Parallel()
	const hello = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}`
	server := []string{"sh", "-c", `read -r line; echo "$line" >hello; echo '{"jsonrpc":"2.0","id":0,"result":{}}'; read -r line; echo "$line" >>hello; exec cat`}
	for name, c := range map[string]struct {
		flags, code   string
		before, after func(rig)
	}{
		"a late run": {"", "no_lease", func(rig) {}, func(r rig) { r.mcpRun("--tools echo") }},
		"a late sidecar": {
			"--serve-sock ./gate.sock", "store_unavailable",
			func(r rig) { r.mcpRun("--tools echo") }, func(r rig) { r.mcpSidecar() },
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Setenv("DEADBOLT_TOKEN", "operator")
			c.before(r)
			client := r.mcpProxy("--agent job "+c.flags, server...)
			if reply := client.ask(hello); !strings.Contains(reply.Line, `"listChanged":true`) {
				t.Fatalf("the handshake got %s", reply.Line)
			}
			client.denies(mcpCall("1", "echo", "{}"), c.code)
			if r.Exists("hello") {
				t.Fatal("the server was started")
			}
			c.after(r)
			if line := client.readLine(); !strings.Contains(line, "tools/list_changed") {
				t.Fatalf("want news of the tools, got %s", line)
			}
			client.passes(mcpCall("0", "echo", "{}"))
			client.passes(`{"jsonrpc":"2.0","id":0,"result":{}}`)
			client.denies(mcpCall("3", "rm", "{}"), "purpose_exceeded")
			if got := r.Read("hello"); !strings.HasPrefix(got, hello) || !strings.Contains(got, "notifications/initialized") {
				t.Fatalf("the server was greeted with %s", got)
			}
			client.hangUp().Exits(0)
		})
	}
}

func TestMCPLateSidecarStartsNoServerForADeadRun(t *testing.T) {
	r := newRig(t)
	r.mcpRun("--tools echo")
	r.OK("kill", "job")
	r.Setenv("DEADBOLT_TOKEN", "operator")
	c := r.mcpProxy("--agent job --serve-sock ./gate.sock", mcpMirror...)
	c.denies(mcpCall("1", "echo", "{}"), "store_unavailable")
	r.mcpSidecar()
	c.denies(mcpCall("2", "echo", "{}"), "killed")
	c.hangUp().Exits(0).Check(!r.Exists("seen"), "the server was started")
}

func TestMCPOwnRunIsRenewed(t *testing.T) {
	r := newRig(t)
	c := r.mcpProxy("--tools echo --lease-ttl-secs 9", mcpMirror...)
	c.passes(mcpCall("1", "echo", "{}"))
	expiry := func() (at int64) {
		_, rest, _ := strings.Cut(r.OK("status").StdoutHas("state=active").Stdout, "expires_at=")
		_, _ = fmt.Sscan(rest, &at)
		return at
	}
	first := expiry()
	c.Until("a renewal", func() bool {
		time.Sleep(200 * time.Millisecond)
		return expiry() > first+1
	})
}

func TestMCPInsideARun(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags, write string
		runs         int
	}{
		"joins it":       {"", "", 1},
		"narrows it":     {"--tools read,rm", "purpose_exceeded", 2},
		"adds one limit": {"--max-calls 1", "spend_cap", 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			// Agents strip the environment of their servers.
			proxy := append([]string{"env", "-i", "PATH=/usr/bin:/bin", r.Bin}, mcpArgs(c.flags, mcpMirror...)...)
			client := r.mcpConnect(r.Command(r.run("--agent job --tools read,write --grace 10s", proxy...)...))
			client.denies(mcpCall("1", "rm", "{}"), "purpose_exceeded")
			client.passes(mcpCall("2", "read", "{}"))
			if c.write != "" {
				client.denies(mcpCall("3", "write", "{}"), c.write)
			}
			status := r.OK("status")
			status.Check(strings.Count(status.Stdout, "state=active") == c.runs, "want %d runs", c.runs)
			r.OK("kill", "job")
			client.Wait().Exits(exitStopped)
		})
	}
}

func TestMCPServerSeesNoSecrets(t *testing.T) {
	r := newRig(t)
	r.Setenv("DEADBOLT_TOKEN", "operator")
	r.Setenv("DEADBOLT_SOCK", "./gate.sock")
	r.Setenv("DEADBOLT_ACTION_GRANTS", r.Write("grants.json", "{}"))
	r.Setenv("KEPT", "yes")
	c := r.mcpProxy("--tools echo", "env")
	env, _ := io.ReadAll(c.lines)
	c.Wait().Exits(0).Check(!strings.Contains(string(env), "DEADBOLT_") && strings.Contains(string(env), "KEPT=yes"), "the server saw:\n%s", env)
}

func TestMCPStartUpErrors(t *testing.T) {
	r := newRig(t)
	r.Write("twice.json", `{"send":{"nonce":"a","expires_at":1},`+"\n"+`"send":{}}`)
	r.Write("partial.json", `{"send":{"nonce":"a"}}`)
	for _, c := range []struct {
		line   string
		status int
		says   []string
	}{
		{"deadbolt mcp-proxy -- tee seen", 1, []string{"deadbolt:policy_required", "--tools"}},
		{"deadbolt run -- deadbolt mcp-proxy -- tee seen", 1, []string{"deadbolt:policy_required", "enclosing run"}},
		{"deadbolt mcp-proxy --tools a -- ./missing", 1, []string{"deadbolt:mcp_spawn", "missing"}},
		{"deadbolt mcp-proxy --tools a", 2, []string{"command"}},
		{"deadbolt mcp-proxy --agent job --tools a -- tee seen", 2, []string{"deadbolt policy"}},
		{"deadbolt mcp-proxy --serve-sock ./s -- tee seen", 2, []string{"--agent"}},
		{"deadbolt mcp-proxy --agent job --serve-sock https://127.0.0.1:1 -- tee seen", 1, []string{"deadbolt:bind_refused"}},
		{"DEADBOLT_ADMISSION_TOKEN= deadbolt mcp-proxy --agent job -- tee seen", 1, []string{"deadbolt:bad_request", "--serve-sock"}},
		{"DEADBOLT_ACTION_GRANTS=none.json deadbolt mcp-proxy --agent job -- tee seen", 1, []string{"deadbolt:bad_request", "no such file"}},
		{"DEADBOLT_ACTION_GRANTS=twice.json deadbolt mcp-proxy --agent job -- tee seen", 1, []string{"deadbolt:bad_request", "line 2", "twice"}},
		{"DEADBOLT_ACTION_GRANTS=partial.json deadbolt mcp-proxy --agent job -- tee seen", 1, []string{"deadbolt:bad_request", "expires_at"}},
	} {
		r.Sh(c.line).Exits(c.status).StdoutIs("").StderrHas(c.says...).Check(!r.Exists("seen"), "the server was started")
	}

	r.OK("ensure", "--agent", "job", "--lease-ttl-secs", "600")
	c := r.mcpProxy("--agent job", mcpMirror...)
	c.denies(mcpCall("1", "echo", "{}"), "policy_required")
	c.Await("deadbolt:policy_required")
	r.OK("policy", "--agent", "job", "--tools", "echo")
	c.passes(mcpCall("1", "echo", "{}"))
}
