//go:build interop

package acceptance_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// dropToNobody makes root an ordinary user. The agents may be installed in root's
// own home, so they are first mounted within reach.
const dropToNobody = `mount --bind "$1" "$2" && shift 2 && exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"`

// launch runs deadbolt as an ordinary user, with a model that tries to make a marker.
func (w agentWorld) launch(args ...string) harness.Result {
	return w.launchWith(w.shellCalls("touch marker"), args...)
}

func (w agentWorld) launchWith(calls []modelCall, args ...string) harness.Result {
	command := append([]string{w.Bin, "run"}, args...)
	modules := filepath.Dir(os.Getenv("INTEROP_AGENTS"))
	if os.Geteuid() == 0 {
		command = append([]string{"unshare", "--mount", "sh", "-c", dropToNobody, "sh", modules, w.Mkdir("node_modules")}, command...)
		w.Sh("chown -R " + strconv.Itoa(harness.Nobody) + " . && mkdir -p ./node_modules").Exits(0)
	} else {
		w.Sh(`ln -sfn "$1" node_modules`, modules).Exits(0)
	}
	path := filepath.Dir(w.Bin) + ":" + w.Path("node_modules/.bin") + ":" + os.Getenv("PATH")
	w.Setenv("PATH", path)
	w.Setenv("JOB_PATH", path) // a login shell resets the other
	return w.startCommand(calls, command).Wait()
}

// line is the agent's command line, for a shell.
func (w agentWorld) line() string { return w.host + " " + strings.Join(w.flags, " ") }

// allDenied checks that the agent's call came to the gate so many times, and never ran.
func (w agentWorld) allDenied(r harness.Result, times int) {
	w.denied(r, "marker", "purpose_exceeded")
	denials := strings.Count(w.Read(w.Events), `"code":"purpose_exceeded"`)
	r.StderrHas("is gated").Check(denials == times, "the call was denied %d times, want %d", denials, times)
}

func TestInteropHookHoweverItWasStarted(t *testing.T) {
	t.Parallel()
	// Each start of an agent is dear, so one passes through all the launchers: a job file's
	// shell string, a script that passes no arguments on, flock, npm and an absolute path.
	forEachAgent(t, func(_ *testing.T, w agentWorld) {
		w.Write("package.json", "{}")
		w.Script("nightly.sh", `echo >>starts; flock lock npm exec --offline -- `+w.line()+` </dev/null`)
		job := w.Write("job.toml", "command = \"cd . && ./nightly.sh\"\ntools = [\"Read\"]\n")
		r := w.launch("--file", job)
		w.allDenied(r, 1)
		r.Check(w.Read("starts") == "\n", "the job ran %d times", len(w.Read("starts")))
	})
}

func TestInteropHookIsMendedBeforeARestart(t *testing.T) {
	t.Parallel()
	forEachAgent(t, func(_ *testing.T, w agentWorld) {
		// The first attempt plays the cleaner.
		job := w.Script("job.sh", `echo >>starts; if [ ! -e cleaned ]; then touch cleaned; rm -r home/.local/state/deadbolt-agents/*/*; exit 1; fi
			exec "$PWD"/node_modules/.bin/`+w.line()+` </dev/null`)
		r := w.launch("--hooks", w.host, "--tools", "Read", "--restart", "on-failure", "--", job)
		w.allDenied(r, 1)
		r.Check(w.Read("starts") == "\n\n", "the job ran %d times", len(w.Read("starts")))
	})
}

func TestInteropHookReachesAnAgentStartedByAnother(t *testing.T) {
	t.Parallel()
	for _, host := range []string{"claude", "codex"} {
		t.Run(host, func(t *testing.T) {
			w := newAgentWorld(t, host)
			// The inner agent plays the same call, and finds the one that is allowed used up.
			inner := w.Script("inner.sh", `[ -e inner ] && exec touch marker; touch inner; PATH=$JOB_PATH
				deadbolt run -- `+w.line()+` </dev/null`)
			r := w.launchWith(w.shellCalls(inner), slices.Concat([]string{"--max-calls", "1", "--", host}, w.flags)...)
			r.Exits(0).Check(w.Exists("inner") && !w.Exists("marker"), "want the outer agent's call alone")
			r.Check(strings.Count(w.Read(w.Events), `"kind":"tool_attempt"`) == 2, "the inner agent's call did not come to the gate")
		})
	}
}

