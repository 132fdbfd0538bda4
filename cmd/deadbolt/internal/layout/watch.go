package layout

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"sort"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

// fitRuns gives the runs priority over their processes, which share the rest.
func fitRuns(runs []control.Status, height int) []string {
	linesWith := func(perRun int) int {
		n := 1 + len(runs)
		for _, run := range runs {
			n += min(perRun, len(run.Processes))
		}
		return n
	}
	perRun := sort.Search(height, func(perRun int) bool { return linesWith(perRun+1) > height })
	lines := renderRuns(runs, perRun)
	if len(lines) > height {
		lines = append(lines[:height-1], fmt.Sprintf("and %d more runs", len(lines)-height+1))
	}
	return lines
}

// WatchRuns redraws the list each second, and when the window changes. Where
// output is not a terminal, it prints one list after another.
func WatchRuns(out io.Writer, list func() ([]control.Status, error)) error {
	onScreen := term.IsTerminal(int(os.Stdout.Fd()))
	signals := make(chan os.Signal, 4)
	if onScreen {
		// Only a screen needs putting back. Caught elsewhere, a signal could not end
		// a write to a pipe that nobody reads.
		defer takeScreen(out, signals)()
		if term.IsTerminal(int(os.Stdin.Fd())) {
			go awaitQuitKey(os.Stdin, signals)
		}
	}
	for {
		runs, err := list()
		if err != nil {
			return err
		}
		width, height := screenSize()
		lines := fitRuns(runs, height)
		text := strings.Join(lines, "\n") + "\n\n"
		if onScreen {
			text = frame(lines, width)
		}
		if _, err := io.WriteString(out, text); err != nil {
			return err
		}
		select {
		case sig := <-signals:
			if sig != syscall.SIGWINCH {
				return nil
			}
		case <-time.After(time.Second):
		}
	}
}

func awaitQuitKey(keys io.Reader, quit chan<- os.Signal) {
	const controlC, controlD = 3, 4
	for key := make([]byte, 1); key[0] != 'q' && key[0] != controlC && key[0] != controlD; {
		if _, err := keys.Read(key); err != nil {
			break
		}
	}
	quit <- syscall.SIGINT
}

// takeScreen turns to the alternate screen with no cursor, and to single keys, until its result is called.
func takeScreen(out io.Writer, signals chan<- os.Signal) (giveBack func()) {
	signal.Notify(signals, syscall.SIGWINCH, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	fmt.Fprint(out, "\x1b[?1049h\x1b[?25l")
	modes, err := term.MakeRaw(int(os.Stdin.Fd()))
	return func() {
		if err == nil {
			_ = term.Restore(int(os.Stdin.Fd()), modes) // the terminal may be gone
		}
		fmt.Fprint(out, "\x1b[?25h\x1b[?1049l")
	}
}

// frame returns what replaces the screen with lines.
func frame(lines []string, width int) string {
	for i, line := range lines {
		lines[i] = clip(line, width-1) // in the last column, erasing would take the last character
	}
	return "\x1b[H" + strings.Join(lines, "\x1b[K\r\n") + "\x1b[J"
}
