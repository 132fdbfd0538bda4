package agents

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// syncedHome returns a setup for a new home that holds the files.
func syncedHome(t *testing.T, files map[string]string) (s *Setup, home string) {
	home = resolved(t.TempDir())
	for name, text := range files {
		must(t, keep(filepath.Join(home, name), strings.ReplaceAll(text, "HOME", home)))
	}
	s, err := NewSetup([]string{"HOME=" + home}, home, true)
	must(t, errors.Join(err, s.Sync()))
	return s, home
}

func wantText(t *testing.T, path, want string) {
	t.Helper()
	if got := readSmall(path); got != want {
		t.Errorf("%s holds %q, want %q", path, got, want)
	}
}

func TestWhatAnAgentSavesMovesHome(t *testing.T) {
	t.Parallel()
	s, home := syncedHome(t, map[string]string{
		".gemini/login": "old", ".gemini/both": "old", ".gemini/gone": "old", "dotfiles/settings": "old",
	})
	own, standIn := filepath.Join(home, geminiDir), filepath.Join(s.Home(hook.Gemini), geminiDir)
	must(t, errors.Join(
		os.Symlink("../dotfiles/settings", own+"/settings.json"), os.Remove(own+"/gone"), keep(own+"/later", "user's"),
		os.Chtimes(own+"/both", time.Time{}, time.Now().Add(time.Hour)),
		keep(standIn+"/login", "new"), keep(standIn+"/both", "new"), keep(standIn+"/settings.json", "new"),
		keep(standIn+"/tmp/chats/1", "new"), keep(standIn+"/extensions/other/file", "new"), s.Sync(),
	))
	for name, want := range map[string]string{
		"login": "new", "both": "old", "gone": "", "later": "user's", "settings.json": "new",
		"tmp/chats/1": "new", "extensions/other/file": "new",
	} {
		wantText(t, filepath.Join(own, name), want)
		wantText(t, filepath.Join(standIn, name), want)
	}
	wantText(t, home+"/dotfiles/settings", "new")
	wantText(t, filepath.Join(home, geminiExtension, "gemini-extension.json"), "")

	// A logout outside a run is not undone by the next one.
	must(t, errors.Join(os.Remove(own+"/login"), s.Sync()))
	wantText(t, standIn+"/login", "")
}

func TestSyncedSeesEachChangeAndMakesNone(t *testing.T) {
	t.Parallel()
	s, home := syncedHome(t, map[string]string{".gemini/gone": "old", ".codex/config.toml": "a = 1\n"})
	gemini, codex := filepath.Join(s.Home(hook.Gemini), geminiDir), s.Home(hook.Codex)
	for name, change := range map[string]func() error{
		"a saved file":    func() error { return keep(gemini+"/login", "new") },
		"a saved folder":  func() error { return os.Mkdir(gemini+"/chats", 0o700) },
		"a user's file":   func() error { return keep(home+"/.codex/later", "new") },
		"a deleted file":  func() error { return os.Remove(home + "/.gemini/gone") },
		"edited settings": func() error { return keep(codex+"/"+codexConfig, readSmall(codex+"/"+codexConfig)+"[tui]\n") },
		"a removed hook":  func() error { return os.RemoveAll(s.Home(hook.Claude)) },
		"a removed home":  func() error { return os.RemoveAll(codex) },
	} {
		must(t, change())
		if first, second := s.Synced(), s.Synced(); first || second {
			t.Errorf("after %s it counts as synced: %v, then %v", name, first, second)
		}
		must(t, s.Sync())
		if !s.Synced() {
			t.Errorf("after %s and a sync it is not synced", name)
		}
	}
}

func TestAConfinedClaudeLeavesNoHomeWithOnlyBackups(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	env := []string{"HOME=" + home}
	_, err := States(env, home)[0].Confine(env, home)
	must(t, err)
	wantText(t, home+"/.claude.json", "{}\n")
}

func TestCodexsSettingsAreOverriddenAndGivenBack(t *testing.T) {
	t.Parallel()
	for name, own := range map[string]string{
		"none":         "",
		"dotted":       "features.hooks = false # why\nweb_search = 'live'\n",
		"table":        "# mine\r\nmodel = 'm'\r\n[ features ] # c\r\n\"hooks\" = false\r\n[other]\r\nweb_search = 1\r\n",
		"subtable":     "[features.more]\nhooks = false\n",
		"long string":  "text = '''\n[features]\nweb_search = 1\n'''\n",
		"nested lists": "list = [\n  ['a'],\n]\nweb_search = 'live'\n",
		"own hooks":    "hooks.PreToolUse = []\n[hooks.state.\"HOME/.codex/config.toml:pre_tool_use:0:0\"]\ntrusted_hash = 'h'\n",
	} {
		t.Run(name, func(t *testing.T) {
			s, home := syncedHome(t, map[string]string{".codex/config.toml": own})
			own, derived := strings.ReplaceAll(own, "HOME", home), filepath.Join(s.Home(hook.Codex), codexConfig)
			var got struct {
				Search   string `toml:"web_search"`
				Features struct{ Hooks bool }
				Hooks    struct{ State map[string]any }
			}
			must(t, toml.Unmarshal([]byte(readSmall(derived)), &got))
			if got.Search != "disabled" || !got.Features.Hooks || len(got.Hooks.State) < 2 {
				t.Errorf("Codex would read %+v", got)
			}
			for key := range got.Hooks.State {
				if !strings.HasPrefix(key, s.Home(hook.Codex)) {
					t.Errorf("the trust in %s would be lost", key)
				}
			}
			const added = "[mcp_servers.new]\n"
			must(t, errors.Join(keep(derived, readSmall(derived)+added), s.Sync()))
			wantText(t, filepath.Join(s.CodexHome, codexConfig), own+added)
		})
	}
}

