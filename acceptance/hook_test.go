package acceptance_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// hookHosts holds each host's name for the event before a tool call.
var hookHosts = map[string]string{"claude": "PreToolUse", "codex": "PreToolUse", "gemini": "BeforeTool", "cursor": "preToolUse"}

func hookJSON(v any) string {
	text, err := json.Marshal(v, json.Deterministic(true))
	if err != nil {
		panic(err)
	}
	return string(text)
}

func hookEvent(host, tool, input string) string {
	return fmt.Sprintf(`{"session_id":"s","cwd":"/","hook_event_name":%q,"tool_name":%q,"tool_input":%s}`, hookHosts[host], tool, input)
}

// hookVerdict reads an answer as its host does. It returns "allow", or the
// reason of a denial.
func hookVerdict(t *testing.T, host, answer string) string {
	t.Helper()
	if answer == "" && host != "cursor" || answer == `{"permission":"allow"}`+"\n" && host == "cursor" {
		return "allow"
	}
	var a struct {
		Specific struct {
			Event    string `json:"hookEventName"`
			Decision string `json:"permissionDecision"`
			Reason   string `json:"permissionDecisionReason"`
		} `json:"hookSpecificOutput"`
		Decision   string `json:"decision"`
		Reason     string `json:"reason"`
		Permission string `json:"permission"`
		ToAgent    string `json:"agent_message"`
		ToUser     string `json:"user_message"`
	}
	err := json.Unmarshal([]byte(answer), &a, json.RejectUnknownMembers(true))
	decision, reason := a.Specific.Decision, a.Specific.Reason
	switch host {
	case "gemini":
		decision, reason = a.Decision, a.Reason
	case "cursor":
		decision, reason = a.Permission, a.ToAgent
	}
	if err != nil || decision != "deny" || reason == "" {
		t.Fatalf("%s would not understand %q: %v", host, answer, err)
	}
	return reason
}

func hookSays(t *testing.T, host, answer, want string) {
	t.Helper()
	if got := hookVerdict(t, host, answer); (got == "allow") != (want == "allow") || !strings.Contains(got, want) {
		t.Errorf("%s: got %q, want %q", host, got, want)
	}
}

// hookCommand returns the shell command in a host's settings.
func hookCommand(t *testing.T, host, settings string) string {
	t.Helper()
	type handler struct {
		Command string `json:"command"`
	}
	var s struct {
		Hooks map[string][]struct {
			Command  string    `json:"command"`
			Handlers []handler `json:"hooks"`
		} `json:"hooks"`
	}
	if err := json.Unmarshal([]byte(settings), &s); err != nil || len(s.Hooks[hookHosts[host]]) != 1 {
		t.Fatalf("no entry for %s in %s: %v", host, settings, err)
	}
	entry := s.Hooks[hookHosts[host]][0]
	if host == "cursor" {
		return entry.Command
	}
	return entry.Handlers[0].Command
}

func TestHookAdmitsToolAndDestination(t *testing.T) {
	t.Parallel()
	for host := range hookHosts {
		t.Run(host, func(t *testing.T) {
			t.Parallel()
			w := harness.New(t, harness.Unprivileged)
			cases := []struct{ event, want string }{
				{hookEvent(host, "Write", `{"path":"a"}`), "allow"},
				{hookEvent(host, "Write", `{"content":"`+strings.Repeat("x", 2<<20)+`"}`), "allow"},
				{hookEvent(host, "Bash", `{"command":"ls"}`), "purpose_exceeded"},
				{hookEvent(host, "Fetch", `{"url":"https://docs.allowed.test/a"}`), "allow"},
				{hookEvent(host, "Fetch", `{"url":"https://other.test/.allowed.test"}`), "purpose_exceeded"},
				{hookEvent(host, "Write", `{"url":"other.test"}`), "purpose_exceeded"},
				{hookEvent(host, "Fetch", `{"url":"https://other.test\\@docs.allowed.test/"}`), "bad_request"},
				{`{"tool_name":"Write"`, "bad_request"},
				{"", "bad_request"},
			}
			for i, c := range cases {
				w.Write(fmt.Sprint("event", i), c.event)
			}
			// The entry as printed, called with an environment that is of no help.
			command := hookCommand(t, host, w.OK("hook", "config", host).Stdout)
			w.OK("run", "--tools", "Write,Fetch", "--dest", "*.allowed.test", "--offline-tools", "Write", "--", "sh", "-c",
				`for e in event?; do env -i DEADBOLT_AGENT=other /bin/sh -c "$1" <$e >$e.out 2>$e.err; echo $? >>$e.err; done`, "sh", command).StderrIs("")
			for i, c := range cases {
				hookSays(t, host, w.Read(fmt.Sprint("event", i, ".out")), c.want)
				// A denial must hold even if the host's shell spoils standard output.
				ending := w.Read(fmt.Sprint("event", i, ".err"))
				if c.want == "allow" || host == "cursor" {
					if ending != "0\n" {
						t.Errorf("case %d ended with %q", i, ending)
					}
				} else if !strings.Contains(ending, c.want) || !strings.HasSuffix(ending, "\n2\n") {
					t.Errorf("case %d ended with %q, want the reason and status 2", i, ending)
				}
			}
		})
	}
}

