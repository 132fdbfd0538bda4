package agents_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
)

// words splits a command line at spaces; ␣ stands for a space inside a word.
func words(line string) []string {
	words := strings.Fields(line)
	for i := range words {
		words[i] = strings.ReplaceAll(words[i], "␣", " ")
	}
	return words
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
}

// launch makes a folder with the given files, where "home" is the user's home
// and "tmp" the temporary folder.
func launch(t *testing.T, line string, files map[string]string) agents.Launch {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "tmp", "other"), "")
	t.Setenv("TMPDIR", filepath.Join(dir, "tmp"))
	for name, content := range files {
		write(t, filepath.Join(dir, name), content)
	}
	return agents.Launch{Command: words(line), Dir: dir, Env: []string{"HOME=" + dir + "/home"}, Binary: "/bin/deadbolt", Ask: fakeCodex(nil)}
}

// fakeCodex lists the hook as trusted, after the replacements that vary returns
// for the command.
func fakeCodex(vary func(command string) []string) func([]string, string, func(io.Reader) error) error {
	return func(command []string, _ string, read func(io.Reader) error) error {
		output := "a wrapper's greeting\n" + `{"id":1,"result":{}}` + "\n" + fmt.Sprintf(
			`{"id":2,"result":{"data":[{"hooks":[{"key":"k","source":"sessionFlags","command":%q,"currentHash":"new","enabled":true,"trustStatus":"trusted"}]}]}}`,
			hook.Codex.Command("/bin/deadbolt"))
		if vary != nil {
			output = strings.NewReplacer(vary(strings.Join(command, " "))...).Replace(output)
		}
		return read(strings.NewReader(output))
	}
}

func TestCodexMustSayThatItWillRunTheHook(t *testing.T) {
	for cause, replace := range map[string][]string{
		`"modified"`:        {`"trusted"`, `"modified"`},
		`""`:                {"trustStatus", "renamed"},
		"enabled=false":     {"true", "false"},
		"drops the hook":    {"sessionFlags", "project"},
		"no such method":    {`2,"result"`, `2,"error":{"message":"no such method"},"x"`},
		"bad TOML":          {`"hooks":[`, `"errors":[{"message":"bad TOML"}],"x":[`},
		"unknown form":      {"data", "renamed"},
		"without an answer": {`"id":2`, `"id":3`},
	} {
		l := launch(t, "codex exec go", nil)
		l.Ask = fakeCodex(func(string) []string { return replace })
		_, err := agents.Install(hook.Codex, l)
		if off, ok := errors.AsType[*agents.OffError](err); !ok || !strings.Contains(off.Cause, cause) {
			t.Errorf("got %v, want %s", err, cause)
		}
	}
}

func TestCodexWithAnotherHashIsGivenItsOwn(t *testing.T) {
	const state = `hooks.state={"k"={enabled=true,trusted_hash="new"}}`
	l := launch(t, "codex exec go", nil)
	l.Ask = fakeCodex(func(command string) []string {
		if strings.Contains(command, state) {
			return nil
		}
		return []string{`"trusted"`, `"untrusted"`}
	})
	if plan, err := agents.Install(hook.Codex, l); err != nil || !slices.Contains(plan.Command, state) {
		t.Errorf("got %q, %v", plan.Command, err)
	}
}

