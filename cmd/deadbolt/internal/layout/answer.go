package layout

import (
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// An Inbox is what [WatchRequests] shows and answers.
type Inbox interface {
	// List returns the requests that wait, oldest first.
	List() ([]Pending, error)
	// Answer returns a sentence on what became of the answer.
	Answer(r Pending, approve bool) string
}

// settle is how long a request must have been on screen, with no answering key pressed, before
// one counts. It is longer than the wait before a held key repeats.
const settle = 800 * time.Millisecond

// fewestLines hold a request's id, run and tool.
const fewestLines = 3

const readOn = "Read to its end first: space shows more."

// A keystroke is what one read of the terminal gave. A paste is therefore no key.
type keystroke struct {
	text string
	at   time.Time
}

// A desk shows one request at a time, and decides what each key means for it.
type desk struct {
	inbox   Inbox
	waiting []Pending
	shown   string    // the id of the request on screen
	armed   time.Time // when keys begin to answer it; zero until it is drawn
	top     int       // its first line on screen
	page    int       // how many lines fit
	length  int       // how many it has
	whole   bool      // its last line has been on screen
	notice  string
}

// WatchRequests shows each request in turn on the terminal, and takes a key for its answer.
func WatchRequests(out io.Writer, inbox Inbox) error {
	signals := make(chan os.Signal, 4)
	defer takeScreen(out, signals)()
	keys := make(chan keystroke, 64)
	go readKeys(os.Stdin, keys)
	d := &desk{inbox: inbox}
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	for drawn := ""; ; {
		waiting, err := inbox.List()
		if err != nil {
			return err
		}
		bell := map[bool]string{true: "\a"}[len(d.waiting) == 0 && len(waiting) > 0]
		d.update(waiting)
		width, height := screenSize()
		next := frame(d.lines(width-1, height, time.Now()), width)
		if next != drawn {
			drawn = next
			if _, err := io.WriteString(out, next+bell); err != nil {
				return err
			}
		}
		d.drawn(time.Now())
		select {
		case <-ticker.C:
		case key, open := <-keys:
			if !open || slices.Contains([]string{"q", "\x03", "\x04"}, key.text) {
				return nil
			}
			d.press(key)
		case sig := <-signals:
			if sig != syscall.SIGWINCH {
				return nil
			}
			drawn = ""
		}
	}
}

// readKeys drops what it cannot pass on at once, as a key that waited would seem to be a later one.
func readKeys(terminal io.Reader, keys chan<- keystroke) {
	defer close(keys)
	for buffer := make([]byte, 4096); ; {
		n, err := terminal.Read(buffer)
		if err != nil {
			return
		}
		select {
		case keys <- keystroke{string(buffer[:n]), time.Now()}:
		default:
		}
	}
}

func (d *desk) index() int {
	return slices.IndexFunc(d.waiting, func(r Pending) bool { return r.ID == d.shown })
}

func (d *desk) show(id string) { d.shown, d.armed, d.top, d.whole = id, time.Time{}, 0, false }

// update keeps the request on screen for as long as it waits.
func (d *desk) update(waiting []Pending) {
	d.waiting = waiting
	if d.index() >= 0 {
		return
	}
	if d.shown != "" {
		d.notice = d.shown + " no longer waits: it was answered elsewhere, or its run has ended."
	}
	d.show("")
	if len(waiting) > 0 {
		d.show(waiting[0].ID)
	}
}

func (d *desk) drawn(now time.Time) {
	if d.armed.IsZero() {
		d.armed = now.Add(settle)
	}
}

func (d *desk) press(key keystroke) {
	at := d.index()
	if at < 0 {
		return
	}
	if d.notice == readOn {
		d.notice = ""
	}
	switch key.text {
	case "s":
		d.show(d.waiting[(at+1)%len(d.waiting)].ID)
	case " ", "\x1b[6~":
		d.top += d.page
	case "b", "\x1b[5~":
		d.top -= d.page
	case "j", "\x1b[B":
		d.top++
	case "k", "\x1b[A":
		d.top--
	case "y", "n":
		switch {
		case d.armed.IsZero() || d.page < fewestLines:
		case key.at.Before(d.armed): // it was meant for an earlier one, or is held down
			d.armed = d.armed.Add(max(0, key.at.Add(settle).Sub(d.armed)))
		case key.text == "y" && !d.whole:
			d.notice = readOn
		default:
			d.notice = d.inbox.Answer(d.waiting[at], key.text == "y")
			d.show("")
		}
	}
}

// lines returns the screen, and notes how much of the request that shows.
func (d *desk) lines(width, height int, now time.Time) []string {
	notice, at := admission.Printable(d.notice), d.index()
	if at < 0 {
		return []string{"No call waits for approval.  q quit", notice}
	}
	const around = 4 // the heading, a blank line, the keys and the notice
	body := requestLines(d.waiting[at], width)
	if len(body) != d.length && !d.whole { // its lines have moved, and some could be passed over
		d.top = 0
	}
	d.page, d.length = max(0, height-around), len(body)
	if d.page < fewestLines {
		return []string{"The window is too small to show a request."}
	}
	d.top = max(0, min(d.top, len(body)-d.page))
	end := min(len(body), d.top+d.page)
	d.whole = d.whole || end == len(body)
	keys := "y approve  n deny  s skip  q quit"
	switch {
	case d.armed.IsZero() || now.Before(d.armed):
		keys = "…"
	case end < len(body):
		keys = fmt.Sprintf("space more (%d lines)  b back  n deny  s skip  q quit", len(body)-end)
	case d.top > 0:
		keys += "  b back"
	}
	heading := fmt.Sprintf("Waiting for approval: %d of %d", at+1, len(d.waiting))
	return slices.Concat([]string{heading}, body[d.top:end], []string{"", keys, notice})
}