func TestInteropHookThatIsNotLiveStopsTheRun(t *testing.T) {
	t.Parallel()
	const keepMock = `env -i HOME="$HOME" PATH="$PATH" ANTHROPIC_BASE_URL="$ANTHROPIC_BASE_URL" ANTHROPIC_API_KEY=made-up MOCK_KEY=made-up `
	for name, c := range map[string]struct{ host, before, after, cause string }{
		"bare":             {"claude", "", " --bare", "the flag --bare"},
		"after a rest":     {"claude", "sleep 0.3; exec ", " --safe-mode", "the flag --safe-mode"},
		"hooks disabled":   {"claude", `echo '{"disableAllHooks":true}' >home/.claude/settings.json; `, "", "disableAllHooks in"},
		"no environment":   {"claude", keepMock, "", "CLAUDE_CODE_PLUGIN_DIRS was removed"},
		"cleaned":          {"claude", `rm -r "$CLAUDE_CODE_PLUGIN_DIRS"/hooks; `, "", "the loss of"},
		"managed":          {"claude", "", ` --managed-settings '{"allowManagedHooksOnly":true}'`, "allowManagedHooksOnly"},
		"unknown to us":    {"claude", `echo '{' >"$CLAUDE_CODE_PLUGIN_DIRS"/.claude-plugin/plugin.json; `, "", "before its hook was heard"},
		"codex, no home":   {"codex", keepMock, "", "CODEX_HOME was removed"},
		"codex, off":       {"codex", "", " --disable hooks", "--disable hooks"},
		"codex, untrusted": {"codex", `sed -i s/sha256:/other:/ "$CODEX_HOME"/config.toml; node_modules/.bin/`, "", "before its hook was heard"},
		"gemini, no home":  {"gemini", "GEMINI_CLI_HOME= ", "", "GEMINI_CLI_HOME was removed"},
		"gemini, off":      {"gemini", "", " -e none", "a list of extensions"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newAgentWorld(t, c.host)
			r := w.launch("--tools", "Read", "--report", "report", "--", "sh", "-c", c.before+w.line()+c.after+"; touch went-on")
			r.Exits(137).StderrHas(c.cause, "--hooks none").Check(!w.Exists("marker") && !w.Exists("went-on"), "the job went on")
			r.Check(strings.Contains(w.Read("report"), `"reason":"ungated"`) && !strings.Contains(r.Stderr, "is gated"), "want the reason ungated")
		})
	}
}

func TestInteropHookKeepsCodexsSettingsAndSessions(t *testing.T) {
	w := newAgentWorld(t, "codex")
	// As in CI, the job itself writes the settings, just before it starts Codex.
	w.Sh(`mv home/.codex/config.toml . && rmdir home/.codex`).Exits(0)
	w.allDenied(w.launch("--tools", "Read", "--", "sh", "-c", `mkdir -p ~/.codex; cp config.toml ~/.codex; `+w.line()), 1)
	// Outside a run, the session is there to resume, with its call.
	w.Write("model-saw", "")
	r := w.launch("--hooks", "none", "--",
		"codex", "exec", "--skip-git-repo-check", "-c", "analytics.enabled=false", "resume", "--last", "more")
	w.denied(r, "marker", "purpose_exceeded")
	r.Check(w.Read(w.settings) == w.Read("config.toml"), "config.toml is now %s", w.Read(w.settings))
}

func TestInteropHookStopsNothingHarmless(t *testing.T) {
	w := newAgentWorld(t, "codex")
	before := w.Read(w.settings)
	r := w.launch("--tools", "Read", "--", "sh", "-c", `
		claude daemon status; claude mcp list; env -i HOME="$HOME" "$(command -v claude)" auth status
		cp /bin/sleep claude; env -i ./claude 0.2
		sleep 0.5 | claude -p --verbose --input-format stream-json --output-format stream-json >/dev/null
		sleep 0.5 | codex app-server >/dev/null
		codex mcp add notes -- true; echo made-up | codex login --with-api-key`)
	r.Exits(0).Check(!w.Exists("model-saw"), "a subcommand was taken for a prompt")
	after := w.Read(w.settings)
	kept := strings.HasPrefix(after, before) && strings.Contains(after, "notes")
	r.Check(kept && !strings.Contains(after, "deadbolt-agents"), "config.toml is now %s", after)
	r.Check(strings.Contains(w.Read("home/.codex/auth.json"), "made-up"), "the login was lost")
}

