// Package agents holds what is known of each coding agent: its tools, and how to
// add the hook to one launch without changing the user's files. The supervisor
// calls it for every launch.
//
// Every host runs a tool call when it has not loaded the hook, and says
// nothing. So each installer also looks for whatever would make its host skip
// the hook, and reports that as an [OffError].
package agents

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// Launch is a command that is about to start.
type Launch struct {
	Command []string
	Env     []string            // its whole environment
	Dir     string              // its working folder; empty for this process's
	Owner   *syscall.Credential // its user, if that is not this process's
	Binary  string              // from [Binary]
	// Ask, which Codex needs, starts another command as this one would be
	// started, sends it input, and gives its output to read. It ends the command
	// when read returns, and returns read's error or a [*StartError].
	Ask func(command []string, input string, read func(output io.Reader) error) error
	// Limited, if set, reports whether the run limits calls. Tools that no hook
	// sees are then switched off, unless the command asks for them.
	Limited func() bool
}

// StartError says that [Launch.Ask] could not run its command. That shows
// nothing about the hook, so [Install] returns it as it is.
type StartError struct{ Err error }

func (e *StartError) Error() string { return e.Err.Error() }
func (e *StartError) Unwrap() error { return e.Err }

// Plan is a launch with the hook in it.
type Plan struct {
	Command []string
	SetEnv  []string // NAME=value, to be added last
	// Scratch, if not empty, is a new folder for the caller to remove when the
	// command's last process has gone.
	Scratch string
	// Finally, if not empty, is to be run as the command's user before that.
	Finally []string
	// Ungated, if not empty, names the calls that the hook does not see.
	Ungated string
}

// OffError says that the host would not call the hook.
type OffError struct {
	Host  hook.Host
	Cause string // a flag, a variable or a setting
}

func (e *OffError) Error() string {
	return fmt.Sprintf("%s could keep %s from calling the hook", e.Cause, e.Host.Title())
}

// Install returns the plan for a launch of host, which may be renamed or wrapped
// in a program that passes its arguments and environment on. After an error
// nothing is left to remove.
func Install(host hook.Host, launch Launch) (Plan, error) {
	at, ok := agentAt(host, launch.Command)
	if !ok {
		return Plan{}, &OffError{host, `a shell script that does not pass "$@" on`}
	}
	in := installer{Launch: launch, host: host, before: launch.Command[:at+1], after: launch.Command[at+1:]}
	in.Dir = in.path(in.launcherDir())
	var err error
	switch host {
	case hook.Claude:
		err = in.claude()
	case hook.Codex:
		err = in.codex()
	case hook.Gemini:
		err = in.gemini()
	default:
		err = fmt.Errorf("%s takes no hook for one launch; 'deadbolt hook config %s' prints a permanent one", host.Title(), host)
	}
	if err == nil {
		err = in.handOver()
	}
	if err != nil {
		if in.plan.Scratch != "" {
			os.RemoveAll(in.plan.Scratch)
		}
		return Plan{}, err
	}
	in.plan.Command = slices.Concat(in.before, in.added, in.after)
	return in.plan, nil
}

type object = map[string]any

type installer struct {
	Launch
	host hook.Host
	// The command is before (up to the agent's name), added, and after.
	before, added, after []string
	plan                 Plan
}

func (in *installer) off(format string, args ...any) error {
	return &OffError{in.host, fmt.Sprintf(format, args...)}
}

// flags returns the agent's arguments up to "--".
func (in *installer) flags() []string {
	if end := slices.Index(in.after, "--"); end >= 0 {
		return in.after[:end]
	}
	return in.after
}

// flag returns the first of the named flags that the agent is given, or "".
func (in *installer) flag(names ...string) string {
	for _, arg := range in.flags() {
		if name, _, _ := strings.Cut(arg, "="); slices.Contains(names, name) {
			return name
		}
	}
	return ""
}

