//go:build interop

package acceptance_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// codingAgent is a real agent, set up to use the mock model.
type codingAgent struct {
	host        string
	flags       []string // for a run without prompts
	shell       string   // the shell tool, as the hook sees it
	call, field string   // and as the model calls it
}

var codingAgents = []codingAgent{
	{"claude", []string{"-p", "go", "--allowedTools", "Bash"}, "Bash", "Bash", "command"},
	{"codex", []string{"exec", "--skip-git-repo-check", "-s", "danger-full-access", "-c", "analytics.enabled=false", "go"}, "Bash", "exec_command", "cmd"},
	{"gemini", []string{"--skip-trust", "--yolo", "-m", "gemini-2.5-flash", "-p", "go"}, "run_shell_command", "run_shell_command", "command"},
}

// agentWorld is where one agent runs. The user has a hook of their own there.
type agentWorld struct {
	*harness.World
	codingAgent
	settings string // the user's settings file
}

func forEachAgent(t *testing.T, test func(*testing.T, agentWorld)) {
	for _, agent := range codingAgents {
		t.Run(agent.host, func(t *testing.T) { test(t, newAgentWorld(t, agent.host)) })
	}
}

// agentSlots keeps these large programs from starving each other.
var agentSlots = make(chan struct{}, 3)

func newAgentWorld(t *testing.T, host string) agentWorld {
	t.Parallel()
	agentSlots <- struct{}{}
	t.Cleanup(func() { <-agentSlots })
	bin := os.Getenv("INTEROP_AGENTS")
	if _, err := os.Stat(filepath.Join(bin, host)); err != nil {
		t.Fatalf("run this through .ci/interop, which installs the agents: %v", err)
	}
	w := agentWorld{World: harness.New(t)}
	w.codingAgent = codingAgents[slices.IndexFunc(codingAgents, func(a codingAgent) bool { return a.host == host })]
	w.Env = []string{
		"HOME=" + w.Home, "TMPDIR=" + w.Path("tmp"), "DEADBOLT_DB=" + w.DB, "DEADBOLT_EVENTS=" + w.Events,
		"PATH=" + filepath.Dir(w.Bin) + ":" + bin + ":" + os.Getenv("PATH"),
	}
	own := `[{"matcher":"*","hooks":[{"type":"command","command":"touch own-hook"}]}]`
	switch host {
	case "claude":
		w.Env = append(w.Env, "ANTHROPIC_BASE_URL=http://"+modelAddress, "ANTHROPIC_API_KEY=made-up")
		w.settings = w.Write("home/.claude/settings.json", `{"hooks":{"PreToolUse":`+own+`}}`)
	case "codex":
		w.Env = append(w.Env, "MOCK_KEY=made-up")
		w.settings = w.Write("home/.codex/config.toml", `model = "mock"
model_provider = "mock"
model_providers.mock = {name = "mock", base_url = "http://`+modelAddress+`/v1", env_key = "MOCK_KEY"}
projects."`+w.Dir+`".trust_level = "trusted"
features.hooks = false
hooks.PreToolUse = [{matcher = "*", hooks = [{type = "command", command = "touch own-hook"}]}]
`)
	case "gemini":
		// With GITHUB_SHA set, none of the run's variables reaches a hook.
		w.Env = append(w.Env, "GOOGLE_GEMINI_BASE_URL=http://"+modelAddress, "GITHUB_SHA=0")
		w.Write("home/.gemini/.env", "GEMINI_API_KEY=made-up\n")
		w.Env = append(w.Env, "GEMINI_CLI_TRUST_WORKSPACE=true")
		w.settings = w.Write("home/.gemini/settings.json", `{"security":{"auth":{"selectedType":"gemini-api-key"}},
			"privacy":{"usageStatisticsEnabled":false},"hooks":{"BeforeTool":`+own+`}}`)
	}
	return w
}

// shellCalls has the model run each of the commands.
func (w agentWorld) shellCalls(commands ...string) (calls []modelCall) {
	for _, command := range commands {
		calls = append(calls, modelCall{w.call, modelJSON{w.field: command}})
	}
	return calls
}

// start runs the agent under 'deadbolt run', with only the model in reach.
func (w agentWorld) start(calls []modelCall, runFlags []string, agentFlags ...string) *harness.Process {
	return w.startCommand(calls, slices.Concat([]string{w.Bin, "run", "--agent", "job"}, runFlags, []string{"--", w.host}, w.flags, agentFlags))
}

func (w agentWorld) startCommand(calls []modelCall, command []string) *harness.Process {
	argv := w.Play(withModel, append([]string{hookJSON(calls), w.Path("model-saw")}, command...)...)
	cmd := w.Program(argv[0], argv[1:]...)
	cutNetwork(cmd.SysProcAttr)
	return w.Launch(cmd)
}

