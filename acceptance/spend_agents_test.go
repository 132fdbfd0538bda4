package acceptance_test

import (
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// withEchoingAgents puts programs on PATH that bear the agents' names, and print what they are given.
func withEchoingAgents(t *testing.T) *harness.World {
	w := harness.New(t)
	for _, name := range []string{"claude", "codex", "gemini"} {
		w.Script("agents/"+name, `echo "started $ANTHROPIC_BASE_URL $*"`)
	}
	for _, pair := range w.Env {
		if path, ok := strings.CutPrefix(pair, "PATH="); ok {
			defer w.Setenv("PATH", w.Path("agents")+":"+path)
		}
	}
	return w
}

func TestAgentThatCannotBeMeteredIsNotStarted(t *testing.T) {
	t.Parallel()
	w := withEchoingAgents(t)
	w.Setenv("CLAUDE_CODE_USE_BEDROCK", "1")
	const cause = "Claude Code cannot be metered because of the variable CLAUDE_CODE_USE_BEDROCK"
	w.Run("run", "--spend-cap", "5", "--", "claude", "-p", "go").Exits(125).StdoutIs("").StderrHas(cause, "--meter off")
	w.Run("run", "--spend-cap", "5", "--", "sh", "-c", "claude -p go").Exits(126).StdoutIs("").StderrHas(cause, "--meter off")
	w.OK("run", "--spend-cap", "5", "--", "sh", "-c", "claude --version && codex exec go").StdoutHas("--version", "exec go")
	w.OK("run", "--name", "off", "--spend-cap", "5", "--meter", "off", "--", "claude", "-p", "go").StdoutHas("-p go")
	w.OK("report", "off").StdoutHas("spend not metered")
}

func TestAddressThatAScriptGivesAnAgentIsMetered(t *testing.T) {
	t.Parallel()
	w := withEchoingAgents(t)
	w.Mkdir("home/.codex")
	w.Mkdir("home/.gemini")
	w.Write("repo/.claude/settings.json", `{"env":{"ANTHROPIC_BASE_URL":"https://gateway.test"}}`)
	for script, want := range map[string]string{
		`ANTHROPIC_BASE_URL=https://gateway.test claude -p 'a b'`:          "started http://127.0.0.1:",
		`cd repo && deadbolt run -- ../agents/claude -p go`:                `--settings {"env":{"ANTHROPIC_BASE_URL":"http://127.0.0.1:`,
		`codex exec -c openai_base_url=https://gateway.test -- go | cat -`: `-c openai_base_url="http://127.0.0.1:`,

		`echo 'openai_base_url="https://late.test"' >~/.codex/config.toml; codex`:                        `-c openai_base_url=`,
		`echo '{"late":1}' >~/.gemini/settings.json; gemini; cat $GEMINI_CLI_HOME/.gemini/settings.json`: `"late"`,
	} {
		w.OK("run", "--spend-cap", "5", "--", "sh", "-c", script).StdoutHas(want)
	}
}
