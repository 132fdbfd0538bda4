// Package harness runs the built deadbolt binary in disposable surroundings.
//
// Start with [New]. A test package calls [Main] from its TestMain.
package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// T is the part of testing.TB that the harness needs. The benchmark command
// implements it too.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Nobody is the user and group id that root drops to in an [Unprivileged] world.
const Nobody = 65534

// Option changes how a world's programs run.
type Option int

const (
	// Unprivileged runs programs as [Nobody] if the caller is root, and as the
	// caller otherwise.
	Unprivileged Option = iota
	// Root skips the test unless the caller is root.
	Root
	// Delegated lets the world's user make cgroups, as a systemd user session
	// does. It skips the test on a host where the caller cannot arrange that.
	Delegated
	// Bare leaves programs in the caller's cgroup, so that a benchmark times
	// nothing but the program.
	Bare
)

// World is a temporary home, store and working folder. Whatever runs in it is
// stopped, and the folder removed, when the test ends.
type World struct {
	Bin    string // the deadbolt binary; also first on PATH
	Dir    string // the working folder, with a short path; holds the three below
	Home   string
	DB     string
	Events string
	// Env is the environment of every program: the caller's, without its
	// DEADBOLT_ variables, and with the paths above.
	Env []string
	// Life bounds each program started from now on.
	Life time.Duration
	// Cgroup holds every program of the world. It is nil where the caller
	// cannot make cgroups, and in a [Bare] world.
	Cgroup *Cgroup

	t    T
	user *syscall.Credential // nil for the caller's own
}

// New makes a world, building the binary first if this process has not yet.
func New(t T, options ...Option) *World {
	t.Helper()
	root := os.Geteuid() == 0
	if slices.Contains(options, Root) && !root {
		t.Skipf("needs root")
	}
	w := &World{Bin: Binary(t), Life: 2 * Patience, t: t}
	if slices.Contains(options, Unprivileged) && root {
		w.user = &syscall.Credential{Uid: Nobody, Gid: Nobody}
	}

	var err error
	w.Dir, err = publicTempDir("deadbolt-world-")
	w.must(err)
	t.Cleanup(func() { os.RemoveAll(w.Dir) })
	w.own(w.Dir)
	w.Home = w.Mkdir("home")
	w.DB, w.Events = w.Path("state", "deadbolt.db"), w.Path("state", "events.jsonl")

	w.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "DEADBOLT_") || strings.HasPrefix(v, "XDG_")
	})
	w.Setenv("HOME", w.Home)
	w.Setenv("TMPDIR", w.Mkdir("tmp"))
	w.Setenv("PATH", filepath.Dir(w.Bin)+":"+os.Getenv("PATH"))
	w.Setenv("DEADBOLT_DB", w.DB)
	w.Setenv("DEADBOLT_EVENTS", w.Events)
	t.Cleanup(w.forgetRuns)

	if !slices.Contains(options, Bare) {
		w.contain(slices.Contains(options, Delegated))
	}
	t.Cleanup(w.killRuns)
	return w
}

func (w *World) contain(delegate bool) {
	w.t.Helper()
	cgroup, err := NewCgroup()
	if err != nil {
		if delegate {
			w.t.Skipf("needs a cgroup of its own: %v", err)
		}
		return
	}
	w.Cgroup = cgroup
	w.t.Cleanup(func() { w.must(cgroup.Remove()) })
	if delegate {
		_ = unix.Setxattr(cgroup.Dir, "user.delegate", []byte("1"), 0) // systemd's mark, which older kernels cannot keep
		for _, name := range []string{".", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control"} {
			w.own(filepath.Join(cgroup.Dir, name))
		}
	}
}

// killRuns ends the runs that a test left going, in a way that lets them tidy
// up. It is best effort: the test may have damaged the store on purpose.
func (w *World) killRuns() {
	if w.Exists(w.DB) && (w.Cgroup == nil || len(w.Cgroup.PIDs()) > 0) {
		_ = w.Command("kill", "--all", "--now").Run()
	}
}

// With returns a view of the world that reports to t, for use in a subtest.
// Its environment can be changed without changing w's.
func (w *World) With(t T) *World {
	view := *w
	view.t, view.Env = t, slices.Clone(w.Env)
	return &view
}

// Setenv sets a variable for programs started from now on.
func (w *World) Setenv(name, value string) {
	w.Unsetenv(name)
	w.Env = append(w.Env, name+"="+value)
}

