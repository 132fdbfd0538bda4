package agents

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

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