// command returns the agent's subcommand if it is one of those named, or "".
// A word that follows a flag is taken for its value.
func (in *installer) command(names ...string) string {
	isValue := false
	for _, arg := range in.flags() {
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

// values returns every value of a flag, spelled "--name V" or "--name=V".
func (in *installer) values(name string) []string {
	var values []string
	flags := in.flags()
	for i, arg := range flags {
		if value, ok := strings.CutPrefix(arg, name+"="); ok {
			values = append(values, value)
		} else if arg == name && i+1 < len(flags) {
			values = append(values, flags[i+1])
		}
	}
	return values
}

// getenv also sees the assignments of "env NAME=value agent".
func (in *installer) getenv(name string) string {
	for _, entry := range slices.Backward(slices.Concat(in.Env, in.before)) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// path joins elem and makes it absolute, as the agent would.
func (in *installer) path(elem ...string) string {
	path := filepath.Join(elem...)
	if !filepath.IsAbs(path) {
		dir, _ := filepath.Abs(in.Dir) // without a working folder the launch fails anyway
		path = filepath.Join(dir, path)
	}
	return path
}

// launcherDir returns the folder of "env -C DIR agent", or "".
func (in *installer) launcherDir() (dir string) {
	for i, word := range in.before[:programAt(in.before)] {
		if value, ok := strings.CutPrefix(word, "--chdir="); ok {
			dir = value
		} else if i > 0 && (in.before[i-1] == "-C" || in.before[i-1] == "--chdir") {
			dir = word
		}
	}
	return dir
}

// upward returns the working folder and each folder above it.
func (in *installer) upward() (dirs []string) {
	dir := in.path()
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	for ; !slices.Contains(dirs, dir); dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}

// repositoryRoots returns the top of the Git checkout that holds the working
// folder and, if that is a linked worktree, the top of the main one.
func (in *installer) repositoryRoots() []string {
	for _, dir := range in.upward() {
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
func (in *installer) home(variable string, elem ...string) string {
	if dir := in.getenv(variable); dir != "" {
		return in.path(dir)
	}
	home := in.getenv("HOME")
	if home == "" {
		// The agent then asks the system. Another user's launch always has HOME.
		if account, err := user.LookupId(strconv.Itoa(os.Geteuid())); err == nil {
			home = account.HomeDir
		}
	}
	return in.path(home, filepath.Join(elem...))
}

const scratchPrefix = "deadbolt-hook-"

// makeScratch returns a name for our plugin or extension. It is new each time,
// so that no list of disabled ones has it.
func (in *installer) makeScratch() (name string, err error) {
	parent := os.TempDir()
	if in.Owner != nil {
		parent = "/tmp" // ours may be private
	}
	parent, err = filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	name = scratchPrefix + strings.ToLower(rand.Text()[:12])
	dir := filepath.Join(parent, name)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", fmt.Errorf("make a folder for the hook (TMPDIR says where): %w", err)
	}
	in.plan.Scratch = dir
	return name, nil
}

// write makes a JSON file in the scratch folder.
func (in *installer) write(content object, elem ...string) error {
	path := filepath.Join(in.plan.Scratch, filepath.Join(elem...))
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(compact(content)), 0o600)
}

// handOver gives the scratch folder to the command's user. The folder itself
// goes last, so that the user cannot swap a path while we work inside.
func (in *installer) handOver() error {
	if in.Owner == nil || in.plan.Scratch == "" {
		return nil
	}
	var paths []string
	err := filepath.WalkDir(in.plan.Scratch, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	})
	for _, path := range slices.Backward(paths) {
		err = errors.Join(err, os.Lchown(path, int(in.Owner.Uid), int(in.Owner.Gid)))
	}
	return err
}

// compact returns JSON without space, and with sorted keys.
func compact(v any) string {
	text, err := json.Marshal(v, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err) // v holds only strings, numbers and booleans
	}
	return string(text)
}
