package agents

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// OffError says that an agent runs, or would run, without calling the hook.
type OffError struct {
	Host  hook.Host
	Cause string // a flag, a variable or a setting
}

func (e *OffError) Error() string {
	return fmt.Sprintf("%s could keep %s from calling the hook that gates its tools", e.Cause, e.Host.Title())
}

// Check returns an [*OffError] if a flag, a variable or a setting would keep the host,
// started as p, from calling the hook. It passes a subcommand that calls no tools.
func Check(host hook.Host, p procgroup.Program) error {
	l := launchOf(p)
	if !l.isSession(host) {
		return nil
	}
	if cause := kinds[host].off(l); cause != "" {
		return &OffError{host, cause}
	}
	return nil
}

// A kind is what tells how one of the agents stands.
type kind struct {
	// chores are its subcommands and flags that start no session, those by which it runs its own helpers included.
	chores string
	// off returns what in a launch turns hooks off, or "".
	off func(launch) string
	// lacks returns why a launch would not find our hook, or "".
	lacks func(launch) string
	// working, if set, reports whether the process has taken up a prompt. By then it has called any hook for its start.
	working func(launch, procgroup.Identity) bool
}

var kinds = map[hook.Host]kind{hook.Claude: claude, hook.Codex: codex, hook.Gemini: gemini}

// A launch is how an agent was started.
type launch struct {
	args []string // after its own name, and up to any "--"
	env  []string
	dir  string // empty for this process's
}

func launchOf(p procgroup.Program) launch {
	args := p.Args[min(scriptAt(p.Args)+1, len(p.Args)):]
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	return launch{args: args, env: p.Env, dir: p.Dir}
}

func (l launch) isSession(host hook.Host) bool {
	chores := strings.Fields(kinds[host].chores + " -h --help -v -V --version")
	return l.flag(chores...) == "" && l.command(chores...) == ""
}

// isBatch reports whether Claude Code or Codex is started without a person at its prompt.
func (l launch) isBatch(host hook.Host) bool {
	if host == hook.Claude {
		return l.flag("-p", "--print", "--output-format") != ""
	}
	return l.command("exec", "e", "review") != ""
}

// flag returns the first of the named flags that the agent is given, or "".
func (l launch) flag(names ...string) string {
	for _, arg := range l.args {
		if name, _, _ := strings.Cut(arg, "="); strings.HasPrefix(name, "-") && slices.Contains(names, name) {
			return name
		}
	}
	return ""
}

// shortFlag reports whether a one-letter flag is given, alone or as in -ye.
func (l launch) shortFlag(letter rune) bool {
	return slices.ContainsFunc(l.args, func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		letters, ok := strings.CutPrefix(name, "-")
		return ok && strings.ContainsRune(letters, letter) && strings.Trim(letters, "abcdefghijklmnopqrstuvwxyz") == ""
	})
}

// command returns the agent's subcommand if it is one of those named, or "".
// A word that follows a flag is taken for its value.
func (l launch) command(names ...string) string {
	isValue := false
	for _, arg := range l.args {
		isFlag := strings.HasPrefix(arg, "-")
		if !isFlag && !isValue {
			if slices.Contains(names, arg) {
				return arg
			}
			break
		}
		isValue = isFlag && !strings.Contains(arg, "=")
	}
	return ""
}

// values returns every value of the named flags, spelled "--name V" or "--name=V".
func (l launch) values(names ...string) (values []string) {
	for i, arg := range l.args {
		name, value, joined := strings.Cut(arg, "=")
		switch {
		case !slices.Contains(names, name):
		case joined:
			values = append(values, value)
		case i+1 < len(l.args):
			values = append(values, l.args[i+1])
		}
	}
	return values
}

func (l launch) getenv(name string) string {
	for _, entry := range slices.Backward(l.env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// lacksFile returns why the folder that a variable names does not hold the hook in that file, or "".
func (l launch) lacksFile(variable string, elem ...string) string {
	dirs := filepath.SplitList(l.getenv(variable))
	at := slices.IndexFunc(dirs, isOurs)
	if at < 0 {
		return "an environment in which " + variable + " was removed or replaced"
	}
	file := filepath.Join(dirs[at], filepath.Join(elem...))
	if !strings.Contains(readSmall(file), " hook "+AliveWord+" ") {
		return "the loss of " + file
	}
	return ""
}

// path joins elem and makes it absolute, as the agent would.
func (l launch) path(elem ...string) string {
	path := filepath.Join(elem...)
	if !filepath.IsAbs(path) {
		dir, _ := filepath.Abs(l.dir) // without a working folder the launch fails anyway
		path = filepath.Join(dir, path)
	}
	return path
}

// upward returns the working folder and each folder above it.
func (l launch) upward() (dirs []string) {
	for dir := resolved(l.path()); !slices.Contains(dirs, dir); dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}

// repositoryRoots returns the top of the Git checkout that holds the working
// folder and, if that is a linked worktree, the top of the main one.
func (l launch) repositoryRoots() []string {
	for _, dir := range l.upward() {
		if _, err := os.Stat(filepath.Join(dir, ".git")); err != nil {
			continue
		}
		link, _ := strings.CutPrefix(strings.TrimSpace(readSmall(filepath.Join(dir, ".git"))), "gitdir: ")
		main, _, linked := strings.Cut(link, "/.git/worktrees/")
		if !linked {
			return []string{dir}
		} else if !filepath.IsAbs(main) {
			main = filepath.Join(dir, main)
		}
		return []string{dir, main}
	}
	return nil
}

// home returns the folder named by a variable, or else elem in the user's home.
func (l launch) home(variable string, elem ...string) string {
	if dir := l.getenv(variable); dir != "" {
		return l.path(dir)
	}
	home := l.getenv("HOME")
	if home == "" {
		// The agent then asks the system. Another user's launch always has HOME.
		if account, err := user.LookupId(strconv.Itoa(os.Geteuid())); err == nil {
			home = account.HomeDir
		}
	}
	return l.path(home, filepath.Join(elem...))
}
