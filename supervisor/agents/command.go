package agents

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// Detect returns the host that a command starts, by itself or through a common
// launcher such as npx or env. It returns "" for any other command.
func Detect(command []string) hook.Host {
	if at := programAt(command); at < len(command) {
		return named(command[at])
	}
	return ""
}

// named returns the host whose executable or npm package a word names, or "".
func named(word string) hook.Host {
	if version := strings.LastIndexByte(word, '@'); version > 0 && word[0] == '@' {
		word = word[:version]
	}
	switch word {
	case "@anthropic-ai/claude-code":
		return hook.Claude
	case "@google/gemini-cli":
		return hook.Gemini
	}
	switch filepath.Base(word) {
	case "claude", "claude.exe":
		return hook.Claude
	case "codex", "codex.js": // @openai/codex too
		return hook.Codex
	case "gemini", "gemini.js":
		return hook.Gemini
	}
	return ""
}

// programAt returns the index of the first word that is neither a launcher nor
// one of a launcher's own arguments.
func programAt(command []string) int {
	for i, word := range command {
		switch filepath.Base(word) {
		case "env", "nice", "nohup", "timeout", "stdbuf", "setsid", "caffeinate", "time", "ionice", "taskset",
			"node", "npx", "bunx", "pnpx", "pnpm", "yarn":
			continue
		}
		isOption := strings.IndexAny(word, "-0123456789") == 0 || strings.Contains(word, "=") || word == "dlx" || word == "exec"
		isValue := i > 0 && slices.Contains([]string{"-u", "--unset", "-s", "--signal", "-p", "--package", "-C", "--chdir", "-o"}, command[i-1])
		if i == 0 || !isOption && !isValue {
			return i
		}
	}
	return len(command)
}

// agentAt returns the index of the word that the host's own flags follow. It
// fails for a shell script that would drop them.
func agentAt(host hook.Host, command []string) (int, bool) {
	at := programAt(command)
	if at == len(command) {
		return 0, at > 0
	}
	rest := command[at:]
	if named(rest[0]) == host {
		return at, true
	}
	switch filepath.Base(rest[0]) {
	case "sh", "bash", "dash", "zsh", "ksh", "python", "python3":
		script := 1 + slices.IndexFunc(rest[1:], func(word string) bool { return !strings.HasPrefix(word, "-") })
		if script > 1 && !strings.HasPrefix(rest[script-1], "--") && strings.Contains(rest[script-1], "c") {
			// In sh -c SCRIPT NAME ARG…, the arguments begin after NAME.
			passes := strings.Contains(rest[script], "$@") || strings.Contains(rest[script], "${@}")
			return at + script + 1, passes && script+1 < len(rest)
		}
		at += script
	}
	if later := slices.IndexFunc(command[at:], func(word string) bool { return named(word) == host }); later >= 0 {
		at += later
	}
	return at, true
}