// hookCall starts one hook call, outside any run.
func hookCall(w *harness.World, host string, flags ...string) *harness.Process {
	cmd := w.Command(append([]string{"hook", host}, flags...)...)
	cmd.Stdin = strings.NewReader(hookEvent(host, "Read", "{}"))
	return w.Launch(cmd)
}

func TestHookDeniesWithoutAGate(t *testing.T) {
	t.Parallel()
	for host := range hookHosts {
		w, denied := harness.New(t), 2
		if host == "cursor" {
			denied = 0
		}
		hookSays(t, host, hookCall(w, host).Wait().Exits(denied).Stdout, "not started by 'deadbolt run'")

		w.Setenv("DEADBOLT_AGENT", "job")
		w.Setenv("DEADBOLT_TOKEN", "0123456789abcdef0123456789abcdef")
		w.Setenv("DEADBOLT_SOCK", w.Path("gate.sock"))
		hookSays(t, host, hookCall(w, host).Wait().Exits(denied).Stdout, "store_unavailable")

		hung, err := net.Listen("unix", w.Path("gate.sock"))
		if err != nil {
			t.Fatal(err)
		}
		defer hung.Close()
		interrupted := hookCall(w, host)
		conn, err := hung.Accept()
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		interrupted.Signal(syscall.SIGTERM)
		hookSays(t, host, interrupted.Wait().Exits(denied).Stdout, "store_unavailable")
		hookSays(t, host, hookCall(w, host, "--timeout", "50ms").Wait().Exits(denied).Stdout, "store_unavailable")

		if w.Exists(w.DB) {
			t.Error("the hook made a store")
		}
	}
}

func TestHookUsesASidecarNamedByItsEnvironment(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("ensure", "--agent", "editor", "--lease-ttl-secs", "600")
	w.Setenv("DEADBOLT_AGENT", "editor")
	w.Setenv("DEADBOLT_TOKEN", "0123456789abcdef0123456789abcdef")
	w.Setenv("DEADBOLT_SOCK", w.Path("state", "gate.sock"))
	serve := w.Start("serve", "--bind", w.Path("state", "gate.sock"))
	serve.Until("an allow", func() bool { return hookVerdict(t, "cursor", hookCall(w, "cursor").Wait().Stdout) == "allow" })
	w.OK("kill", "editor")
	hookSays(t, "cursor", hookCall(w, "cursor").Wait().Stdout, "killed")
}

func TestHookEntryBlocksWhenTheBinaryFails(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	dir := w.Mkdir(`it's "$HOME" é`)
	if err := os.Symlink(w.Bin, filepath.Join(dir, "deadbolt")); err != nil {
		t.Fatal(err)
	}
	w.Setenv("PATH", dir+":/usr/bin:/bin")
	command := hookCommand(t, "gemini", w.OK("hook", "config", "gemini").Stdout)
	hookSays(t, "gemini", w.Sh(command).Exits(2).Stdout, "bad_request")

	if err := os.Remove(filepath.Join(dir, "deadbolt")); err != nil {
		t.Fatal(err)
	}
	w.Sh(command).Exits(2).StderrHas("DeadBolt denied")
	w.Script(filepath.Join(dir, "deadbolt"), "exit 1")
	w.Sh(command).Exits(2).StderrHas("DeadBolt denied")

	// Status 2 with a reason is a denial in every host, too.
	w.Run("hook", "cluade").Exits(2).StderrHas("want claude, codex, gemini or cursor")
	w.Run("hook").Exits(2).StderrHas("name one host")
}

func TestHookConfigForCursorFailsClosed(t *testing.T) {
	t.Parallel()
	harness.New(t).OK("hook", "config", "cursor").StdoutHas(`"version": 1`, `"preToolUse"`, `"failClosed": true`)
}
