package agents

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"time"
)

const (
	askTimeout = 2 * time.Minute // npx may have to download the agent first
	askLinger  = 2 * time.Second // for the agent to exit once its input has ended
)

// A Starter starts a command as the agent would be started, to be stopped at the
// deadline. The function that it returns waits for the command's end, stops it
// after linger, and names the reason if anything else had stopped it.
type Starter func(command []string, streams [3]*os.File, deadline time.Time) (func(linger time.Duration) (string, error), error)

// AskThrough returns a [Launch] Ask that uses start.
func AskThrough(start Starter) func([]string, string, func(io.Reader) error) error {
	return func(command []string, input string, read func(io.Reader) error) error {
		var ours, theirs [3]*os.File
		closeAll := func(files *[3]*os.File) {
			for _, file := range files {
				file.Close()
			}
		}
		defer closeAll(&ours)
		defer closeAll(&theirs)
		for i := range ours {
			var err error
			ours[i], theirs[i], err = os.Pipe()
			if err != nil {
				return &StartError{Err: err}
			}
		}
		ours[0], theirs[0] = theirs[0], ours[0]

		deadline := time.Now().Add(askTimeout)
		end, err := start(command, theirs, deadline)
		if err != nil {
			return &StartError{Err: err}
		}
		closeAll(&theirs)
		complaint := make(chan []byte, 1)
		go func() { complaint <- lastWords(ours[2]) }()

		_ = ours[1].SetReadDeadline(deadline) // pipes have deadlines
		_, _ = ours[0].WriteString(input)     // if it has gone, read says so
		readErr := read(ours[1])
		ours[0].Close()
		reason, err := end(askLinger)
		if err != nil {
			return &StartError{Err: err}
		}
		if readErr == nil {
			return nil
		}
		if reason != "" {
			readErr = fmt.Errorf("%w (%s)", readErr, reason)
		}
		_ = ours[2].SetReadDeadline(time.Now().Add(askLinger))
		if words := <-complaint; len(words) > 0 {
			return fmt.Errorf("%w, saying %q", readErr, words)
		}
		return readErr
	}
}

// lastWords reads r to its end, and returns the last few lines' worth.
func lastWords(r io.Reader) (words []byte) {
	const most = 300
	for chunk := make([]byte, 4096); ; {
		n, err := r.Read(chunk)
		words = append(words, chunk[:n]...)
		words = words[max(0, len(words)-most):]
		if err != nil {
			return bytes.TrimSpace(words)
		}
	}
}
