package agents

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// RedirectWord follows "hook" in the command of a shim.
const RedirectWord = "redirect"

func (s *Setup) shimDir() string { return filepath.Join(s.Dir(), "bin") }

// shim returns a command that starts a host's program so that it uses the meter.
// A bare name is looked for on PATH.
func (s *Setup) shim(host hook.Host, command ...string) []string {
	return append([]string{s.Binary, "hook", RedirectWord, string(host), s.shimDir()}, command...)
}

// Shimmed returns a job's command, behind the shim if it names an agent by a path, which would pass that.
func (s *Setup) Shimmed(command []string) []string {
	host := Named(command[0])
	if s.Meter == nil || host == "" || !strings.Contains(command[0], "/") {
		return command
	}
	return s.shim(host, command...)
}

func (s *Setup) syncShims() (err error) {
	for _, host := range s.Shims {
		script := "#!/bin/sh\nexec"
		for _, word := range s.shim(host, string(host)) {
			script += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		script += ` "$@"` + "\n"
		if path := filepath.Join(s.shimDir(), string(host)); readSmall(path) != script {
			err = errors.Join(err, s.change(func() error { return replace(path, strings.NewReader(script), 0o700) }))
		}
	}
	return err
}

// onItsPath returns those of the hosts that the launch would find by name.
func (l launch) onItsPath(hosts ...hook.Host) []hook.Host {
	return slices.DeleteFunc(hosts, func(host hook.Host) bool { return l.findAgent(host) == "" })
}

// findAgent returns the file that a host's name stands for on PATH, shims aside, or "".
func (l launch) findAgent(host hook.Host) string {
	for _, dir := range filepath.SplitList(l.getenv("PATH")) {
		file := l.path(dir, string(host))
		info, err := os.Stat(file)
		if err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 && !isOurs(dir) {
			return file
		}
	}
	return ""
}

// RunShim takes the words that follow RedirectWord, and becomes the agent.
// It returns only with the status of a shell that cannot start a command.
func RunShim(args []string, route Router) int {
	const cannotStart, notFound = 126, 127
	fail := func(status int, format string, args ...any) int {
		fmt.Fprintf(os.Stderr, "deadbolt: "+format+"\n", args...)
		return status
	}
	host, s, file := hook.Host(args[0]), setupAround(args[1]), args[2]
	if s == nil {
		return fail(cannotStart, "%s is not started, since %s has been damaged", host.Title(), filepath.Dir(args[1]))
	}
	if !strings.Contains(file, "/") {
		file = launch{env: os.Environ()}.findAgent(host)
	}
	if file == "" {
		return fail(notFound, "%s is not on PATH", host)
	}
	_ = s.Sync() // the job may just have written the agent's settings; a failure is reported at the run's end
	p := procgroup.Program{Args: append([]string{file}, args[3:]...), Env: os.Environ()}
	if host == hook.Codex {
		s.warnOfCodexSandbox(launchOf(p))
	}
	var err error
	if s.Meter != nil {
		p, err = s.redirect(host, p, route)
	}
	if err != nil {
		return fail(cannotStart, "%v%s", err, UnmeteredAdvice)
	}
	return fail(cannotStart, "start %s: %v", file, syscall.Exec(file, p.Args, p.Env))
}
