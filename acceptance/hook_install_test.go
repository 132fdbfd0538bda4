package acceptance_test

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// hookFakeAgent prints its arguments, one a line.
const hookFakeAgent = `printf '%s\n' "$@"`

// hookFakeCodex also says, when asked, that it trusts the hook.
const hookFakeCodex = `case "$*" in *app-server*)
	command=$(echo "$4" | sed 's/.*command=\("[^"]*"\).*/\1/')
	echo '{"id":2,"result":{"data":[{"hooks":[{"source":"sessionFlags","command":'"$command"',"enabled":true,"trustStatus":"trusted"}]}]}}'
	exit
esac
` + hookFakeAgent

// hookFakeGemini calls the hook that it finds in its home for a denied tool,
// saves a login as the real one does, and goes on until it is told to end.
const hookFakeGemini = `
PATH=/usr/bin:/bin
set -e
cd "$GEMINI_CLI_HOME/.gemini"
cat settings.json >"$1/seen"
command=$(sed 's/.*"command":"\([^"]*\)".*/\1/' extensions/*/hooks/hooks.json)
echo '{"tool_name":"run_shell_command"}' | sh -c "$command" >"$1/answer" 2>/dev/null || [ $? = 2 ]
echo fresh >login.new; mv login.new login
echo "$GEMINI_CLI_HOME" >"$1/stand-in"
until [ -e "$1/end" ]; do sleep 0.01; done`

func TestHookIsInstalledForOneLaunch(t *testing.T) {
	t.Parallel()
	w := harness.New(t, harness.Unprivileged)
	claude, renamed := w.Script("bin/claude", hookFakeAgent), w.Script("bin/assistant", hookFakeCodex)

	r := w.OK("run", "--tools", "Read", "--", claude, "-p", "go").StderrIs("deadbolt: every tool call of Claude Code is gated\n")
	args := strings.Split(strings.TrimSpace(r.Stdout), "\n")
	r.Check(args[0] == "--settings" && args[len(args)-1] == "go", "want --settings before the user's flags")
	// Claude Code runs a hook once if it is also installed permanently, provided that the two are the same.
	r.Check(hookCommand(t, "claude", args[1]) == hookCommand(t, "claude", w.OK("hook", "config", "claude").Stdout), "want the permanent command")

	w.OK("run", "--quiet", "--", claude).StdoutHas("hook claude").StderrIs("")
	w.OK("run", "--hooks", "none", "--tools", "Read", "--", claude, "--bare").StdoutIs("--bare\n").StderrIs("")
	w.OK("run", "--tools", "Read", "--", renamed, "go").StdoutIs("go\n").StderrIs("")
	w.OK("run", "--hooks", "codex", "--", renamed, "exec").StdoutHas("hook codex", "trusted_hash").StderrHas("Codex is gated")
	for _, choice := range []string{"cursor", "vim"} {
		r := w.Run("run", "--hooks", choice, "--", renamed).StdoutIs("").StderrHas("--hooks", choice)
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
	refused("too old", "--tools", "Read", "--", w.Script("old/codex", "echo too old >&2; exit 1"))
	refused("--bare", "--hooks", "claude", "--", claude, "--bare")
	refused("--bare", "--tools", "Read", "--", "deadbolt", "run", "--", claude, "--bare")
	w.OK("ensure", "--agent", "job")
	w.OK("policy", "--agent", "job", "--tools", "Read")
	refused("--bare", "--agent", "job", "--", claude, "--bare")

	// With nothing to enforce, the agent runs as it was asked to.
	w.OK("run", "--agent", "free", "--", claude, "--bare").StdoutIs("--bare\n").StderrHas("no tool call is gated", "--bare")

	w.Setenv("CLAUDE_CODE_SIMPLE", "1")
	refused("CLAUDE_CODE_SIMPLE", "--tools", "Read", "--", claude)
	w.OK("run", "--tools", "Read", "--clear-env", "--", claude).StdoutHas("hook claude")
}

func TestHookCheckOfCodexIsARunLikeAnyOther(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	// The check does not end with its input, and leaves a process that holds a lock.
	codex := w.Script("bin/codex", `echo >>starts; (`+hookFakeCodex+`)
		case "$*" in *app-server*) exec 9>lock; flock 9; sleep 60 & wait;; esac
		flock -n lock echo free`)
	w.OK("run", "--tools", "Read", "--", codex, "exec").StdoutHas("free")
	w.OK("halt")
	w.Run("run", "--", codex, "exec").Exits(125).StderrHas("halt").Check(w.Read("starts") == "\n\n", "it started during a halt")
}

func TestHookFilesOfALaunchThatFailsAreRemoved(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	gemini := w.Script("bin/gemini", "")
	w.OK("run", "--agent", "used", "--", gemini)
	w.Run("run", "--agent", "used", "--", gemini).Exits(125)
	w.Run("run", "--", "./missing/gemini").Exits(127)
	w.Run("run", "--", "./missing/codex").Exits(127)
	w.Sh("ls -A tmp").Exits(0).StdoutIs("")
}

func TestHookFilesLastAsLongAsTheRun(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"plain", "killed", "guard lost", "detached", "cleared", "other user", "job file"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			// The agent's files belong to an ordinary user, whoever starts it.
			user := harness.New(t, harness.Unprivileged)
			gemini := user.Script("bin/gemini", hookFakeGemini)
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
			args = append(args, "--", gemini, user.Dir)
			if way == "job file" {
				job := "command = " + hookJSON([]string{gemini, user.Dir}) + "\ntools = [\"read_file\"]\n"
				args = []string{"run", "--agent", "job", "--file", w.Write("job.toml", job)}
			}
			run := w.Start(args...)
			if way == "detached" {
				run.Wait().Exits(0)
			} else {
				run.Until("the agent to start", func() bool { return user.Exists("stand-in") })
			}

			standIn := user.Await("stand-in")
			hookSays(t, "gemini", user.Read("answer"), "purpose_exceeded")
			if !w.Exists(standIn) || user.Read("seen") != "{}\n" {
				t.Fatalf("the agent does not have its home: it saw the settings %q", user.Read("seen"))
			}
			switch way {
			case "killed":
				w.OK("kill", "--now", "job")
			case "guard lost":
				run.Signal(syscall.SIGKILL)
			}
			user.Write("end", "")
			if run.Wait(); way == "detached" || way == "guard lost" {
				harness.Until(t, "the stand-in home to go", func() bool { return !w.Exists(standIn) })
			}
			if w.Exists(standIn) {
				t.Errorf("%s is left", standIn)
			}
			user.Sh(`cd home/.gemini && ls -A && cat login`).StdoutIs("login\nsettings.json\nfresh\n")
		})
	}
}
