package acceptance_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// hookFakeAgent prints its arguments, and whether it was given the hook.
const hookFakeAgent = `echo "$*" ${CLAUDE_CODE_PLUGIN_DIRS:+hooked}`

// hookFakeGemini calls the hooks that it finds in its home, the second for a denied
// tool. It saves a login as the real one does, and goes on until it is told to end.
const hookFakeGemini = `
PATH=/usr/bin:/bin
set -e
cd "$GEMINI_CLI_HOME/.gemini"
cat settings.json >"$1/seen"
call() { sh -c "$(tr , '\n' <extensions/deadbolt/hooks/hooks.json | sed -n 's/.*"command":"\(.* hook '$1' .*\)"$/\1/p')"; }
echo '{}' | call alive
echo '{"tool_name":"run_shell_command"}' | call gemini >"$1/answer" 2>/dev/null || [ $? = 2 ]
echo fresh >login.new; mv login.new login
echo "$GEMINI_CLI_HOME" >"$1/stand-in"
until [ -e "$1/end" ]; do sleep 0.01; done`

func TestHookGoesToTheJobsThatNeedIt(t *testing.T) {
	t.Parallel()
	w := harness.New(t, harness.Unprivileged)
	claude, script := w.Script("bin/claude", hookFakeAgent), w.Script("job", hookFakeAgent)

	// No hook is heard, so nothing is said to be gated. A subcommand gets its own arguments.
	w.OK("run", "--tools", "Read", "--", claude, "daemon", "status").StdoutIs("daemon status hooked\n").StderrIs("")
	w.OK("run", "--tools", "Read", "--", script, "go").StdoutIs("go hooked\n").StderrIs("")
	w.OK("run", "--hooks", "codex", "--", script, "once").StdoutIs("once hooked\n").StderrIs("")
	w.OK("run", "--", "env", claude, "go").StdoutIs("go hooked\n")
	w.OK("run", "--", script, "go").StdoutIs("go\n")
	w.OK("run", "--hooks", "none", "--tools", "Read", "--", claude, "--bare").StdoutIs("--bare\n").StderrIs("")
	// A job that starts no agent needs no home.
	w.OK("run", "--tools", "Read", "--env", "HOME=/dev/null/none", "--", script, "go").StdoutIs("go\n").StderrIs("")
	for _, choice := range []string{"cursor", "vim"} {
		r := w.Run("run", "--hooks", choice, "--", script).StdoutIs("").StderrHas("--hooks", choice)
		r.Check(r.Status != 0, "want a refusal")
	}
}

func TestHookThatWouldBeOffRefusesTheLaunch(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	claude, codex := w.Script("bin/claude", hookFakeAgent), w.Script("bin/codex", hookFakeAgent)
	refused := func(cause string, args ...string) {
		t.Helper()
		w.Run(append([]string{"run"}, args...)...).Exits(125).StdoutIs("").StderrHas(cause, "--hooks none")
	}
	refused("--bare", "--tools", "Read", "--", claude, "--bare")
	refused("--disable hooks", "--max-calls", "5", "--", codex, "exec", "--disable", "hooks")
	refused("--bare", "--hooks", "claude", "--", claude, "--bare")
	refused("--bare", "--tools", "Read", "--", "deadbolt", "run", "--", claude, "--bare")
	w.OK("ensure", "--agent", "job")
	w.OK("policy", "--agent", "job", "--tools", "Read")
	refused("--bare", "--agent", "job", "--", claude, "--bare")

	// With nothing to enforce, the agent runs as it was asked to.
	w.OK("run", "--agent", "free", "--", claude, "--bare").StdoutHas("--bare").StderrHas("no tool call is gated", "--bare")

	w.Setenv("CLAUDE_CODE_SIMPLE", "1")
	refused("CLAUDE_CODE_SIMPLE", "--tools", "Read", "--", claude)
	w.OK("run", "--tools", "Read", "--", claude, "mcp", "list")
}

func TestHookOfANestedRunStandsInForTheUsersHome(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	const show = `echo $CLAUDE_CODE_PLUGIN_DIRS $CODEX_HOME $GEMINI_CLI_HOME`
	w.Setenv("CLAUDE_CODE_PLUGIN_DIRS", "/own")
	r := w.OK("run", "--tools", "Read", "--", "sh", "-c", show+"; deadbolt run -- sh -c '"+show+"'")
	outer, inner, _ := strings.Cut(r.Stdout, "\n")
	r.Check(outer+"\n" == inner && strings.HasPrefix(outer, "/own:"), "want the same folders twice, after the user's own plugin")
}

func TestHookFolderLosesNothing(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"plain", "killed", "guard lost", "detached", "cleared", "other user"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			// The agent's files belong to an ordinary user, whoever starts it.
			user := harness.New(t, harness.Unprivileged)
			job := user.Script("job", hookFakeGemini)
			user.Write("home/.gemini/settings.json", "{}\n")
			user.Write("home/.gemini/login", "stale\n")

			w, args := user, []string{"run", "--agent", "job", "--tools", "read_file"}
			switch way {
			case "detached":
				args = append(args, "--detach")
			case "cleared":
				args = append(args, "--clear-env", "--env", "HOME="+user.Home)
			case "other user":
				w = harness.New(t, harness.Root)
				args = append(args, "--user", strconv.Itoa(harness.Nobody), "--env", "HOME="+user.Home)
			}
			run := w.Start(append(args, "--", job, user.Dir)...)
			user.Await("stand-in")
			hookSays(t, "gemini", user.Read("answer"), "purpose_exceeded")
			if user.Read("seen") != "{}\n" {
				t.Fatalf("the agent does not have its home: it saw the settings %q", user.Read("seen"))
			}
			switch way {
			case "killed":
				w.OK("kill", "--now", "job")
			case "guard lost":
				run.Signal(syscall.SIGKILL)
			}
			user.Write("end", "")
			r := run.Wait()
			if way == "detached" || way == "guard lost" {
				harness.Until(t, "the login to be saved", func() bool { return user.Read("home/.gemini/login") == "fresh\n" })
			} else {
				r.StderrHas("every tool call of Gemini CLI is gated")
			}
			user.Sh(`cd home/.gemini && ls -A && cat login`).StdoutIs("login\nsettings.json\nfresh\n")
		})
	}
}

// idleClaude passes for Claude Code when it is started as node.
var idleClaude = harness.NewRole("/@anthropic-ai/claude-code/cli.js", func([]string) int {
	fmt.Println("up")
	time.Sleep(time.Minute)
	return 0
})

func TestALateLimitOnToolsStopsAnAgentThatHasNoHook(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	agent := w.Play(idleClaude)
	w.Sh(`ln -s "$1" node`, agent[0]).Exits(0)
	job := w.Script("job", "./node "+strings.Join(agent[1:], " "))
	launch := func(id string, flags ...string) *harness.Process {
		run := w.Start(slices.Concat([]string{"run", "--agent", id}, flags, []string{"--", job})...).Await("up")
		w.OK("policy", id, "--max-calls", "5")
		return run
	}
	chosen := launch("chosen", "--hooks", "none")
	launch("late").Wait().Exits(137).StderrHas("ungated", "came after its launch", "--hooks claude")
	w.OK("kill", "chosen")
	r := chosen.Wait()
	r.Check(!strings.Contains(r.Stderr, "ungated"), "a run without hooks was stopped")
}
