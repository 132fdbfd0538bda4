package harness

import (
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
)

// Patience is how long a test waits for something that should happen at once.
// It is generous because only a failing test uses it up.
const Patience = 45 * time.Second

// Until polls until done reports true, and fails the test after [Patience].
func Until(t T, what string, done func() bool) {
	t.Helper()
	if !Eventually(done) {
		t.Fatalf("gave up waiting for %s", what)
	}
}

// Eventually polls until done reports true, and gives up after [Patience].
func Eventually(done func() bool) bool {
	giveUp := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(giveUp) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Process is a started program. It is killed when the test ends.
type Process struct {
	Cmd *exec.Cmd

	t              T
	stdout, stderr *os.File // nil if the caller chose the stream
	done           chan struct{}
}

// Launch starts a command from [World.Program], [World.Command] or
// [World.Shell]. Output streams that are not set are captured in files, not
// pipes, so waiting for the program never waits for its descendants.
func (w *World) Launch(cmd *exec.Cmd) *Process {
	w.t.Helper()
	p := &Process{Cmd: cmd, t: w.t, done: make(chan struct{})}
	if cmd.Stdout == nil {
		p.stdout = w.capture()
		cmd.Stdout = p.stdout
	}
	if cmd.Stderr == nil {
		p.stderr = w.capture()
		cmd.Stderr = p.stderr
	}
	w.must(cmd.Start())
	go func() {
		_ = cmd.Wait() // the outcome is read from ProcessState
		close(p.done)
	}()
	w.t.Cleanup(func() {
		if t, ok := w.t.(testing.TB); ok && t.Failed() && p.Stderr() != "" {
			t.Logf("stderr of %.100s:\n%.1000s", strings.Join(cmd.Args, " "), p.Stderr())
		}
		_ = cmd.Process.Kill() // it has usually ended
		<-p.done
	})
	return p
}

// capture returns a nameless file for a program's output.
func (w *World) capture() *os.File {
	w.t.Helper()
	named, err := os.CreateTemp(w.Dir, ".output-")
	w.must(err)
	defer named.Close()
	defer os.Remove(named.Name())
	w.own(named.Name())
	file, err := os.OpenFile(named.Name(), os.O_RDWR|os.O_APPEND, 0)
	w.must(err)
	w.t.Cleanup(func() { file.Close() })
	return file
}

func captured(file *os.File) string {
	if file == nil {
		return ""
	}
	content, _ := io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64))
	return string(content)
}

// PID returns the program's process id.
func (p *Process) PID() int { return p.Cmd.Process.Pid }

// Stdout returns what the program has written to stdout so far.
func (p *Process) Stdout() string { return captured(p.stdout) }

// Stderr returns what the program has written to stderr so far.
func (p *Process) Stderr() string { return captured(p.stderr) }

// Running reports whether the program has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Signal signals the program, and fails the test if it has ended.
func (p *Process) Signal(sig syscall.Signal) {
	p.t.Helper()
	if err := p.Cmd.Process.Signal(sig); err != nil {
		p.t.Fatalf("send %v: %v\n%v", sig, err, p.snapshot())
	}
}

// Await waits until text appears on stdout or stderr. It fails the test as
// soon as the program ends without having written it.
func (p *Process) Await(text string) *Process {
	p.t.Helper()
	p.Until(fmt.Sprintf("%q", text), func() bool {
		return strings.Contains(p.Stdout(), text) || strings.Contains(p.Stderr(), text)
	})
	return p
}

// Listening waits until an address takes connections. A socket's file is there sooner.
func (p *Process) Listening(network, address string) *Process {
	p.t.Helper()
	p.Until("a listener at "+address, func() bool {
		conn, err := net.Dial(network, address)
		return err == nil && conn.Close() == nil
	})
	return p
}

// Until is like the function [Until], but gives up when the program ends, and
// shows its output on failure.
func (p *Process) Until(what string, done func() bool) {
	p.t.Helper()
	met := false
	Eventually(func() bool {
		running := p.Running()
		met = done()
		return met || !running
	})
	if !met {
		p.t.Fatalf("gave up waiting for %s\n%v", what, p.snapshot())
	}
}

// Wait waits for the program to end, which [World.Life] makes certain.
func (p *Process) Wait() Result {
	<-p.done
	return p.snapshot()
}

func (p *Process) snapshot() Result {
	r := Result{Args: p.Cmd.Args, Status: -1, t: p.t}
	if !p.Running() {
		status := p.Cmd.ProcessState.Sys().(syscall.WaitStatus)
		r.Status = status.ExitStatus()
		if status.Signaled() {
			r.Signal = status.Signal()
			r.Status = 128 + int(r.Signal)
		}
	}
	r.Stdout, r.Stderr = p.Stdout(), p.Stderr()
	return r
}

// Result is how a program ended. Its checks fail the test at once, showing the
// whole result, and can be chained.
type Result struct {
	Args           []string
	Status         int            // as a shell reports it: 128+N after signal N
	Signal         syscall.Signal // the signal that ended it, or 0
	Stdout, Stderr string

	t T
}

func (r Result) String() string {
	status := fmt.Sprint(r.Status)
	switch {
	case r.Status < 0:
		status = "still running"
	case r.Signal != 0:
		status += " (" + r.Signal.String() + ")"
	}
	return fmt.Sprintf("command: %.300q\nstatus: %s\nstdout: %.4000s\nstderr: %.4000s", r.Args, status, r.Stdout, r.Stderr)
}

// Check fails the test with the given message unless ok.
func (r Result) Check(ok bool, format string, args ...any) Result {
	r.t.Helper()
	if !ok {
		r.t.Fatalf("%s\n%v", fmt.Sprintf(format, args...), r)
	}
	return r
}

// Exits checks that the program exited, with that status, and was not ended by
// a signal.
func (r Result) Exits(status int) Result {
	r.t.Helper()
	return r.Check(r.Status == status && r.Signal == 0, "want exit status %d", status)
}

// StdoutIs checks the whole of stdout.
func (r Result) StdoutIs(want string) Result {
	r.t.Helper()
	return r.Check(r.Stdout == want, "want stdout %q", want)
}

// StderrIs checks the whole of stderr.
func (r Result) StderrIs(want string) Result {
	r.t.Helper()
	return r.Check(r.Stderr == want, "want stderr %q", want)
}

// StdoutHas checks that stdout contains every part.
func (r Result) StdoutHas(parts ...string) Result {
	r.t.Helper()
	for _, part := range parts {
		r.Check(strings.Contains(r.Stdout, part), "want %q in stdout", part)
	}
	return r
}

// StderrHas checks that stderr contains every part.
func (r Result) StderrHas(parts ...string) Result {
	r.t.Helper()
	for _, part := range parts {
		r.Check(strings.Contains(r.Stderr, part), "want %q in stderr", part)
	}
	return r
}

// JSON decodes stdout into v.
func (r Result) JSON(v any) Result {
	r.t.Helper()
	err := json.Unmarshal([]byte(r.Stdout), v)
	return r.Check(err == nil, "want JSON on stdout: %v", err)
}
