package agents

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

const claudeHomeVariable = "CLAUDE_CONFIG_DIR"

// State says where an agent keeps its logins and sessions, for a confinement to allow.
type State struct {
	Host hook.Host
	// Dir is the folder that the agent must be able to write to.
	Dir string
	// Login is the file in it that holds its secrets.
	Login string
	// Settings are those in it that make the agent run something.
	Settings []string
}

// States returns the state of each agent, for a job with that environment and working folder.
func States(env []string, dir string) []State {
	job := launch{env: env, dir: dir}
	codex, gemini := job.home(codexHomeVariable, ".codex"), job.home(geminiHomeVariable)
	// Inside another run, the variables name that run's stand-ins.
	if outer := setupAround(codex); outer != nil {
		codex = outer.CodexHome
	}
	if outer := setupAround(gemini); outer != nil {
		gemini = outer.GeminiHome
	}
	state := func(host hook.Host, dir, login, settings string) State {
		s := State{Host: host, Dir: dir, Login: filepath.Join(dir, login)}
		for name := range strings.FieldsSeq(settings) {
			s.Settings = append(s.Settings, filepath.Join(dir, name))
		}
		return s
	}
	return []State{
		state(hook.Claude, job.home(claudeHomeVariable, ".claude"), ".credentials.json",
			"settings.json settings.local.json .claude.json hooks commands agents skills local plugins/installed_plugins.json plugins/cache"),
		state(hook.Codex, codex, "auth.json", "config.toml hooks.json .env rules packages"),
		state(hook.Gemini, filepath.Join(gemini, geminiDir), "oauth_creds.json", "settings.json .env extensions policies commands"),
	}
}

// Confine readies the state for a job that can write only to Dir and to temp, and
// returns variables for it. Call it with the job's rights.
//
// Claude Code saves ~/.claude.json through temporary files and locks in the home
// itself. So it is pointed to a copy in its own folder, which is renewed whenever the
// original is newer. Nothing is copied back, as that file can name commands to run.
func (s State) Confine(env []string, temp string) (variables []string, err error) {
	if s.Host != hook.Claude {
		return nil, nil
	}
	variables = []string{"CLAUDE_CODE_TMPDIR=" + temp}
	if (launch{env: env}).getenv(claudeHomeVariable) != "" {
		return variables, nil
	}
	original, copied := s.Dir+".json", filepath.Join(s.Dir, ".claude.json")
	// Outside the run, Claude Code would take the copy's backups for those of a file that it has lost.
	if _, err := os.Lstat(original); errors.Is(err, os.ErrNotExist) && readSmall(copied) == "" {
		_ = keep(original, "{}\n") // else it only says so
	}
	if !isNewer(copied, original) {
		source, openErr := os.Open(original)
		if openErr == nil {
			err = errors.Join(replace(copied, source, 0o600), source.Close())
		}
	}
	return append(variables, claudeHomeVariable+"="+s.Dir), err
}

// KeepAnswer follows [State.Confine] for a job whose variables hold a placeholder for one of the keys.
// In a terminal, Claude Code asks once whether to use a key. The user's answer is to hold for the placeholder too.
func (s State) KeepAnswer(env []string, keys map[string]string) error {
	const variable, member, remembered = "ANTHROPIC_API_KEY", "customApiKeyResponses", 20
	if s.Host != hook.Claude || keys[variable] == "" {
		return nil
	}
	end := func(key string) string { return key[max(0, len(key)-remembered):] }
	key, placeholder, path := end(keys[variable]), end(launch{env: env}.getenv(variable)), filepath.Join(s.Dir, ".claude.json")
	var state map[string]jsontext.Value
	var answers map[string][]string
	if json.Unmarshal([]byte(readSmall(path)), &state) != nil || json.Unmarshal(state[member], &answers) != nil {
		return nil //nolint:nilerr // it will ask
	}
	for given, ends := range answers {
		if slices.Contains(ends, key) && !slices.Contains(ends, placeholder) {
			for other := range answers {
				answers[other] = slices.DeleteFunc(answers[other], func(e string) bool { return e == placeholder })
			}
			answers[given] = append(answers[given], placeholder)
			state[member] = jsontext.Value(compact(answers))
			return keep(path, compact(state))
		}
	}
	return nil
}

// ConfinedRoot returns the [Setup.Root] that only confined runs share, since they can write
// to it. Their Sync must be confined too, or it would carry a job's files anywhere.
func ConfinedRoot(env []string, dir string) string {
	return filepath.Join(launch{env: env, dir: dir}.home("XDG_STATE_HOME", ".local", "state"), rootName+"-confined", rootName)
}

// warnOfCodexSandbox speaks up if Codex is about to use a sandbox of its own in a confined
// tree. That cannot start, so each command would fail while Codex still exits 0.
// It is not switched off here, as it may be all that keeps the job from the network.
func (s *Setup) warnOfCodexSandbox(l launch) {
	const off = "danger-full-access"
	if confine.Inside() && l.isSession(hook.Codex) && l.flag("--yolo", "--dangerously-bypass-approvals-and-sandbox") == "" &&
		!strings.Contains(strings.Join(l.args, " ")+readSmall(filepath.Join(s.CodexHome, codexConfig)), off) {
		fmt.Fprintln(os.Stderr, "deadbolt: Codex's own sandbox cannot start under --confine, so its commands will fail: give it -s "+off)
	}
}
