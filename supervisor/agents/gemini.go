package agents

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

var gemini = kind{
	chores: "extension extensions gemma hook hooks mcp skill skills -l --list-extensions --list-sessions --delete-session",
	off:    geminiOff,
	lacks:  func(l launch) string { return l.lacksFile(geminiHomeVariable, geminiExtension, "hooks", "hooks.json") },
}

const (
	geminiDir          = ".gemini"
	geminiSettingsFile = ".gemini/settings.json"
	geminiExtension    = ".gemini/extensions/" + hook.Name
)

// syncGemini passes the hook as an extension, which unlike a hook in the settings
// also runs in a folder that is not trusted.
func (s *Setup) syncGemini() error {
	home := standIn{
		writer: s.writer, dir: s.Home(hook.Gemini), home: s.GeminiHome, ours: []string{geminiExtension},
		expected: []string{geminiSettingsFile, ".gemini/.env", ".gemini/oauth_creds.json", ".gemini/GEMINI.md"},
	}
	var err error
	if s.Meter != nil && s.Meter.GeminiKey {
		home.ours = append(home.ours, geminiSettingsFile)
		err = home.derive(geminiSettingsFile, withKeyAuth, func(edited string) (string, bool) { return withoutKeyAuth(edited), true })
	}
	if s.NoHook {
		return errors.Join(err, home.sync("."))
	}
	extension := filepath.Join(home.dir, geminiExtension)
	return errors.Join(err,
		s.keep(filepath.Join(extension, "gemini-extension.json"), compact(object{"name": hook.Name, "version": "1.0.0"})),
		s.keep(filepath.Join(extension, "hooks", "hooks.json"), compact(object{"hooks": s.hooks(hook.Gemini)})),
		home.sync("."),
	)
}

// isGeminiShell reports whether a process is the one in which Gemini CLI runs a shell call.
func isGeminiShell(args []string) bool {
	return len(args) == 3 && args[1] == "-c" && strings.HasPrefix(args[2], "shopt -u promptvars")
}

func geminiOff(l launch) string {
	home := l.home(geminiHomeVariable)
	isOurs := func(arg string) bool { return slices.Contains(strings.FieldsFunc(arg, isListSeparator), hook.Name) }
	if (l.shortFlag('e') || l.flag("--extensions", "--e") != "") && !slices.ContainsFunc(l.args, isOurs) {
		return "a list of extensions (-e) without " + hook.Name
	}
	enablement := readSettings(filepath.Join(home, geminiDir, "extensions", "extension-enablement.json"))
	overrides, _ := enablement.get(hook.Name + ".overrides").([]any)
	for _, override := range overrides {
		if rule, _ := override.(string); strings.HasPrefix(rule, "!") {
			return enablement.cite(hook.Name)
		}
	}
	// An editor's session runs its tools without calling any hook.
	if flag := l.flag("--acp", "--experimental-acp", "--experimentalAcp"); flag != "" {
		return "the flag " + flag
	}
	// Gemini CLI starts every hook with bash, and runs the call if that fails.
	if !l.onPath("bash") {
		return "a PATH without bash"
	}
	// The sandbox starts the whole program again in a container.
	sandbox := l.getenv("GEMINI_SANDBOX")
	if isOn(sandbox) {
		return "the variable GEMINI_SANDBOX"
	}
	if sandbox == "" {
		if file := l.sandboxingEnvFile(home); file != "" {
			return "GEMINI_SANDBOX in " + file
		}
	}
	if sandbox == "" && (l.shortFlag('s') || l.flag("--sandbox") != "" && !slices.Contains(l.values("--sandbox"), "false")) {
		return "the flag --sandbox"
	}

	system, defaults := geminiSystemFiles(l)
	files, folders := []string{system, defaults}, []string{home, "."}
	if l.shortFlag('w') || l.flag("--worktree") != "" {
		folders = append(folders, l.repositoryRoots()...) // of which the session gets a copy
	}
	for _, dir := range folders {
		files = append(files, filepath.Join(dir, geminiDir, "settings.json"))
	}
	for _, path := range files {
		if cause := geminiSwitch(readSettings(l.path(path)), sandbox == ""); cause != "" {
			return cause
		}
	}
	return ""
}

func geminiSystemFiles(l launch) (system, defaults string) {
	system = "/etc/gemini-cli/settings.json"
	if runtime.GOOS == "darwin" {
		system = "/Library/Application Support/GeminiCli/settings.json"
	}
	system = cmp.Or(l.getenv("GEMINI_CLI_SYSTEM_SETTINGS_PATH"), system)
	defaults = cmp.Or(l.getenv("GEMINI_CLI_SYSTEM_DEFAULTS_PATH"), filepath.Join(filepath.Dir(system), "system-defaults.json"))
	return system, defaults
}

// onPath reports whether Node would find a program for the agent.
func (l launch) onPath(name string) bool {
	return slices.ContainsFunc(filepath.SplitList(cmp.Or(l.getenv("PATH"), "/usr/bin:/bin")), func(dir string) bool {
		info, err := os.Stat(l.path(dir, name))
		return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
	})
}

// sandboxingEnvFile returns a .env file from which Gemini CLI may take a
// GEMINI_SANDBOX that is on, or "". Which file it reads depends on its settings
// and on whether it trusts the folder.
func (l launch) sandboxingEnvFile(home string) string {
	assignment := regexp.MustCompile(`(?m)^[\s\x{feff}]*(?:export\s+)?GEMINI_SANDBOX[ \t]*[=:][ \t"'` + "`" + `]*([\w-]*)`)
	for _, dir := range append(l.upward(), home) {
		for _, file := range []string{filepath.Join(dir, geminiDir, ".env"), filepath.Join(dir, ".env")} {
			for _, match := range assignment.FindAllStringSubmatch(readSmall(file), -1) {
				if isOn(match[1]) {
					return file
				}
			}
		}
	}
	return ""
}

// geminiSwitch returns the setting that turns our hook off, or "".
func geminiSwitch(s settings, choosesSandbox bool) string {
	config, _ := s.get("hooksConfig").(object)
	if enabled, set := config["enabled"]; set && enabled != true && enabled != "true" {
		return s.cite("hooksConfig.enabled")
	}
	disabled, isList := config["disabled"].([]any)
	if !isList {
		disabled = []any{config["disabled"]}
	}
	for _, entry := range disabled {
		// Settings can name variables, whose values we do not follow.
		if name, _ := entry.(string); name == hook.Name || strings.HasPrefix(name, "$") {
			return s.cite("hooksConfig.disabled")
		}
	}
	if choosesSandbox && isOn(s.get("tools.sandbox")) && s.get("tools.sandbox.enabled") != false {
		return s.cite("tools.sandbox")
	}
	return s.firstOn("security.allowedExtensions")
}

func isListSeparator(r rune) bool { return r == ',' || r == '=' }
