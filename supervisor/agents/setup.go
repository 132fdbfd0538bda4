// Package agents holds what is known of each coding agent: its tools, how it is
// given the hook, and how to tell that it runs without.
//
// The hook travels in the environment, so it reaches an agent however that is
// started. A [Setup] is a folder with a plugin for Claude Code and stand-in homes
// for Codex and Gemini CLI, and the variables that name them. Every agent runs its
// tools and says nothing when it has not loaded the hook, so a [Watch] looks for
// such agents among the run's processes.
package agents

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// The variables by which the agents find a setup.
const (
	claudePluginsVariable = "CLAUDE_CODE_PLUGIN_DIRS"
	codexHomeVariable     = "CODEX_HOME"
	geminiHomeVariable    = "GEMINI_CLI_HOME"
)

// A Setup says what the agents of a run are given. Runs with equal setups share one
// folder, which outlives them: Codex keeps paths into its home and wants that
// outside /tmp, and nothing is lost if a run dies before it has saved back.
type Setup struct {
	// Root holds the folders of all of a user's setups.
	Root string
	// Binary is the hook's program, from [Binary].
	Binary string
	// CodexHome and GeminiHome are the user's own, for which the folder stands in.
	CodexHome, GeminiHome string
	// CodexConfig overrides keys of the user's config.toml. It maps a dotted key to a TOML value.
	CodexConfig map[string]string
	// Meter, if set, sends the agents to the run's model meter. With NoHook they are given nothing else.
	Meter  *Meter `json:",omitzero"`
	NoHook bool   `json:",omitzero"`
	// Shims lists the agents on the job's PATH that are started through this program. Codex always
	// is, so that it finds a config.toml which the job has written a moment before.
	Shims []hook.Host `json:",omitempty"`
	// Record adds the hooks that report how each call ended.
	Record bool `json:",omitzero"`

	writer `json:"-"`
}

const (
	rootName  = "deadbolt-agents"
	setupFile = "setup.json"

	lockTries, lockPause = 1000, 2 * time.Millisecond
)

// NewSetup returns the setup for a job with that environment and working folder. It
// writes nothing. If the run is limited, tools that no hook sees are switched off.
func NewSetup(env []string, dir string, limited bool) (*Setup, error) {
	binary, err := Binary()
	if err != nil {
		return nil, err
	}
	job := launch{env: env, dir: dir}
	s := &Setup{
		Root: filepath.Join(job.home("XDG_STATE_HOME", ".local", "state"), rootName), Binary: binary,
		CodexHome: job.home(codexHomeVariable, ".codex"), GeminiHome: job.home(geminiHomeVariable),
		// With its daemon, an interactive session would work in a server that other runs share.
		CodexConfig: map[string]string{"features.hooks": "true", "features.daemon_auto_start": "false"},
	}
	s.Shims = job.onItsPath(hook.Codex)
	if limited {
		s.CodexConfig["web_search"] = `"disabled"`
	}
	// Inside another run, the variables name that run's stand-ins.
	if outer := setupAround(s.CodexHome); outer != nil {
		s.CodexHome, s.Root, s.Meter = outer.CodexHome, outer.Root, outer.Meter
		s.Shims = outer.Shims
	}
	if outer := setupAround(s.GeminiHome); outer != nil {
		s.GeminiHome, s.Root = outer.GeminiHome, outer.Root
	}
	s.CodexHome = resolved(s.CodexHome) // as Codex names it in config.toml
	return s, nil
}

// setupAround returns the setup that a plugin or a stand-in home belongs to, or nil.
func setupAround(dir string) (s *Setup) {
	if isOurs(dir) {
		_ = json.Unmarshal([]byte(readSmall(filepath.Join(dir, "..", setupFile))), &s) // it stays nil
	}
	return s
}

func isOurs(dir string) bool { return filepath.Base(filepath.Join(dir, "..", "..")) == rootName }

// Dir returns the setup's folder, which is named after all that goes into it.
func (s *Setup) Dir() string {
	sum := sha256.Sum256([]byte(compact(s)))
	return filepath.Join(s.Root, fmt.Sprintf("%x", sum[:6]))
}

// Home returns the folder that a host is pointed to.
func (s *Setup) Home(host hook.Host) string { return filepath.Join(s.Dir(), string(host)) }

// Variables returns what to add to env, the job's environment, as NAME=value.
func (s *Setup) Variables(env []string) []string {
	job := launch{env: env}
	plugins := slices.DeleteFunc(filepath.SplitList(job.getenv(claudePluginsVariable)), isOurs)
	variables := s.meterVariables()
	if len(s.Shims) > 0 {
		variables = append(variables, "PATH="+s.shimDir()+":"+job.getenv("PATH"))
	}
	if !s.NoHook {
		variables = append(variables, claudePluginsVariable+"="+strings.Join(append(plugins, s.Home(hook.Claude)), ":"))
	}
	return append(variables,
		"CLAUDE_CODE_DISABLE_AGENT_VIEW=1", // its background sessions belong to a daemon outside the run
		codexHomeVariable+"="+s.Home(hook.Codex),
		"CODEX_SQLITE_HOME="+cmp.Or(job.getenv("CODEX_SQLITE_HOME"), s.CodexHome), // a live database cannot be saved back
		geminiHomeVariable+"="+s.Home(hook.Gemini),
	)
}

// Sync makes or mends the folder, and moves to the user's homes whatever the agents
// have saved in it. It must run as the job's user; see [Setup.SyncCommand].
func (s *Setup) Sync() error {
	dir := s.Dir()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	// A frozen run may hold the lock, and must not hold up this one for long.
	for range lockTries {
		if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != unix.EWOULDBLOCK {
			break
		}
		time.Sleep(lockPause)
	}
	return s.syncAll()
}

// Synced reports whether Sync would have nothing to do. It only reads, so it needs no confinement.
func (s *Setup) Synced() bool {
	trial := *s
	trial.dry = true
	return trial.syncAll() == nil
}

func (s *Setup) syncAll() error {
	return errors.Join(s.keep(filepath.Join(s.Dir(), setupFile), compact(s)), s.syncClaude(), s.syncCodex(), s.syncGemini(), s.syncShims())
}

// SyncCommand returns a command that calls Sync.
func (s *Setup) SyncCommand() []string { return []string{s.Binary, "hook", SyncWord, compact(s)} }

// hooks returns the groups of hooks that a host is given, by event.
func (s *Setup) hooks(host hook.Host) map[string][]object {
	events := map[string][]object{}
	if s.NoHook {
		return events
	}
	for event, groups := range host.Settings(s.Binary)["hooks"].(object) {
		events[event] = groups.([]object)
	}
	if host != hook.Gemini { // which itself runs an entry once that it finds twice
		for _, groups := range events {
			handler := groups[0]["hooks"].([]object)[0]
			handler["command"] = inheritedMark + "=1 " + handler["command"].(string)
		}
	}
	events["SessionStart"] = signOfLife(host, s.Binary)
	if s.Record {
		maps.Copy(events, host.AfterHooks(s.Binary))
	}
	return events
}

// Gated returns the line that says what is gated, once a host's hook has been heard.
func (s *Setup) Gated(host hook.Host) string {
	line := "every tool call of " + host.Title() + " is gated"
	if host == hook.Codex {
		line += ", except hosted tools and input to a running shell"
		if s.CodexConfig["web_search"] != "" {
			line += "; web search is off unless you add -c web_search=live"
		}
	}
	return line
}