func TestDetect(t *testing.T) {
	for line, want := range map[string]hook.Host{
		"claude -p codex":                       hook.Claude,
		"/opt/bin/codex exec go":                hook.Codex,
		"npx -y @google/gemini-cli@latest":      hook.Gemini,
		"npx -p @openai/codex codex":            hook.Codex,
		"pnpm dlx @openai/codex@0.177.4":        hook.Codex,
		"env -u A B=1 timeout -s INT 1h claude": hook.Claude,
		"node /usr/lib/gemini-cli/gemini.js":    hook.Gemini,
		"time env -C app stdbuf -o L claude":    hook.Claude,
		"grep claude notes":                     "",
		"timeout 5 grep claude notes":           "",
		"sh -c claude":                          "",
		"claudette":                             "",
		"env":                                   "",
		"":                                      "",
	} {
		if got := agents.Detect(words(line)); got != want {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

func TestFlagsGoRightAfterTheAgent(t *testing.T) {
	for _, line := range []string{
		"claude | -p go -- --bare",
		"npx -y @anthropic-ai/claude-code | -p claude",
		"./my-agent | -p go",
		"direnv exec . claude | -p go",
		"bash -e wrapper.sh | -p go",
		`sh -ec exec␣claude␣"$@" sh | -p go`,
	} {
		plan, err := agents.Install(hook.Claude, launch(t, strings.Replace(line, "|", "", 1), nil))
		at := slices.Index(words(line), "|")
		if err != nil || plan.Command[at] != "--settings" || plan.Scratch != "" ||
			!slices.Equal(slices.Replace(plan.Command, at, at+6, "|"), words(line)) {
			t.Errorf("%q: got %q, %v", line, plan.Command, err)
		}
	}
}

func TestWhatSwitchesTheHookOff(t *testing.T) {
	const claudeFile, geminiFile = "home/.claude/settings.json", "home/.gemini/settings.json"
	for _, c := range []struct {
		host                hook.Host
		line, file, content string
		cause               string // empty if the hook stays on
	}{
		{host: hook.Claude, line: "claude -p go --bare", cause: "--bare"},
		{host: hook.Claude, line: "claude --safe-mode", cause: "--safe-mode"},
		{host: hook.Claude, line: "claude --bg go", cause: "--bg"},
		{host: hook.Claude, line: "claude --model opus attach 7c5d", cause: "attach"},
		{host: hook.Claude, line: "claude --add-dir agents -p go"},
		{host: hook.Claude, line: "claude --teammate-mode=tmux", cause: "--teammate-mode"},
		{hook.Claude, "env -C app claude --settings {}", "app/.claude/settings.json", `{"disableAllHooks":true}`, "app/.claude"},
		{host: hook.Claude, line: "env CLAUDE_CODE_SIMPLE=TRUE claude", cause: "CLAUDE_CODE_SIMPLE"},
		{host: hook.Claude, line: "env CLAUDE_CODE_SAFE_MODE=0 claude"},
		{host: hook.Claude, line: "sh -c claude␣-p␣go", cause: `"$@"`},
		{host: hook.Claude, line: `claude --settings={"disableAllHooks":true}`, cause: "disableAllHooks in --settings"},
		{hook.Claude, "claude --settings s.json", "s.json", "\ufeff{\r\n \"env\": {\"CLAUDE_CODE_SIMPLE\": 1}\r\n}", "env.CLAUDE_CODE_SIMPLE"},
		{host: hook.Claude, line: `claude --managed-settings {"allowManagedHooksOnly":true}`, cause: "allowManagedHooksOnly"},
		{host: hook.Claude, line: `claude --managed-settings {"strictPluginOnlyCustomization":["hooks"]}`, cause: "strictPlugin"},
		{host: hook.Claude, line: `claude --managed-settings {"strictPluginOnlyCustomization":["skills"]}`},
		{hook.Claude, "claude --settings {}", "home/.claude.json", `{"env":{"CLAUDE_CODE_SAFE_MODE":"1"}}`, ".claude.json"},
		{hook.Claude, "claude --settings s.json", "s.json", "\xff\xfe{\x00}\x00", "not valid JSON in UTF-8"},
		{hook.Claude, "claude --settings s.json", "s.json", "\r\n", ""},
		{hook.Claude, "claude --settings {}", claudeFile, `{"disableAllHooks":true}`, claudeFile},
		{hook.Claude, "claude", claudeFile, `{"disableAllHooks":true}`, ""}, // ours outranks it
		{hook.Claude, "claude --settings s.json", "s.json", `{"disableAllHooks":false}`, ""},

		{host: hook.Codex, line: "codex exec --disable hooks", cause: "--disable hooks"},
		{host: hook.Codex, line: "codex --disable=codex_hooks", cause: "codex_hooks"},
		{host: hook.Codex, line: "codex exec -c hooks.PreToolUse=[]", cause: "hooks.PreToolUse"},
		{host: hook.Codex, line: "codex -chooks={}", cause: "-c hooks"},
		{host: hook.Codex, line: "codex -c=hooks.state.x.enabled=false", cause: "hooks.state"},
		{host: hook.Codex, line: "codex --config=features.hooks␣=␣false", cause: "features.hooks"},
		{host: hook.Codex, line: "codex --remote unix://", cause: "--remote"},
		{host: hook.Codex, line: "codex -m big cloud", cause: "cloud"},
		{host: hook.Codex, line: "codex -C agents exec queue"},
		{host: hook.Codex, line: "codex -c features.hooks=true -c hooks.Stop=[] --disable apps exec hooks=off"},

		{host: hook.Gemini, line: "gemini -ys", cause: "--sandbox"},
		{host: hook.Gemini, line: "env GEMINI_SANDBOX=docker gemini", cause: "GEMINI_SANDBOX"},
		{host: hook.Gemini, line: "env GEMINI_CLI_HOME=/x gemini", cause: "GEMINI_CLI_HOME"},
		{host: hook.Gemini, line: "env -i gemini", cause: "-i"},
		{host: hook.Gemini, line: "gemini --acp", cause: "--acp"},
		{host: hook.Gemini, line: "env PATH=/nowhere /opt/gemini", cause: "bash"},
		{hook.Gemini, "gemini", "home/.gemini/.env", "A=1\nexport GEMINI_SANDBOX = \"docker\"\r\n", "GEMINI_SANDBOX in"},
		{hook.Gemini, "gemini", ".env", "# GEMINI_SANDBOX=docker\nGEMINI_SANDBOX=false\nGEMINI_SANDBOX_IMAGE=x", ""},
		{host: hook.Gemini, line: "gemini --sandbox=false --skip-trust -p -s␣is␣short"},
		{hook.Gemini, "gemini", geminiFile, "{\"u\":\"a://\\\"\", // why\n/* so */\"hooksConfig\":{\"enabled\":false}}", "hooksConfig.enabled"},
		{hook.Gemini, "gemini", ".gemini/settings.json", `{"hooksConfig":{"disabled":["x","deadbolt"]}}`, "hooksConfig.disabled"},
		{hook.Gemini, "gemini", geminiFile, `{"security":{"allowedExtensions":["^ours"]}}`, "allowedExtensions"},
		{hook.Gemini, "gemini", geminiFile, `{"tools":{"sandbox":"docker"}}`, "tools.sandbox"},
		{hook.Gemini, "gemini", geminiFile, `{"hooksConfig":{"enabled":true,"disabled":["x"]},"security":{"allowedExtensions":[]}}`, ""},
	} {
		files := map[string]string{}
		if c.file != "" {
			files[c.file] = c.content
		}
		l := launch(t, c.line, files)
		_, err := agents.Install(c.host, l)
		off, isOff := errors.AsType[*agents.OffError](err)
		if c.cause == "" && err != nil || c.cause != "" && (!isOff || !strings.Contains(off.Cause, c.cause)) {
			t.Errorf("%q with %q: got %v, want %q", c.line, c.content, err, c.cause)
		}
		if left, _ := os.ReadDir(filepath.Join(l.Dir, "tmp")); err != nil && len(left) > 1 {
			t.Errorf("%q: a refusal left %v", c.line, left)
		}
	}
}

func TestSettingsAtTheTopOfTheRepositoryCount(t *testing.T) {
	for line, host := range map[string]hook.Host{
		"env -C main/sub claude --settings {}": hook.Claude,
		"env -C linked claude --settings {}":   hook.Claude,
		"env -C main/sub gemini --worktree":    hook.Gemini,
	} {
		_, err := agents.Install(host, launch(t, line, map[string]string{
			"main/.git/HEAD": "", "main/sub/file": "", "linked/.git": "gitdir: ../main/.git/worktrees/linked\n",
			"main/.claude/settings.local.json": `{"disableAllHooks":true}`,
			"main/.gemini/settings.json":       `{"hooksConfig":{"enabled":false}}`,
		}))
		if !errors.As(err, new(*agents.OffError)) {
			t.Errorf("%q: got %v", line, err)
		}
	}
}

func TestOurExtensionJoinsAListOnlyIfThereIsOne(t *testing.T) {
	for line, want := range map[string]bool{
		"gemini -e none": true, "gemini -ye a": true, "gemini --extensions=a,b": true,
		"gemini -p -e␣is␣short": false, "gemini --resume": false, "gemini -- -e": false,
	} {
		plan, err := agents.Install(hook.Gemini, launch(t, line, nil))
		if got := slices.Contains(plan.Command, "--extensions="+filepath.Base(plan.Scratch)); err != nil || got != want {
			t.Errorf("%q: got %q, %v", line, plan.Command, err)
		}
	}
}

func TestTheStandInHomeLosesNothing(t *testing.T) {
	l := launch(t, "gemini", map[string]string{
		"home/.env": "key", "home/.gemini/login": "old", "home/.gemini/raced": "old", "home/.gemini/extensions/mine/x": "mine",
	})
	plan, err := agents.Install(hook.Gemini, l)
	if err != nil {
		t.Fatal(err)
	}
	holds := func(dir string, want map[string]string) {
		t.Helper()
		for name, want := range want {
			if got, err := os.ReadFile(filepath.Join(dir, name)); string(got) != want {
				t.Errorf("%s holds %q, %v; want %q", name, got, err, want)
			}
		}
	}
	realHome := plan.Finally[len(plan.Finally)-1]
	holds(plan.Scratch, map[string]string{".env": "key", ".gemini/login": "old", ".gemini/extensions/mine/x": "mine"})

	// The agent saves by renaming, while another session saves the same file later.
	for _, name := range []string{"login", "raced", "tmp/chat"} {
		path := filepath.Join(plan.Scratch, ".gemini", name)
		write(t, path+".new", "new")
		err = errors.Join(err, os.Rename(path+".new", path))
	}
	err = errors.Join(err,
		os.Chtimes(filepath.Join(realHome, ".gemini/raced"), time.Time{}, time.Now().Add(time.Hour)),
		os.Symlink(filepath.Join(plan.Scratch, ".gemini/tmp/chat"), filepath.Join(plan.Scratch, ".gemini/latest")),
		os.Remove(filepath.Join(plan.Scratch, ".env")),
		agents.SaveBack(plan.Scratch, realHome),
		os.RemoveAll(plan.Scratch))
	if err != nil {
		t.Fatal(err)
	}
	holds(realHome, map[string]string{
		".env": "key", ".gemini/login": "new", ".gemini/raced": "old", ".gemini/tmp/chat": "new", ".gemini/latest": "new",
	})
	if left, _ := os.ReadDir(filepath.Join(realHome, ".gemini/extensions")); len(left) != 1 {
		t.Errorf("the user's extensions are now %v", left)
	}
}