func TestCodexsSettingsChangedOnBothSidesAreBothKept(t *testing.T) {
	t.Parallel()
	s, _ := syncedHome(t, nil)
	own, derived := filepath.Join(s.CodexHome, codexConfig), filepath.Join(s.Home(hook.Codex), codexConfig)
	must(t, errors.Join(keep(own, "user = 1\n"), keep(derived, readSmall(derived)+"[agent]\n"), s.Sync()))
	wantText(t, own, "user = 1\n")
	beside, _ := filepath.Glob(own + ".deadbolt-*")
	wantText(t, strings.Join(beside, ""), "[agent]\n")
}

func TestCheckNamesWhatTurnsTheHookOff(t *testing.T) {
	t.Parallel()
	const disabled = `{"disableAllHooks":true}`
	for _, c := range []struct{ line, file, text, cause string }{
		{line: "claude -p go"},
		{line: "claude -p -- --bare"},
		{line: "claude --bare mcp list", cause: "--bare"}, // mcp may be the flag's value
		{line: "claude --teammate-mode=tmux", cause: "tmux"},
		{line: "claude attach x", cause: "attach"},
		{"claude", ".claude/settings.json", "\ufeff" + disabled, "disableAllHooks"},
		{"claude mcp list", ".claude/settings.json", disabled, ""},
		{`claude --settings {"disableAllHooks":false}`, ".claude/settings.json", disabled, ""},
		{"claude --setting-sources user", "work/.claude/settings.json", disabled, ""},
		{"claude", "work/.claude/settings.local.json", `{"env":{"CLAUDE_CODE_SIMPLE":"1"}}`, "CLAUDE_CODE_SIMPLE"},
		{line: "codex exec -c features.hooks=true go"},
		{line: "codex exec -cfeatures.hooks=false go", cause: "features.hooks"},
		{line: "codex exec --ignore-user-config go", cause: "--ignore-user-config"},
		{"codex -p quiet", ".codex/quiet.config.toml", "[features]\nhooks = false\n", "quiet.config.toml"},
		{line: "gemini -e mine,deadbolt"},
		{line: "gemini -ye none", cause: "extensions"},
		{line: "node --flag gemini.js --acp", cause: "--acp"},
		{line: "gemini -s", cause: "--sandbox"},
		{"gemini", "work/.env", "export GEMINI_SANDBOX=docker", "GEMINI_SANDBOX"},
		{"gemini", ".gemini/settings.json", `/* off */ {"hooksConfig":{"disabled":["deadbolt"]}}`, "hooksConfig.disabled"},
		{"gemini", ".gemini/settings.json", `{"hooksConfig":`, "not valid JSON"},
	} {
		home, args := t.TempDir(), strings.Fields(c.line)
		must(t, replace(home+"/bin/bash", strings.NewReader(""), 0o700))
		if c.file != "" {
			must(t, keep(filepath.Join(home, c.file), c.text))
		}
		env := []string{"HOME=" + home, "PATH=" + home + "/bin"}
		err := Check(Named(args[scriptAt(args)]), procgroup.Program{Args: args, Env: env, Dir: home + "/work"})
		if (err == nil) != (c.cause == "") || err != nil && !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s with %s: got %v, want the cause %q", c.line, c.text, err, c.cause)
		}
	}
}

func TestALookalikeIsNoAgent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	large, small, bundle := dir+"/large", dir+"/gemini", dir+"/gemini-cli/bundle/gemini.js"
	must(t, errors.Join(keep(large, "x"), os.Truncate(large, minAgentSize), keep(small, "x"), keep(bundle, "x")))
	for _, c := range []struct {
		file, line string
		want       hook.Host
	}{
		{large, "claude -p go", hook.Claude},
		{large, "/home/u/.local/share/claude/versions/2.1.0", hook.Claude},
		{large, "node --max-old-space-size=1 " + bundle, hook.Gemini},
		{small, "claude", ""},
		{large, "rg claude", ""},
		{large, "node " + small, ""},
		{large, "node codex.js", ""},
		{large, "node", ""},
	} {
		if got := recognize(procgroup.Program{File: c.file, Args: strings.Fields(c.line)}); got != c.want {
			t.Errorf("%s is taken for %q, want %q", c.line, got, c.want)
		}
	}
}

func TestClaudesAnswerAboutAKeyHoldsForItsPlaceholder(t *testing.T) {
	state := State{Host: hook.Claude, Dir: t.TempDir()}
	path := filepath.Join(state.Dir, ".claude.json")
	must(t, keep(path, `{"a":1.0,"customApiKeyResponses":{"approved":["12345678901234567890"],"rejected":["old"]}}`))
	for _, c := range []struct{ key, answers string }{
		{"unknown", `{"approved":["12345678901234567890"],"rejected":["old"]}`},
		{"sk-12345678901234567890", `{"approved":["12345678901234567890","placeholder"],"rejected":["old"]}`},
		{"old", `{"approved":["12345678901234567890"],"rejected":["old","placeholder"]}`},
	} {
		must(t, state.KeepAnswer([]string{"ANTHROPIC_API_KEY=placeholder"}, map[string]string{"ANTHROPIC_API_KEY": c.key}))
		if got := readSmall(path); got != `{"a":1.0,"customApiKeyResponses":`+c.answers+`}` {
			t.Errorf("with the key %s: %s", c.key, got)
		}
	}
}
