package procgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
)

// execute starts cmd as execvp(3) would, and returns its PID.
func execute(cmd Command, sys *syscall.SysProcAttr) (int, error) {
	attr := syscall.ProcAttr{Dir: cmd.Dir, Env: cmd.environ(), Sys: sys}
	paths, err := cmd.Locate()
	if err != nil {
		return 0, err
	}
	files := launch.Files{0: cmd.Stdin, 1: cmd.Stdout, 2: cmd.Stderr}
	failure := &StartError{Name: cmd.Args[0], Errno: syscall.ENOENT, Found: true}
	for _, path := range paths {
		pid, err := cmd.Step.Process(path, cmd.Args, attr, files)
		if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line
			pid, err = cmd.Step.Process("/bin/sh", slices.Concat([]string{"sh", path}, cmd.Args[1:]), attr, files)
		}
		if err == nil {
			return pid, nil
		}
		errno, fromExec := err.(syscall.Errno) //nolint:errorlint // a wrapped errno is about some other file
		if !fromExec || isErrno(err, syscall.EAGAIN, syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE) {
			return 0, fmt.Errorf("start a process: %w", err)
		}
		failure.Errno = errno
		if errno != syscall.EACCES {
			return 0, failure
		}
	}
	if cmd.barredFromDir() {
		return 0, fmt.Errorf("working directory %q: user %d may not enter it", cmd.Dir, cmd.User.Uid)
	}
	return 0, failure
}

// barredFromDir tells a folder that cmd's user may not enter from a file that
// they may not execute, which a child reports alike. The trial child enters the
// folder and then fails to find the empty path, so nothing runs.
func (cmd Command) barredFromDir() bool {
	if cmd.User == nil || cmd.Dir == "" {
		return false
	}
	_, err := syscall.ForkExec("", []string{""}, &syscall.ProcAttr{Dir: cmd.Dir, Sys: &syscall.SysProcAttr{Credential: cmd.User}})
	return errors.Is(err, syscall.EACCES)
}

// Check returns the error that starting cmd would, as far as that can be told
// without starting anything.
func (cmd Command) Check() error {
	var err error
	if cmd.Containment == Cgroup {
		_, err = cgroupParent() // Available makes one, which a signal could leave behind
	} else if cmd.Containment != "" {
		err = cmd.Containment.Available()
	}
	if err != nil {
		return unavailableError{cmd.Containment, err}
	}
	_, err = cmd.Locate()
	return err
}

// Locate lists the files to try, of which there is at least one.
func (cmd Command) Locate() ([]string, error) {
	if len(cmd.Args) == 0 {
		return nil, errors.New("no command to run")
	}
	// From the child, a missing folder looks like a missing command.
	if cmd.Dir != "" {
		if _, err := os.Stat(cmd.Dir + "/."); err != nil {
			return nil, fmt.Errorf("working directory %q: %w", cmd.Dir, errors.Unwrap(err))
		}
	}
	paths := candidates(cmd.Args[0], cmd.environ(), cmd.Dir)
	if len(paths) == 0 {
		return nil, &StartError{Name: cmd.Args[0], Errno: syscall.ENOENT}
	}
	return paths, nil
}

func (cmd Command) environ() []string {
	if cmd.Env == nil {
		return os.Environ()
	}
	return cmd.Env
}

// candidates lists the files that name may mean, for a command that runs in dir.
func candidates(name string, env []string, dir string) []string {
	stat := func(path string) (os.FileInfo, error) {
		if dir != "" && !filepath.IsAbs(path) {
			path = dir + "/" + path
		}
		return os.Stat(path)
	}
	if strings.Contains(name, "/") {
		if _, err := stat(name); errors.Is(err, syscall.ENOENT) {
			return nil
		}
		return []string{name}
	}
	search, ok := os.LookupEnv("PATH")
	if !ok {
		search = "/usr/local/bin:/usr/bin:/bin"
	}
	if i := slices.IndexFunc(env, func(v string) bool { return strings.HasPrefix(v, "PATH=") }); i >= 0 {
		search = env[i][len("PATH="):]
	}
	var paths []string
	for folder := range strings.SplitSeq(search, ":") {
		path := filepath.Join(folder, name)
		if info, err := stat(path); err == nil && !info.IsDir() {
			paths = append(paths, path)
		}
	}
	return paths
}

func isErrno(err error, among ...syscall.Errno) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && slices.Contains(among, errno)
}
