package agents

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

const testMeter = "127.0.0.1:1"

func testRoute(_ hook.Host, upstream string) (string, error) {
	_, rest, ok := strings.Cut(upstream, "://")
	if !ok {
		return "", errors.New("no URL")
	}
	return "http://" + testMeter + "/" + rest, nil
}

// meteredJob returns a synced setup, and its job's environment. The files are under the
// home, whose folder "work" is the job's.
func meteredJob(t *testing.T, files map[string]string, env ...string) (s *Setup, job launch) {
	home := resolved(t.TempDir())
	for name, text := range files {
		if err := keep(filepath.Join(home, name), strings.ReplaceAll(text, "HOME", home)); err != nil {
			t.Fatal(err)
		}
	}
	job = launch{env: append([]string{"HOME=" + home}, env...), dir: filepath.Join(home, "work")}
	s, err := NewSetup(job.env, job.dir, true)
	if err != nil {
		t.Fatal(err)
	}
	s.UseMeter(testMeter, job.env, job.dir, testRoute)
	if err := s.Sync(); err != nil {
		t.Fatal(err)
	}
	job.env = append(job.env, s.Variables(job.env)...)
	return s, job
}

func TestAgentIsSentToItsOwnUpstreamThroughTheMeter(t *testing.T) {
	t.Parallel()
	const (
		gateway   = `{"env":{"ANTHROPIC_BASE_URL":"https://gateway"}}`
		providers = "model_provider = 'a'\r\n[model_providers.a]\r\nname = 'A'\r\nbase_url = 'https://a/v1' # ours\r\n" +
			"[model_providers]\r\nb = {name = \"B\", base_url = \"https://b/v1\"}\r\nc = {name = \"C\"}"
		dotEnv = "\ufeffexport GOOGLE_GEMINI_BASE_URL=\"https://gateway\"\r\n"
	)
	type files = map[string]string
	for _, c := range []struct {
		command string
		files   files
		env     []string
		want    string // the upstream, or "!" and a part of the refusal
		inherit bool   // it needs no shim
	}{
		{command: "claude", want: "api.anthropic.com"},
		{command: "claude -p -- --settings x", files: files{".claude/settings.json": gateway}, want: "gateway"},
		{command: "claude -p", files: files{"work/.claude/settings.local.json": "\ufeff" + gateway}, want: "gateway"},
		{command: "claude", files: files{"work/.claude/settings.json": gateway}, want: "!does not trust yet"},
		{command: "claude", want: "gateway", files: files{
			"work/.claude/settings.json": gateway, ".claude.json": `{"projects":{"HOME":{"hasTrustDialogAccepted":true}}}`,
		}},
		{command: "claude --settings=" + gateway, want: "gateway"},
		{command: "claude --settings own.json", files: files{"work/own.json": gateway}, want: "gateway"},
		{command: "claude --settings own.json", want: "!relative to it", files: files{
			".claude.json": gateway, "work/own.json": `{"permissions":{"deny":["Edit(/secret)"]}}`,
		}},
		{command: "claude --managed-settings " + gateway, want: "!the managed setting"},
		{command: "claude", env: []string{"CLAUDE_CODE_USE_BEDROCK=1"}, want: "!CLAUDE_CODE_USE_BEDROCK"},
		{command: "claude", files: files{".claude/settings.json": `{"env":{"CLAUDE_CODE_USE_VERTEX":"1"}}`}, want: "!_USE_VERTEX in"},
		{command: "claude", files: files{".claude/remote-settings.json": `{"model":"x"}`}, want: "!server-side policy"},
		{command: "claude", files: files{".claude/remote-settings.json": `{}`}, want: "api.anthropic.com"},
		{command: "claude", want: "own", env: []string{"ANTHROPIC_BASE_URL=https://own"}, files: files{
			".claude/remote-settings.json": `{"model":"x"}`,
		}},

		{command: "codex exec", want: "api.openai.com/v1", inherit: true},
		{command: "codex", files: files{".codex/config.toml": `openai_base_url = "https://own"`}, want: "own", inherit: true},
		{command: "codex", files: files{".codex/config.toml": providers}, want: "a/v1", inherit: true},
		{command: "codex -c model_provider=b", files: files{".codex/config.toml": providers}, want: "b/v1", inherit: true},
		{command: "codex -cmodel_provider=c", files: files{".codex/config.toml": providers}, want: "api.openai.com/v1"},
		{command: "codex -p x", files: files{".codex/x.config.toml": `openai_base_url = "https://own"`}, want: "own"},
		{command: "codex --config=openai_base_url=https://own -- go", want: "own"},
		{command: "codex -c openai_base_url=own", want: "!no URL"},
		{command: "codex -c model_provider=amazon-bedrock", want: "!the provider amazon-bedrock"},

		{command: "gemini", want: "generativelanguage.googleapis.com", inherit: true},
		{command: "gemini", env: []string{"GOOGLE_GENAI_USE_GCA=true"}, want: "cloudcode-pa.googleapis.com", inherit: true},
		{command: "gemini", env: []string{"GOOGLE_GENAI_USE_VERTEXAI=true"}, want: "!Vertex AI"},
		{command: "gemini", files: files{".gemini/settings.json": `{"security":{"auth":{"selectedType":"vertex-ai"}}}`}, want: "!Vertex AI"},
		{command: "gemini", files: files{"work/.env": dotEnv}, want: "generativelanguage.googleapis.com", inherit: true},
		{command: "gemini", want: "gateway", inherit: true, files: files{
			"work/.env": dotEnv, ".gemini/trustedFolders.json": `{"HOME/work":"TRUST_FOLDER"}`,
		}},
	} {
		s, job := meteredJob(t, c.files, c.env...)
		words := strings.Fields(c.command)
		host := hook.Host(words[0])
		p := procgroup.Program{Args: words, Env: job.env, Dir: job.dir}
		if err := s.Meter.check(host, p); (err == nil) != c.inherit {
			t.Errorf("%s, with %v and no shim: %v", c.command, c.files, err)
		}
		p, err := s.redirect(host, p, testRoute)
		if cause, refused := strings.CutPrefix(c.want, "!"); refused {
			if err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%s, with %v: got %v, want a refusal for %q", c.command, c.files, err, cause)
			}
			continue
		}
		e := s.Meter.endpoint(host, launchOf(p))
		lostTail := slices.Contains(words, "--") && p.Args[len(p.Args)-1] != words[len(words)-1]
		if err != nil || e.url != "http://"+testMeter+"/"+c.want || lostTail {
			t.Errorf("%s, with %v: %q goes to %s (%v), want %s", c.command, c.files, p.Args, e.url, err, c.want)
		}
	}
}

