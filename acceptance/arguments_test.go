package acceptance_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// argumentsCase is a call, "allow" or its code, and a key that its denial names.
type argumentsCase struct{ tool, arguments, want, key string }

// The proxy and the hook must read a tool's arguments alike.
func TestArgumentsMeetTheLimits(t *testing.T) {
	t.Parallel()
	twoHosts := []argumentsCase{
		{"fetch", `{"links":[{"url":"https://a.test/"},{"url":"https://b.test/"}]}`, "allow", ""},
		{"fetch", `{"url":"https://b.test\\@a.test/"}`, "allow", ""},
	}
	for name, group := range map[string]struct {
		flags string
		calls []argumentsCase
	}{
		"every amount counts": {"--tools pay --spend-cap 10", []argumentsCase{
			{"pay", `{"amount":{"value":1000}}`, "spend_cap", ""},
			{"pay", `{"amount":[1000]}`, "spend_cap", ""},
			{"pay", `{"payments":[{"amount":1},{"amount":1000}]}`, "spend_cap", ""},
			{"pay", `{"total_amount":1000}`, "spend_cap", ""},
			{"pay", `{"amount":"all"}`, "bad_request", "amount"},
			{"pay", `{"payments":[{"amount":4},{"amount":{"value":"5.00","currency":"USD"}}]}`, "allow", ""},
			{"pay", `{"amount":2}`, "spend_cap", ""},
		}},
		"a price of zero": {"--tools scroll,pay --spend-cap 10 --price scroll=0", []argumentsCase{
			{"scroll", `{"amount":600}`, "allow", ""},
			{"scroll", `{"amount":-3}`, "allow", ""},
			{"pay", `{"amount":600}`, "spend_cap", ""},
		}},
		"two hosts and no list":  {"--tools fetch", twoHosts},
		"two hosts and any host": {"--tools fetch --dest *", twoHosts},
		"keys that name no host": {"--tools read --dest a.test --offline-tools read", []argumentsCase{
			{"read", `{"ghost":"x"}`, "allow", ""},
			{"read", `{"curl":"yes"}`, "allow", ""},
			{"read", `{"endpoint":"/v1/users"}`, "allow", ""},
			{"read", `{"uri":"file:///notes.txt"}`, "allow", ""},
			{"read", `null`, "allow", ""},
			{"read", `{"baseURL":"https://secret.test/"}`, "purpose_exceeded", "baseURL"},
			{"read", `{"endpoint":"//secret.test/"}`, "purpose_exceeded", "endpoint"},
			{"read", `{"url":"https://a.test","x":{"href":"https://secret.test"}}`, "bad_request", "href"},
		}},
		"any name": {"--tools *", []argumentsCase{{"Create Share", `{}`, "allow", ""}, {"共有", `{}`, "allow", ""}}},
	} {
		namesOnlyTheKey := func(t *testing.T, c argumentsCase, denial string) {
			t.Helper()
			if !strings.Contains(denial, c.key) || strings.Contains(denial, "secret") {
				t.Errorf("%s: got %s, want it to name %q and quote no value", c.arguments, denial, c.key)
			}
		}
		t.Run(name+", proxy", func(t *testing.T) {
			client := newRig(t).mcpProxy(group.flags, mcpMirror...)
			for _, c := range group.calls {
				if line := mcpCall("1", c.tool, c.arguments); c.want == "allow" {
					client.passes(line)
				} else {
					namesOnlyTheKey(t, c, client.denies(line, c.want).Line)
				}
			}
		})
		t.Run(name+", hook", func(t *testing.T) {
			t.Parallel()
			var events []string
			for _, c := range group.calls {
				events = append(events, hookEvent("claude", c.tool, c.arguments))
			}
			for i, answer := range hookAnswers(harness.New(t), group.flags, events...) {
				hookSays(t, "claude", answer, group.calls[i].want)
				namesOnlyTheKey(t, group.calls[i], answer)
			}
		})
	}
}

// hookAnswers gives at most ten events in turn to Claude Code's hook, in the run "job".
func hookAnswers(w *harness.World, flags string, events ...string) (answers []string) {
	for i, event := range events {
		w.Write(fmt.Sprint("event", i), event)
	}
	const script = `for e in event?; do deadbolt hook claude <$e >$e.out; done; true`
	w.OK(append(strings.Fields("run --agent job "+flags), "--", "sh", "-c", script)...)
	for i := range events {
		answers = append(answers, w.Read(fmt.Sprint("event", i, ".out")))
	}
	return answers
}

func TestArgumentsCostNothingWithoutACap(t *testing.T) {
	mcpInEachMode(t, "--tools scroll", func(r rig, connect func(string) *mcpClient) {
		c := connect("")
		c.passes(mcpCall("1", "scroll", `{"amount":600}`))
		r.OK("policy", "--agent", "job", "--spend-cap", "1")
		c.passes(mcpCall("1", "scroll", `{"amount":1}`))
		c.denies(mcpCall("1", "scroll", `{"amount":1}`), "spend_cap")
	})
}

func TestHookDenialsReachTheEvidence(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	events := []string{
		"",
		`{"tool_name":"Write"`,
		`{"tool_name":"Write","hook_event_name":"PostToolUse"}`,
		hookEvent("claude", "Write", `"text"`),
		hookEvent("claude", strings.Repeat("x", 100_000), `{}`),
		hookEvent("claude", "Write", `{"url":"https://b.test\\@a.test/"}`),
		hookEvent("claude", "Write", `{}`) + strings.Repeat(" ", 64<<20),
	}
	for _, answer := range hookAnswers(w, "--dest a.test", events...) {
		hookSays(t, "claude", answer, "bad_request")
	}
	recorded := 0
	for record := range strings.Lines(w.OK("export", "job").Stdout) {
		if strings.Contains(record, `"kind":"decision"`) && strings.Contains(record, "bad_request") {
			recorded++
		}
	}
	if recorded != len(events) {
		t.Errorf("%d of %d denials were recorded", recorded, len(events))
	}
}
