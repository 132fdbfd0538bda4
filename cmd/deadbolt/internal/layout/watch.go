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
		signal.Notify(signals, syscall.SIGWINCH, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		fmt.Fprint(out, "\x1b[?1049h\x1b[?25l") // the alternate screen, with no cursor
		defer fmt.Fprint(out, "\x1b[?25h\x1b[?1049l")
		if modes, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
			defer term.Restore(int(os.Stdin.Fd()), modes) //nolint:errcheck // the terminal may be gone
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
		frame := strings.Join(lines, "\n") + "\n\n"
		if onScreen {
			for i, line := range lines {
				lines[i] = clip(line, width-1) // in the last column, erasing would take the last character
			}
			frame = "\x1b[H" + strings.Join(lines, "\x1b[K\r\n") + "\x1b[J"
		}
		if _, err := io.WriteString(out, frame); err != nil {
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