func TestWhatAnAgentSavesComesBackWithoutTheMeter(t *testing.T) {
	t.Parallel()
	const config = "[model_providers.a]\nname = 'A'\nbase_url = 'https://a/v1' # mine\n"
	for _, own := range []string{
		`{"ui": 1}`, "// {mine}\n" + `{"security": {}, "ui": 1}`, `{"ui": 1, "security": {"auth": {"useExternal": false}}}`,
	} {
		s, _ := meteredJob(t, map[string]string{".codex/config.toml": config, geminiSettingsFile: own})
		settings, toml := filepath.Join(s.Home(hook.Gemini), geminiSettingsFile), filepath.Join(s.Home(hook.Codex), codexConfig)
		if got := readSettings(settings).get(geminiAuthSetting); got != geminiKeyAuth {
			t.Errorf("%s became %s", own, readSmall(settings))
		}
		err := errors.Join(
			os.WriteFile(settings, []byte(strings.Replace(readSmall(settings), `"ui": 1`, `"ui": 2`, 1)), 0o600),
			os.WriteFile(toml, []byte(readSmall(toml)+"[tui]\n"), 0o600), s.Sync())
		if err != nil {
			t.Fatal(err)
		}
		saved := filepath.Join(s.GeminiHome, geminiSettingsFile)
		got := readSettings(saved)
		if got.get("ui") != 2.0 || got.get(geminiAuthSetting) != nil || !strings.HasPrefix(readSmall(saved), own[:1]) {
			t.Errorf("%s came back as %s", own, readSmall(saved))
		}
		if got := readSmall(filepath.Join(s.CodexHome, codexConfig)); got != config+"[tui]\n" {
			t.Errorf("config.toml came back as %q", got)
		}
	}
}

func TestHookShowsSettingsThatWereNotRead(t *testing.T) {
	t.Parallel()
	m := &Meter{Address: testMeter}
	for entry, metered := range map[string]bool{
		"ANTHROPIC_BASE_URL=http://" + testMeter + "/a": true, "ANTHROPIC_BASE_URL=https://gateway": false, "CLAUDE_CODE_USE_BEDROCK=1": false,
	} {
		if err := m.checkHook(hook.Claude, []string{entry}); (err == nil) != metered {
			t.Errorf("%s: %v", entry, err)
		}
	}
}