// Unsetenv removes a variable for programs started from now on.
func (w *World) Unsetenv(name string) {
	w.Env = slices.DeleteFunc(w.Env, func(v string) bool { return strings.HasPrefix(v, name+"=") })
}

// Path returns a path in the world's folder. An absolute path stays as it is.
func (w *World) Path(elem ...string) string {
	path := filepath.Join(elem...)
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(w.Dir, path)
}

// Mkdir makes a private folder, and any above it, and returns its path.
func (w *World) Mkdir(name string) string {
	w.t.Helper()
	path := w.Path(name)
	if _, err := os.Stat(path); err != nil {
		w.Mkdir(filepath.Dir(path))
		w.must(os.Mkdir(path, 0o700))
		w.own(path)
	}
	return path
}

// Write makes a private file, and the folders above it, and returns its path.
func (w *World) Write(name, content string) string {
	w.t.Helper()
	path := w.Path(name)
	w.Mkdir(filepath.Dir(path))
	w.must(os.WriteFile(path, []byte(content), 0o600))
	w.own(path)
	return path
}

// Script writes an executable shell script and returns its path.
func (w *World) Script(name, body string) string {
	w.t.Helper()
	// A child forked by a parallel test would inherit the descriptor that is
	// open for writing, and make the script "text file busy".
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	path := w.Write(name, "#!/bin/sh\n"+body+"\n")
	w.must(os.Chmod(path, 0o755))
	return path
}

// Read returns a file's content, or "" if there is no such file.
func (w *World) Read(name string) string {
	w.t.Helper()
	content, err := os.ReadFile(w.Path(name))
	if !os.IsNotExist(err) {
		w.must(err)
	}
	return string(content)
}

// Exists reports whether there is a file of that name.
func (w *World) Exists(name string) bool {
	_, err := os.Lstat(w.Path(name))
	return err == nil
}

// Await waits until a file holds at least one whole line, and returns its
// content without surrounding space.
func (w *World) Await(name string) string {
	w.t.Helper()
	Until(w.t, "a line in the file "+name, func() bool { return strings.Contains(w.Read(name), "\n") })
	return strings.TrimSpace(w.Read(name))
}

// Program prepares any program to run in the world, in a session of its own
// and so without a terminal. It is killed after w.Life.
func (w *World) Program(name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), w.Life)
	w.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env = w.Dir, slices.Clone(w.Env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: w.user}
	cmd.WaitDelay = Patience
	if w.Cgroup != nil {
		w.Cgroup.Enter(cmd.SysProcAttr)
	}
	return cmd
}

// Command prepares deadbolt with the given arguments.
func (w *World) Command(args ...string) *exec.Cmd { return w.Program(w.Bin, args...) }

// Shell prepares a POSIX shell script, with args as $1 and on.
func (w *World) Shell(script string, args ...string) *exec.Cmd {
	return w.Program("/bin/sh", append([]string{"-c", script, "sh"}, args...)...)
}

// Start starts deadbolt with the given arguments.
func (w *World) Start(args ...string) *Process {
	w.t.Helper()
	return w.Launch(w.Command(args...))
}

// Run runs deadbolt to its end, whatever its status.
func (w *World) Run(args ...string) Result {
	w.t.Helper()
	return w.Start(args...).Wait()
}

// OK runs deadbolt to its end, and fails the test unless it exits 0.
func (w *World) OK(args ...string) Result {
	w.t.Helper()
	return w.Run(args...).Exits(0)
}

// Sh runs a shell script to its end, whatever its status.
func (w *World) Sh(script string, args ...string) Result {
	w.t.Helper()
	return w.Launch(w.Shell(script, args...)).Wait()
}

// own gives a file to the world's user.
func (w *World) own(path string) {
	w.t.Helper()
	if w.user != nil {
		w.must(os.Lchown(path, int(w.user.Uid), int(w.user.Gid)))
	}
}

func (w *World) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("harness: %v", err)
	}
}

// publicTempDir makes a folder that any user can enter. It ignores TMPDIR,
// which may be private, and on macOS is too long to hold a socket.
func publicTempDir(prefix string) (string, error) {
	dir, err := os.MkdirTemp("/tmp", prefix)
	if err != nil {
		return "", fmt.Errorf("make a temporary folder: %w", err)
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}
