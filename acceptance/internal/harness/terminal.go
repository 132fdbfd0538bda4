package harness

import (
	"os"
	"os/exec"
	"strings"
	"sync"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// Keys that a terminal turns into signals.
const (
	CtrlC = "\x03"
	CtrlZ = "\x1a"
)

// Terminal is a pseudo-terminal of 24 rows and 80 columns, seen from the
// keyboard and screen.
type Terminal struct {
	// Process leads the terminal's session. Its streams are not captured.
	Process *Process

	w      *World
	master *os.File
	tty    *os.File

	mu     sync.Mutex // guards the rest
	screen []byte
	seen   int // how much of screen Expect has passed over
}

// Terminal starts cmd with a new terminal as its controlling terminal, and as
// each standard stream that is not set.
func (w *World) Terminal(cmd *exec.Cmd) *Terminal {
	w.t.Helper()
	blocking, tty, err := pty.Open()
	w.must(err)
	defer blocking.Close()
	w.own(tty.Name())
	// Closing a descriptor ends a read of it only if it is non-blocking.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	w.must(err)
	w.must(unix.SetNonblock(fd, true))
	term := &Terminal{w: w, master: os.NewFile(uintptr(fd), "pty"), tty: tty}
	term.Resize(24, 80)

	cmd.Stdin, cmd.SysProcAttr.Setctty = tty, true
	if cmd.Stdout == nil {
		cmd.Stdout = tty
	}
	if cmd.Stderr == nil {
		cmd.Stderr = tty
	}
	cmd.Env = append(cmd.Env, "TERM=xterm")
	term.Process = w.Launch(cmd)
	w.t.Cleanup(term.Hangup)
	go term.record()
	return term
}

func (term *Terminal) record() {
	buf := make([]byte, 4096)
	for {
		n, err := term.master.Read(buf)
		term.mu.Lock()
		term.screen = append(term.screen, buf[:n]...)
		term.mu.Unlock()
		if err != nil {
			return
		}
	}
}

// Screen returns all that has been written to the terminal.
func (term *Terminal) Screen() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return string(term.screen)
}

// Type presses keys.
func (term *Terminal) Type(keys string) {
	term.w.t.Helper()
	_, err := term.master.WriteString(keys)
	term.w.must(err)
}

// Expect waits for text to be written after whatever the last Expect matched,
// and returns what came between the two.
func (term *Terminal) Expect(text string) string {
	term.w.t.Helper()
	var before string
	if !Eventually(func() bool {
		term.mu.Lock()
		defer term.mu.Unlock()
		var found bool
		before, _, found = strings.Cut(string(term.screen[term.seen:]), text)
		if found {
			term.seen += len(before) + len(text)
		}
		return found
	}) {
		screen := term.Screen()
		term.w.t.Fatalf("gave up waiting for %q on the terminal, which ends with:\n%q", text, screen[max(0, len(screen)-3000):])
	}
	return before
}

// Resize changes the window's size.
func (term *Terminal) Resize(rows, columns uint16) {
	term.w.t.Helper()
	term.w.must(pty.Setsize(term.tty, &pty.Winsize{Rows: rows, Cols: columns}))
}

// Modes returns the terminal's settings, as "stty -g" prints them.
func (term *Terminal) Modes() string {
	term.w.t.Helper()
	stty := term.w.Program("stty", "-g")
	stty.Stdin = term.tty
	return term.w.Launch(stty).Wait().Exits(0).Stdout
}

// Hangup closes the terminal, as closing its window does.
func (term *Terminal) Hangup() {
	term.master.Close()
	term.tty.Close()
}
