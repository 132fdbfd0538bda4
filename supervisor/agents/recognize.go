package agents

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// Named returns the host whose executable or npm package a word names, or "".
func Named(word string) hook.Host {
	name, _, _ := strings.Cut(filepath.Base(word), "@")
	switch {
	case name == "claude", name == "claude.exe", name == "claude-code", strings.Contains(word, "/claude/versions/"),
		strings.HasSuffix(word, "/claude-code/cli.js"):
		return hook.Claude
	case name == "codex", name == "codex.js", strings.HasPrefix(name, "codex-x86_64-"), strings.HasPrefix(name, "codex-aarch64-"):
		return hook.Codex
	case name == "gemini", name == "gemini.js", name == "gemini-cli":
		return hook.Gemini
	}
	return ""
}

// scriptAt returns the index of the script that Node is given, or else 0.
func scriptAt(args []string) int {
	if len(args) == 0 || !slices.Contains([]string{"node", "nodejs", "bun"}, filepath.Base(args[0])) {
		return 0
	}
	return 1 + slices.IndexFunc(args[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") })
}

// minAgentSize is well under the size of any agent's native program, and over that of most that share its name.
const minAgentSize = 64 << 20

// recognize returns the agent that a process is, or "". A name is not enough, since
// anything may be called claude. Codex's Node launcher is not the agent; its child is.
func recognize(p procgroup.Program) hook.Host {
	if len(p.Args) == 0 {
		return ""
	}
	at := scriptAt(p.Args)
	host := Named(p.Args[at])
	if at > 0 {
		script := resolved(launch{dir: p.Dir}.path(p.Args[at]))
		switch {
		case strings.Contains(script, "/@anthropic-ai/claude-code/"):
			return hook.Claude
		case host == hook.Gemini && (strings.Contains(script, "/gemini-cli/") || filepath.Base(script) == "gemini.js" && isBundle(script)):
			return hook.Gemini
		}
		return ""
	}
	info, err := os.Stat(p.File)
	if host == hook.Gemini || err == nil && info.Size() < minAgentSize {
		return ""
	}
	return host
}

func isBundle(script string) bool { return strings.Contains(readSmall(script), "GEMINI_CLI") }
