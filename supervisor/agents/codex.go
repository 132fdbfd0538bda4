package agents

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

var codex = kind{
	chores: `a apply archive completion debug delete doctor execpolicy features help login logout mcp migrate-nfs-db migrate-rollouts
		plugin sandbox unarchive update --codex-run-as-apply-patch --codex-run-as-fs-helper --codex-run-as-process-setup
		--apply-seccomp-then-exec`,
	off:     codexOff,
	lacks:   codexLacks,
	working: codexIsWorking,
}

func codexOff(l launch) string {
	if flag := l.flag("--remote", "--cloud", "--ignore-user-config"); flag != "" {
		return "the flag " + flag
	}
	if command := l.command("agents", "cloud", "queue", "remote-control"); command != "" {
		return "the command " + command + ", whose work is done outside the run,"
	}
	if at := slices.IndexFunc(l.values("--disable"), isHooksFeature); at >= 0 {
		return "--disable hooks"
	}
	for _, override := range codexOverrides(l) {
		if turnsHooksOff("", override) {
			return "-c " + override
		}
	}
	files := []string{"/etc/codex/requirements.toml", "/etc/codex/managed_config.toml"}
	for _, profile := range l.values("-p", "--profile") {
		files = append(files, filepath.Join(l.home(codexHomeVariable, ".codex"), profile+".config.toml"))
	}
	for _, file := range files {
		for table, line := range tomlLines(readSmall(file)) {
			if turnsHooksOff(table, line) {
				return strings.TrimSpace(line) + " in " + file
			}
		}
	}
	return ""
}

func isHooksFeature(name string) bool { return name == "hooks" || name == "codex_hooks" }

func turnsHooksOff(table, assignment string) bool {
	key, value := tomlPair(table, assignment)
	feature, isFeature := strings.CutPrefix(key, "features.")
	return isFeature && isHooksFeature(feature) && strings.HasPrefix(value, "false") ||
		key == "features" && strings.Contains(value, "hooks=false") ||
		key == "allow_managed_hooks_only" && strings.HasPrefix(value, "true")
}

func codexLacks(l launch) string {
	config := filepath.Join(l.getenv(codexHomeVariable), codexConfig)
	untrusted := ""
	if !strings.Contains(readSmall(config), addedMark) {
		untrusted = "the loss of our lines in " + config
	}
	return cmp.Or(l.lacksFile(codexHomeVariable, codexHooks), untrusted)
}

// codexIsWorking looks in the session's transcript, which Codex holds open, for a
// prompt with no reply after it. Only Linux shows a process's open files.
func codexIsWorking(_ launch, id procgroup.Identity) bool {
	dir := "/proc/" + strconv.Itoa(id.PID) + "/fd/"
	descriptors, _ := namesIn(dir)
	return slices.ContainsFunc(descriptors, func(fd string) bool {
		path, _ := os.Readlink(dir + fd)
		if !strings.HasPrefix(filepath.Base(path), "rollout-") || filepath.Ext(path) != ".jsonl" {
			return false
		}
		return hasPromptSince(path, id)
	})
}

// transcriptTail is how much of a transcript's end is searched.
const transcriptTail = 256 << 10

func hasPromptSince(path string, id procgroup.Identity) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	_, _ = file.Seek(-transcriptTail, io.SeekEnd) // a shorter one is read whole
	tail, _ := io.ReadAll(file)
	// A resumed session has the prompts of earlier processes.
	began, err := os.Stat("/proc/" + strconv.Itoa(id.PID))
	if err != nil {
		return false
	}
	since := `{"timestamp":"` + began.ModTime().UTC().Format("2006-01-02T15:04:05.000")
	for line := range bytes.Lines(tail) {
		isPrompt := bytes.Contains(line, []byte(`"type":"user_message"`)) || bytes.Contains(line, []byte(`"type":"UserMessage"`))
		if isPrompt && bytes.HasPrefix(line, []byte(`{"timestamp":"`)) && string(line) >= since {
			return true
		}
	}
	return false
}
