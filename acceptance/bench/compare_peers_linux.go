package main

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// contender is one way to run a command and stop it. docs/comparison.md has
// the results.
type contender struct {
	name        string
	root        bool // the others run as an ordinary user
	cannotForce bool
	// prepare sets a job up. Its stop sends TERM and then KILL, as far as the
	// contender can; if forced, it sends KILL at once.
	prepare func(w *harness.World, command []string, forced bool) *job
}

var contenders = []contender{
	{name: "deadbolt, root", root: true, prepare: underDeadbolt},
	{name: "deadbolt, user", prepare: underDeadbolt},
	{name: "timeout", prepare: underTimeout},
	{name: "tini", cannotForce: true, prepare: underTini},
	{name: "dumb-init", prepare: underDumbInit},
	{name: "supervisord", prepare: underSupervisord},
	{name: "s6", prepare: underS6},
	{name: "bubblewrap", prepare: underBubblewrap},
	{name: "tini, PID 1", prepare: underInit("tini", "-g", "--")},
	{name: "dumb-init, PID 1", prepare: underInit("dumb-init")},
}

// job is a command under a contender. Neither start nor stop waits.
type job struct {
	start, stop func()
	wrapper     *harness.Process // a daemon runs from the outset; any other, from start

	w        *harness.World
	daemon   bool
	requests []*harness.Process
}

// wrapped returns a job that starts by running cmd.
func wrapped(w *harness.World, cmd *exec.Cmd) *job {
	j := &job{w: w}
	j.start = func() { j.wrapper = w.Launch(cmd) }
	return j
}

// served starts a daemon, and returns its job once the file ready exists.
func served(w *harness.World, cmd *exec.Cmd, ready string) *job {
	j := &job{w: w, daemon: true, wrapper: w.Launch(cmd)}
	j.wrapper.Until(ready, func() bool { return w.Exists(ready) })
	return j
}

// request returns a step that starts a control program.
func (j *job) request(program string, args ...string) func() {
	return func() { j.requests = append(j.requests, j.w.Launch(j.w.Program(program, args...))) }
}

// signal returns a step that signals the wrapper.
func (j *job) signal(sig syscall.Signal) func() {
	return func() { j.wrapper.Signal(sig) }
}

// escalate returns the stop for a wrapper that has no timer of its own: TERM,
// and the last signal after the grace.
func (j *job) escalate(last syscall.Signal, forced bool) func() {
	if forced {
		return j.signal(last)
	}
	return func() {
		j.wrapper.Signal(syscall.SIGTERM)
		time.AfterFunc(compareGrace, func() { _ = j.wrapper.Cmd.Process.Signal(last) }) // it has usually ended
	}
}

func (j *job) awaitRequests() {
	for _, request := range j.requests {
		request.Wait()
	}
}

// settle waits out a job whose command has ended, so that it disturbs no other.
func (j *job) settle() {
	j.awaitRequests()
	if !j.daemon {
		j.wrapper.Wait()
	}
}

func before(w *harness.World, command []string, program string, args ...string) *exec.Cmd {
	return w.Program(program, slices.Concat(args, command)...)
}

func underDeadbolt(w *harness.World, command []string, forced bool) *job {
	id := rand.Text()
	j := wrapped(w, before(w, command, w.Bin, "run", "--agent", id, "--grace", compareGrace.String(), "--"))
	j.stop = j.request(w.Bin, "kill", id)
	if forced {
		j.stop = j.request(w.Bin, "kill", "--now", id)
	}
	return j
}

func underTimeout(w *harness.World, command []string, forced bool) *job {
	how := "--kill-after=" + compareGrace.String()
	if forced {
		how = "--signal=KILL"
	}
	j := wrapped(w, before(w, command, "timeout", how, "120"))
	j.stop = j.signal(syscall.SIGALRM) // as its own timer does
	return j
}

func underTini(w *harness.World, command []string, _ bool) *job {
	j := wrapped(w, before(w, command, "tini", "-s", "-g", "--"))
	j.stop = j.signal(syscall.SIGTERM)
	return j
}

func underDumbInit(w *harness.World, command []string, forced bool) *job {
	j := wrapped(w, before(w, command, "dumb-init", "--rewrite", fmt.Sprintf("%d:%d", syscall.SIGUSR1, syscall.SIGKILL)))
	j.stop = j.escalate(syscall.SIGUSR1, forced)
	return j
}

// underInit starts and stops an init as a container runtime does.
func underInit(program string, args ...string) func(*harness.World, []string, bool) *job {
	return func(w *harness.World, command []string, forced bool) *job {
		cmd := before(w, command, program, args...)
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID
		j := wrapped(w, cmd)
		j.stop = j.escalate(syscall.SIGKILL, forced)
		return j
	}
}

func underBubblewrap(w *harness.World, command []string, _ bool) *job {
	j := wrapped(w, before(w, command, "bwrap", "--dev-bind", "/", "/", "--proc", "/proc", "--unshare-pid", "--die-with-parent"))
	j.stop = j.signal(syscall.SIGKILL)
	return j
}

func underSupervisord(w *harness.World, command []string, forced bool) *job {
	dir, signal := w.Mkdir(rand.Text()), "TERM"
	if forced {
		signal = "KILL"
	}
	w.Script(dir+"/run", execLine(command))
	config := w.Write(dir+"/supervisord.conf", fmt.Sprintf(`[supervisord]
nodaemon=true
logfile=%[1]s/log
pidfile=%[1]s/pid
[unix_http_server]
file=%[1]s/socket
[supervisorctl]
serverurl=unix://%[1]s/socket
[rpcinterface:supervisor]
supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface
[program:job]
command=%[1]s/run
autostart=false
autorestart=false
startsecs=0
stopasgroup=true
killasgroup=true
stopsignal=%[2]s
stopwaitsecs=%.0[3]f
`, dir, signal, compareGrace.Seconds()))
	j := served(w, w.Program("supervisord", "-c", config), dir+"/pid")
	j.start = j.request("supervisorctl", "-c", config, "start", "job")
	j.stop = j.request("supervisorctl", "-c", config, "stop", "job")
	return j
}

func underS6(w *harness.World, command []string, forced bool) *job {
	dir := w.Mkdir(rand.Text())
	w.Write(dir+"/down", "")
	w.Write(dir+"/timeout-kill", fmt.Sprintln(compareGrace.Milliseconds()))
	// s6 signals one process, and leaves the rest of the group to finish.
	w.Script(dir+"/run", "echo $$ >group\n"+execLine(command))
	w.Script(dir+"/finish", `read -r group <group && kill -s KILL -- "-$group"`)
	j := served(w, w.Program("s6-supervise", dir), dir+"/supervise/status")
	j.start = j.request("s6-svc", "-o", dir)
	j.stop = j.request("s6-svc", "-d", dir)
	if forced {
		j.stop = j.request("s6-svc", "-k", dir)
	}
	return j
}

// execLine returns the shell's line that becomes command.
func execLine(command []string) string {
	var line strings.Builder
	line.WriteString("exec")
	for _, word := range command {
		line.WriteString(" '" + strings.ReplaceAll(word, "'", `'\''`) + "'")
	}
	return line.String()
}