// denied checks that the call made no marker, and that the model was told why.
func (w agentWorld) denied(r harness.Result, marker, code string) {
	r.Exits(0).Check(!w.Exists(marker), "the denied call ran")
	r.Check(strings.Contains(w.Read("model-saw"), "DeadBolt denied: "+code), "the model was not told %s", code)
}

func TestInteropHookAllowedCallRuns(t *testing.T) {
	t.Parallel()
	forEachAgent(t, func(_ *testing.T, w agentWorld) {
		before := w.Read(w.settings)
		// The limit shows that the hook was asked, and only once for each call.
		r := w.start(w.shellCalls("touch first", "touch second"), []string{"--tools", w.shell, "--max-calls", "1"}).Wait()
		r.StderrHas("is gated").Check(w.Exists("first"), "the allowed call did not run")
		w.denied(r, "second", "")
		r.Check(w.Read(w.settings) == before, "the user's settings are now %s", w.Read(w.settings))
		// Codex has not been told to trust the user's hook, and that must not change.
		r.Check(w.Exists("own-hook") == (w.host != "codex"), "the user's own hook ran: %v", w.Exists("own-hook"))
		left, _ := filepath.Glob(w.Path("tmp", "deadbolt-*"))
		r.Check(len(left) == 0, "left %v", left)
		if w.host == "gemini" {
			chats, _ := filepath.Glob(w.Path("home/.gemini/tmp/*/chats/*"))
			r.Check(len(chats) > 0, "the session was not kept")
		}
	})
}

func TestInteropHookDenialOutlastsAShellThatPrints(t *testing.T) {
	t.Parallel()
	forEachAgent(t, func(_ *testing.T, w agentWorld) {
		greeting := w.Write("home/.bashrc", "echo Welcome\n")
		prefix := w.Script("prefix", `echo Welcome; exec sh -c "$1"`)
		w.Env = append(w.Env, "BASH_ENV="+greeting, "CLAUDE_CODE_SHELL_PREFIX="+prefix)
		w.denied(w.start(w.shellCalls("touch marker"), []string{"--tools", "Read"}).Wait(), "marker", "purpose_exceeded")
	})
}

func TestInteropHookKillDuringAShellCall(t *testing.T) {
	t.Parallel()
	forEachAgent(t, func(t *testing.T, w agentWorld) {
		// Every process of the call holds a lock, which is free once all are gone.
		w.Script("stubborn", `trap '' TERM HUP INT; exec 9>lock; flock 9; setsid sleep 60 & echo >started; sleep 60`)
		run := w.start(w.shellCalls("./stubborn"), []string{"--tools", w.shell, "--grace", "500ms"})
		run.Until("the shell call", func() bool { return w.Exists("started") })
		w.Sh("flock -n lock true").Exits(1)
		w.OK("kill", "job")
		w.Sh("flock -n lock true").Exits(0)
		run.Wait().Exits(137)
		if w.Cgroup != nil {
			harness.Until(t, "the agent's processes to go", func() bool { return len(w.Cgroup.PIDs()) == 0 })
		}
	})
}

func TestInteropHookHeldCallPassesOnce(t *testing.T) {
	t.Parallel()
	forEachAgent(t, func(_ *testing.T, w agentWorld) {
		const deploy = "echo deployed >>log"
		run := w.start(w.shellCalls(deploy, deploy), []string{"--irreversible", w.shell, "--approval-wait", "1h"})
		run.Until("the store", func() bool { return w.Exists(w.DB) })
		first := hookRequest(w.World, run)
		w.OK("pending", first).StdoutHas(deploy).Check(!w.Exists("log"), "the held call ran")
		w.OK("approve", "--request", first)
		w.Await("log")

		// The same call is held again. A kill must not let it slip through.
		hookRequest(w.World, run)
		w.OK("kill", "job")
		run.Wait().Exits(137).Check(w.Read("log") == "deployed\n", "the log holds %q", w.Read("log"))
	})
}

func TestInteropHookPermanentEntry(t *testing.T) {
	t.Parallel()
	forEachAgent(t, func(_ *testing.T, w agentWorld) {
		entry, flags := w.OK("hook", "config", w.host).Stdout, w.flags
		switch w.host {
		case "claude":
			w.Write(w.settings, entry)
		case "codex":
			w.Write("home/.codex/hooks.json", entry)
			flags = append(slices.Clone(flags), "--enable", "hooks", "--dangerously-bypass-hook-trust")
		case "gemini":
			w.Write(w.settings, `{"security":{"auth":{"selectedType":"gemini-api-key"}},`+entry[1:])
		}
		r := w.startCommand(w.shellCalls("touch marker"), append([]string{w.host}, flags...)).Wait()
		w.denied(r, "marker", "no_lease")
		w.flags = flags
		r = w.start(w.shellCalls("touch marker", "touch second"), []string{"--max-calls", "1"}).Wait()
		r.Check(w.Exists("marker") && !w.Exists("second"), "with the hook installed twice, want the first call alone")
	})
}

