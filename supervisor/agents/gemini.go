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

const geminiHomeVariable = "GEMINI_CLI_HOME"

// gemini passes the hook as an extension, which unlike a hook in the settings
// also runs in a folder that is not trusted. No flag adds one, so the launch
// gets a stand-in for the user's home that has it.
func (in *installer) gemini() error {
	home := in.home(geminiHomeVariable)
	if err := in.checkGemini(home); err != nil {
		return err
	}
	name, err := in.makeScratch()
	if err != nil {
		return err
	}
	in.plan.Finally = []string{in.Binary, "hook", saveBackWord, in.plan.Scratch, home}
	in.plan.SetEnv = []string{geminiHomeVariable + "=" + in.plan.Scratch}
	if in.shortFlag('e') || in.flag("--extensions", "--e") != "" {
		in.added = []string{"--extensions=" + name} // only those listed are loaded
	}
	extension := filepath.Join(extensionsDir, name)
	return errors.Join(
		in.write(object{"name": name, "version": "1.0.0"}, extension, "gemini-extension.json"),
		in.write(in.host.Settings(in.Binary), extension, "hooks", "hooks.json"),
		standIn(in.plan.Scratch, home),
	)
}

func (in *installer) checkGemini(home string) error {
	for _, word := range in.before {
		if slices.Contains([]string{"-", "-i", "--ignore-environment", "sudo"}, word) || strings.Contains(word, geminiHomeVariable) {
			name, _, _ := strings.Cut(word, "=")
			return in.off("%s, which changes the environment,", name)
		}
	}
	// An editor's session runs its tools without calling any hook.
	if flag := in.flag("--acp", "--experimental-acp", "--experimentalAcp"); flag != "" {
		return in.off("the flag %s", flag)
	}
	// Gemini CLI starts every hook with bash, and runs the call if that fails.
	if !in.onPath("bash") {
		return in.off("a PATH without bash")
	}
	// The sandbox starts the whole program again in a container.
	sandbox := in.getenv("GEMINI_SANDBOX")
	if isOn(sandbox) {
		return in.off("the variable GEMINI_SANDBOX")
	}
	if sandbox == "" {
		if file := in.sandboxingEnvFile(home); file != "" {
			return in.off("GEMINI_SANDBOX in %s", file)
		}
	}
	if sandbox == "" && (in.shortFlag('s') || in.flag("--sandbox") != "" && !slices.Contains(in.values("--sandbox"), "false")) {
		return in.off("the flag --sandbox")
	}

	system := "/etc/gemini-cli/settings.json"
	if runtime.GOOS == "darwin" {
		system = "/Library/Application Support/GeminiCli/settings.json"
	}
	system = cmp.Or(in.getenv("GEMINI_CLI_SYSTEM_SETTINGS_PATH"), system)
	defaults := cmp.Or(in.getenv("GEMINI_CLI_SYSTEM_DEFAULTS_PATH"), filepath.Join(filepath.Dir(system), "system-defaults.json"))
	files, folders := []string{system, defaults}, []string{home, "."}
	if in.shortFlag('w') || in.flag("--worktree") != "" {
		folders = append(folders, in.repositoryRoots()...) // of which the session gets a copy
	}
	for _, dir := range folders {
		files = append(files, filepath.Join(dir, geminiDir, "settings.json"))
	}
	for _, path := range files {
		if cause := geminiSwitch(readSettings(in.path(path)), sandbox == ""); cause != "" {
			return in.off("%s", cause)
		}
	}
	return nil
}

// onPath reports whether Node would find a program for the agent.
func (in *installer) onPath(name string) bool {
	return slices.ContainsFunc(filepath.SplitList(cmp.Or(in.getenv("PATH"), "/usr/bin:/bin")), func(dir string) bool {
		info, err := os.Stat(in.path(dir, name))
		return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
	})
}

// sandboxingEnvFile returns a .env file from which Gemini CLI may take a
// GEMINI_SANDBOX that is on, or "". Which file it reads depends on its settings
// and on whether it trusts the folder.
func (in *installer) sandboxingEnvFile(home string) string {
	assignment := regexp.MustCompile(`(?m)^[\s\x{feff}]*(?:export\s+)?GEMINI_SANDBOX[ \t]*[=:][ \t"'` + "`" + `]*([\w-]*)`)
	for _, dir := range append(in.upward(), home) {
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

// shortFlag reports whether a one-letter flag is given, alone or as in -ye.
func (in *installer) shortFlag(letter rune) bool {
	return slices.ContainsFunc(in.flags(), func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		letters, ok := strings.CutPrefix(name, "-")
		return ok && strings.ContainsRune(letters, letter) && strings.Trim(letters, "abcdefghijklmnopqrstuvwxyz") == ""
	})
}
