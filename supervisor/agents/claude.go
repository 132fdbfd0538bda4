package agents

import (
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// claudeSwitches are the variables that turn Claude Code's hooks off.
var claudeSwitches = []string{"CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"}

// claude passes the hook in --settings, which outranks the user's and the
// project's files and which the agent cannot edit.
func (in *installer) claude() error {
	// All but the first two hand the session to a process outside the run.
	if flag := in.flag("--bare", "--safe-mode", "--bg", "--background", "--desktop", "--tmux", "--cloud", "--environment"); flag != "" {
		return in.off("the flag %s", flag)
	}
	if command := in.command("agents", "attach", "respawn", "remote-control", "ultrareview"); command != "" {
		return in.off("the command %s, whose work is done by other sessions,", command)
	}
	if err := in.keepClaudeWhole(); err != nil {
		return err
	}
	switches := []string{"disableAllHooks"}
	pinned := object{}
	for _, name := range claudeSwitches {
		if isOn(in.getenv(name)) {
			return in.off("the variable %s", name)
		}
		switches, pinned[name] = append(switches, "env."+name), "0"
	}
	for _, managed := range in.claudeManaged() {
		if cause := managed.firstOn(append(switches, "allowManagedHooksOnly")...); cause != "" {
			return in.off("%s", cause)
		}
		const pluginsOnly = "strictPluginOnlyCustomization" // true, or a list
		if list, _ := managed.get(pluginsOnly).([]any); managed.get(pluginsOnly) == true || slices.Contains(list, "hooks") {
			return in.off("%s", managed.cite(pluginsOnly))
		}
	}
	if own := in.values("--settings"); len(own) > 0 {
		return in.claudePlugin(own[len(own)-1], switches)
	}
	added := in.host.Settings(in.Binary)
	added["disableAllHooks"], added["env"] = false, pinned
	in.added = append([]string{"--settings", compact(added)}, in.added...)
	return nil
}

// keepClaudeWhole closes the ways by which a session hands its work to a daemon
// or to a terminal's panes, which are outside the run.
func (in *installer) keepClaudeWhole() error {
	for _, mode := range in.values("--teammate-mode") {
		if mode != "in-process" {
			return in.off("--teammate-mode %s", mode)
		}
	}
	in.added = []string{"--teammate-mode", "in-process"}
	in.plan.SetEnv = []string{"CLAUDE_CODE_DISABLE_AGENT_VIEW=1"}
	// A plugin's mod can overrule a hook's denial, unless the session has
	// managed settings. Any will do.
	if in.flag("--managed-settings", "--managed-settings-in-initialize") == "" {
		in.added = append(in.added, "--managed-settings", `{"disableAgentView":true}`)
	}
	return nil
}

// claudePlugin passes the hook as a plugin, for a user who gives --settings too.
// Only the last --settings counts, and merging the two is unsafe: one mistake in
// the user's makes Claude Code drop the whole, and a file's rules are relative
// to its folder. A plugin outranks nothing, so every file has to be checked.
func (in *installer) claudePlugin(own string, switches []string) error {
	sources := []settings{
		in.settingsFlag("--settings", own),
		readSettings(filepath.Join(in.home("CLAUDE_CONFIG_DIR", ".claude"), "settings.json")),
		readSettings(filepath.Join(in.home("CLAUDE_CONFIG_DIR"), ".claude.json")),
	}
	// Local settings, and a new worktree's, come from the top of the repository.
	for _, dir := range append(in.repositoryRoots(), in.path()) {
		for _, name := range []string{"settings.json", "settings.local.json"} {
			sources = append(sources, readSettings(filepath.Join(dir, ".claude", name)))
		}
	}
	for _, source := range sources {
		if cause := source.firstOn(switches...); cause != "" {
			return in.off("%s", cause)
		}
	}
	name, err := in.makeScratch()
	if err != nil {
		return err
	}
	in.added = append(in.added, "--plugin-dir", in.plan.Scratch)
	if err := in.write(object{"name": name}, ".claude-plugin", "plugin.json"); err != nil {
		return err
	}
	return in.write(in.host.Settings(in.Binary), "hooks", "hooks.json")
}

// claudeManaged returns an administrator's settings, which outrank ours.
func (in *installer) claudeManaged() (managed []settings) {
	dir := "/etc/claude-code"
	if runtime.GOOS == "darwin" {
		dir = "/Library/Application Support/ClaudeCode"
	}
	parts, _ := filepath.Glob(dir + "/managed-settings.d/*.json") // the pattern is valid
	for _, path := range append(parts, dir+"/managed-settings.json") {
		managed = append(managed, readSettings(path))
	}
	for _, value := range in.values("--managed-settings") {
		managed = append(managed, in.settingsFlag("--managed-settings", value))
	}
	return managed
}

// settingsFlag reads a flag's value, which is JSON or the name of a file.
func (in *installer) settingsFlag(name, value string) settings {
	if strings.HasPrefix(strings.TrimSpace(value), "{") {
		return parseSettings(name, []byte(value))
	}
	return readSettings(in.path(value))
}
