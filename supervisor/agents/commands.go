package agents

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// The words after "hook" in the commands of a [Setup].
const (
	AliveWord = "alive"
	SyncWord  = "sync"
)

// inheritedMark is the variable that tells the hook of a [Setup] from a permanent one.
const inheritedMark = "DEADBOLT_HOOK_INHERITED"

// IsSpare reports whether this process is a permanent hook of an agent that has been given ours too.
func IsSpare(host hook.Host) bool {
	return (host == hook.Claude || host == hook.Codex) && os.Getenv(inheritedMark) == "" && kinds[host].lacks(launch{env: os.Environ()}) == ""
}

// signOfLife returns the hook that an agent calls as a session starts. It is
// like the gate's in all but its command, so that what disables one disables both.
func signOfLife(host hook.Host, binary string) []object {
	handler := object{"type": "command", "timeout": 60}
	handler["command"] = "'" + strings.ReplaceAll(binary, "'", `'\''`) + "' hook " + AliveWord + " " + string(host)
	if host == hook.Gemini {
		handler["name"], handler["timeout"] = hook.Name, 60_000
	}
	return []object{{"hooks": []object{handler}}}
}

// IsHook reports whether a program is this one, called as a hook, or the shell by
// which an agent calls it so.
func IsHook(p policy.Program) bool {
	if len(p.Words) < 2 {
		return false
	}
	if p.Words[0] == "hook" {
		self, err := os.Executable()
		return err == nil && slices.Contains(p.Names, self)
	}
	option, command := p.Words[0], p.Words[1]
	before, _, found := strings.Cut(command, "' hook ")
	_, binary, _ := strings.Cut(before, "'")
	if !found || len(p.Words) > 2 || option != "-c" && option != "-lc" || !policy.IsShell(filepath.Base(p.Names[0])) {
		return false
	}
	setup := Setup{Binary: strings.ReplaceAll(binary, `'\''`, "'"), Record: true}
	for _, host := range []hook.Host{hook.Claude, hook.Codex, hook.Gemini} {
		for _, groups := range setup.hooks(host) {
			if groups[0]["hooks"].([]object)[0]["command"] == command {
				return true
			}
		}
	}
	return false
}

// Binary returns the path by which an agent should call this program. It prefers
// a link to it on PATH, which a package manager keeps across upgrades.
func Binary() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find this program's file: %w", err)
	}
	if link, err := exec.LookPath("deadbolt"); err == nil {
		if target, _ := filepath.EvalSymlinks(link); target == self {
			return link, nil
		}
	}
	return self, nil
}
