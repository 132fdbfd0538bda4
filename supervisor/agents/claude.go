package agents

import (
	"cmp"
	_ "embed"
	"errors"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

var claude = kind{
	chores: `accept-program auth auto-mode config daemon doctor gateway import install kill logs mcp plugin plugins purge rm
		setup-token stop update upgrade --ripgrep --chrome-native-host --claude-in-chrome-mcp --voice-call-helper --check-settings-text`,
	off:     claudeOff,
	lacks:   func(l launch) string { return l.lacksFile(claudePluginsVariable, "hooks", "hooks.json") },
	working: claudeIsWorking,
}

//go:embed claude_mod.js
var claudeMod string

// syncClaude passes the hook as a plugin.
func (s *Setup) syncClaude() error {
	plugin := s.Home(hook.Claude)
	return errors.Join(
		s.keep(filepath.Join(plugin, ".claude-plugin", "plugin.json"), compact(object{"name": hook.Name})),
		s.keep(filepath.Join(plugin, "hooks", "hooks.json"), compact(object{"hooks": s.hooks(hook.Claude), "modules": []string{"./mod.js"}})),
		s.keep(filepath.Join(plugin, "hooks", "mod.js"), claudeMod),
	)
}

// claudeSwitches are the variables that turn Claude Code's hooks off.
var claudeSwitches = []string{"CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"}

func claudeOff(l launch) string {
	// All but the first two hand the session to a process outside the run.
	if flag := l.flag("--bare", "--safe-mode", "--bg", "--background", "--desktop", "--tmux", "--cloud", "--environment"); flag != "" {
		return "the flag " + flag
	}
	if command := l.command("agents", "attach", "respawn", "remote-control", "ultrareview"); command != "" {
		return "the command " + command + ", whose work is done by other sessions,"
	}
	for _, mode := range l.values("--teammate-mode") {
		if mode != "in-process" {
			return "--teammate-mode " + mode
		}
	}
	managed := claudeManaged(l)
	ranked := slices.Concat(managed, claudeSettings(l))
	if mode, source := firstText(ranked, "teammateMode"); mode != "" && mode != "in-process" && l.flag("--teammate-mode") == "" {
		return source
	}
	for _, name := range claudeSwitches {
		if isOn(l.getenv(name)) {
			return "the variable " + name
		}
		if cause := firstSet(ranked, "env."+name); cause != "" {
			return cause
		}
	}
	return cmp.Or(firstSet(ranked, "disableAllHooks"), firstSet(managed, "allowManagedHooksOnly"))
}

// firstSet cites a setting if the first of the sources that has it turns it on.
func firstSet(ranked []settings, path string) string {
	for _, source := range ranked {
		if source.get(path) != nil {
			return source.firstOn(path)
		}
	}
	return ""
}

// claudeSettings returns the user's and the project's settings, the strongest first.
func claudeSettings(l launch) (ranked []settings) {
	if own := l.values("--settings"); len(own) > 0 {
		ranked = append(ranked, settingsFlag(l, "--settings", own[len(own)-1]))
	}
	chosen := l.values("--setting-sources")
	add := func(source string, elem ...string) {
		if chosen == nil || strings.Contains(chosen[len(chosen)-1], source) {
			ranked = append(ranked, readSettings(filepath.Join(elem...)))
		}
	}
	for _, dir := range append(l.repositoryRoots(), l.path()) {
		add("local", dir, ".claude", "settings.local.json")
	}
	add("project", l.path(), ".claude", "settings.json")
	add("user", l.home("CLAUDE_CONFIG_DIR", ".claude"), "settings.json")
	return append(ranked, readSettings(filepath.Join(l.home("CLAUDE_CONFIG_DIR"), ".claude.json")))
}

// claudeManaged returns those of an administrator's settings that are files.
func claudeManaged(l launch) (managed []settings) {
	dir := "/etc/claude-code"
	if runtime.GOOS == "darwin" {
		dir = "/Library/Application Support/ClaudeCode"
	}
	parts, _ := filepath.Glob(dir + "/managed-settings.d/*.json") // the pattern is valid
	slices.Reverse(parts)
	for _, path := range append(parts, dir+"/managed-settings.json") {
		managed = append(managed, readSettings(path))
	}
	for _, value := range l.values("--managed-settings") {
		managed = append(managed, settingsFlag(l, "--managed-settings", value))
	}
	return managed
}

// settingsFlag reads a flag's value, which is JSON or the name of a file.
func settingsFlag(l launch, name, value string) settings {
	if strings.HasPrefix(strings.TrimSpace(value), "{") {
		return parseSettings(name, []byte(value))
	}
	return readSettings(l.path(value))
}

// claudeIsWorking reads the note that each session keeps of itself. It turns busy
// before the first request to the model.
func claudeIsWorking(l launch, id procgroup.Identity) bool {
	note := readSettings(filepath.Join(l.home("CLAUDE_CONFIG_DIR", ".claude"), "sessions", strconv.Itoa(id.PID)+".json"))
	isOwn := runtime.GOOS != "linux" || note.get("procStart") == strconv.FormatUint(id.Start, 10)
	return isOwn && note.get("status") == "busy"
}