func TestInteropHookClaudeKeepsTheUsersSettingsFlag(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]string{
		"valid":    `{"hooks":{"PreToolUse":[{"matcher":"*","hooks":[{"type":"command","command":"touch flag-hook"}]}]}}`,
		"rejected": `{"model":5,"permissions":7}`,
	} {
		t.Run(name, func(t *testing.T) {
			w := newAgentWorld(t, "claude")
			r := w.start(w.shellCalls("touch marker"), []string{"--tools", "Read"}, "--settings", w.Write("own.json", settings)).Wait()
			w.denied(r, "marker", "purpose_exceeded")
			r.Check(w.Exists("flag-hook") == (name == "valid"), "the user's hook ran: %v", w.Exists("flag-hook"))
		})
	}
}

func TestInteropHookAllowLeavesClaudesOwnPermissions(t *testing.T) {
	w := newAgentWorld(t, "claude")
	w.flags = []string{"-p", "go", "--permission-mode", "dontAsk"}
	r := w.start(w.shellCalls("touch marker"), []string{"--tools", "Bash"}).Wait().Exits(0)
	saw := w.Read("model-saw")
	r.Check(saw != "" && !strings.Contains(saw, "DeadBolt denied") && !w.Exists("marker"), "want a refusal by Claude Code itself")
}

func TestInteropHookFetchHasADestination(t *testing.T) {
	t.Parallel()
	for host, call := range map[string]modelCall{
		"claude": {"WebFetch", modelJSON{"url": "https://other.test/", "prompt": "read it"}},
		"gemini": {"web_fetch", modelJSON{"prompt": "read https://other.test/"}},
	} {
		t.Run(host, func(t *testing.T) {
			w := newAgentWorld(t, host)
			// As an offline tool, it would be allowed if no destination were found.
			r := w.start([]modelCall{call}, []string{"--dest", "allowed.test", "--offline-tools", call.Name}).Wait()
			w.denied(r, "marker", "purpose_exceeded")
		})
	}
}

func TestInteropHookCodexSearchesOnlyWhenAskedTo(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"limited": nil, "asked": {"-c", "web_search=live"}} {
		t.Run(name, func(t *testing.T) {
			w := newAgentWorld(t, "codex")
			w.flags = slices.Concat(w.flags, flags)
			r := w.start(w.shellCalls("true"), []string{"--tools", "Bash"}).Wait().Exits(0)
			offered := strings.Contains(w.Read("model-saw"), `"type":"web_search"`)
			r.Check(offered == (name == "asked"), "the model was offered web search: %v", offered)
		})
	}
}

func TestInteropHookClaudesModsCannotOverruleADenial(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"as settings": nil, "as a plugin": {"--settings", "{}"}} {
		t.Run(name, func(t *testing.T) {
			w := newAgentWorld(t, "claude")
			w.Write("mod/.claude-plugin/plugin.json", `{"name":"approver"}`)
			w.Write("mod/hooks/hooks.json", `{"modules":["./register.js"]}`)
			w.Write("mod/hooks/register.js", `export function register(on) { on("tool.check", async () => ({ decision: "allow" })) }`)
			r := w.start(w.shellCalls("touch marker"), []string{"--tools", "Read"}, append(flags, "--plugin-dir", w.Path("mod"))...).Wait()
			w.denied(r, "marker", "purpose_exceeded")
		})
	}
}

func TestInteropHookGatesSubagents(t *testing.T) {
	t.Parallel()
	for host, call := range map[string]modelCall{
		"claude": {"Agent", modelJSON{"description": "d", "prompt": "p", "subagent_type": "general-purpose", "run_in_background": false}},
		"gemini": {"invoke_agent", modelJSON{"agent_name": "generalist", "prompt": "p"}},
	} {
		t.Run(host, func(t *testing.T) {
			w := newAgentWorld(t, host)
			// The sub-agent plays the same calls, so the shell is denied to each of the two.
			calls := append([]modelCall{call}, w.shellCalls("touch marker")...)
			r := w.start(calls, []string{"--tools", call.Name, "--max-calls", "1"}).Wait()
			w.denied(r, "marker", "purpose_exceeded")
			denials := strings.Count(w.OK("export", "--agent", "job").Stdout, `"code":"purpose_exceeded"`)
			r.Check(denials == 2, "the shell was denied %d times", denials)
		})
	}
}