func TestInteropHookAndProxyMakeOneCall(t *testing.T) {
	t.Parallel()
	forEachAgent(t, func(_ *testing.T, w agentWorld) {
		w.Script("notes", notesServer)
		call := modelCall{"mcp__notes__read-note", modelJSON{}}
		add := w.host + " mcp add notes -- deadbolt mcp-proxy -- ./notes; " + w.line()
		switch w.host {
		case "claude":
			add += " mcp__notes__read-note"
		case "codex":
			call.Name, add = "mcp__notes/read_note", add+" --dangerously-bypass-approvals-and-sandbox"
		case "gemini":
			call.Name, add = "mcp_notes_read-note", w.line()
			w.Write(w.settings, `{"mcpServers":{"notes":{"command":"deadbolt","args":["mcp-proxy","--","./notes"]}},`+w.Read(w.settings)[1:])
		}
		r := w.launchWith([]modelCall{call, call}, "--tools", "read-note", "--max-calls", "1", "--", "sh", "-c", add)
		w.denied(r, "marker", "spend_cap")
		r.Check(w.Read("calls") == "call\n", "the server had the calls %q, want one", w.Read("calls"))
	})
}

func TestInteropHookHeldCallShowsOnClaudesScreen(t *testing.T) {
	w := newAgentWorld(t, "claude")
	w.Env = append(w.Env, "TERM=xterm")
	w.Write("home/.claude.json", `{"hasCompletedOnboarding":true,"customApiKeyResponses":{"approved":["made-up"]},
		"projects":{"`+w.Dir+`":{"hasTrustDialogAccepted":true}}}`)
	run := w.startCommand(w.shellCalls("touch marker"), []string{"sh", "-c", `sleep 40 | script -qfc "stty rows 40 cols 120;
		deadbolt run --agent job --deadline 40s --irreversible Bash --approval-wait 1m -- claude go" screen >/dev/null`})
	run.Until("the notification and the status line", func() bool {
		if !w.Exists("screen") {
			return false
		}
		return strings.Contains(w.Read("screen"), "\x1b]9;deadbolt: Bash waits for approval") && strings.Contains(w.Read("screen"), "stays,")
	})
	w.OK("kill", "--now", "job")
}

func TestInteropHookThatIsSlowStopsNothing(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"claude", "claude in a terminal", "claude as an SDK starts it", "codex"} {
		t.Run(way, func(t *testing.T) {
			host, _, _ := strings.Cut(way, " ")
			w := newAgentWorld(t, host)
			// Every shell, and so every hook, starts late.
			w.Env = append(w.Env, "BASH_ENV="+w.Write("late", "sleep 0.4\n"), "SHELL=/bin/bash", "TERM=xterm",
				"CLAUDE_CODE_SHELL_PREFIX="+w.Script("prefix", `sleep 0.4; exec sh -c "$1"`))
			line := w.line()
			if strings.Contains(way, "SDK") {
				line = `echo '{"type":"user","message":{"role":"user","content":"go"}}' |
					claude --verbose --input-format stream-json --output-format stream-json -p`
			}
			if strings.Contains(way, "terminal") {
				w.Write("home/.claude.json", `{"hasCompletedOnboarding":true,"customApiKeyResponses":{"approved":["made-up"]},
					"projects":{"`+w.Dir+`":{"hasTrustDialogAccepted":true}}}`)
				line = `(until [ -e model-saw ]; do sleep 0.1; done; deadbolt kill --now job) & sleep 40 |
					script -qc "stty rows 40 cols 120; ` + host + ` go" screen >/dev/null`
			}
			r := w.launch("--agent", "job", "--deadline", "40s", "--tools", "Read", "--", "sh", "-c", line)
			r.StderrHas("is gated").Check(!w.Exists("marker") && strings.Contains(w.Read("model-saw"), "DeadBolt denied"), "want a denial")
		})
	}
}
