package supervisor_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
)

// fakeGemini calls the hook that it finds in its home for two tools, and saves a login.
const fakeGemini = `
cd "$GEMINI_CLI_HOME/.gemini"
find_hook() { tr , '\n' <extensions/deadbolt/hooks/hooks.json | sed -n 's/.*"command":"\(.* hook '$1' .*\)"$/\1/p'; }
sh -c "$(find_hook alive)" </dev/null
hook=$(find_hook gemini)
for tool in read_file run_shell_command; do
	echo '{"tool_name":"'$tool'"}' | sh -c "$hook" >answer 2>&1
	echo "$tool $? $(grep -o -m1 purpose_exceeded answer)"
done >login`

// The test binary is the program that embeds the supervisor, and its main knows nothing of hooks.
func TestAnEmbedderGetsGatedAgents(t *testing.T) {
	cfg := config(t, "")
	home := t.TempDir()
	script := filepath.Join(home, "agent")
	must(t, os.WriteFile(script, []byte(fakeGemini), 0o600))
	cfg.Command, cfg.Hooks = []string{"sh", script}, hook.Gemini
	cfg.Env = []string{"HOME=" + home, "PATH=/usr/bin:/bin"}
	cfg.Policy.Tools = []string{"read_file"}
	var notice string
	cfg.Notice = func(line string) { notice = line }

	report, err := supervisor.Run(t.Context(), cfg)
	if err != nil || report.ExitCode != 0 || len(report.Errors) > 0 || !strings.Contains(notice, "Gemini CLI is gated") {
		t.Fatalf("got %+v, %v and the notice %q", report, err, notice)
	}
	saved, err := os.ReadFile(filepath.Join(home, ".gemini", "login"))
	if want := "read_file 0 \nrun_shell_command 2 purpose_exceeded\n"; string(saved) != want {
		t.Errorf("the real home has %q, %v; want %q", saved, err, want)
	}
}

func TestAnEmbedderIsRefusedALimitOnNoTool(t *testing.T) {
	cfg := config(t, "")
	cfg.Command, cfg.Policy.Irreversible = []string{"./claude"}, []string{"bash"}
	if _, err := supervisor.Run(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), `"Bash"`) {
		t.Errorf("got %v, want the nearest name", err)
	}
}
