package logfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
)

// A Reader reads a log across its segments, while it is being written.
type Reader struct {
	Dir string
	// Skipped, if set, is called when output was rotated away before it was read.
	Skipped func()

	file   *os.File
	number int
}

// CopyTo writes to w all that has been logged since the last call.
func (r *Reader) CopyTo(w io.Writer) error {
	for {
		// Listed first: once a later segment exists, the open one is complete.
		numbers, err := segments(r.Dir)
		if err != nil {
			return err
		}
		if r.file != nil {
			if _, err := io.Copy(w, r.file); err != nil {
				return err
			}
		}
		next := slices.IndexFunc(numbers, func(n int) bool { return n > r.number })
		if next < 0 {
			return nil
		}
		file, err := os.Open(segmentPath(r.Dir, numbers[next]))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if numbers[next] != r.number+1 && r.Skipped != nil {
			r.Skipped()
		}
		r.Close()
		r.file, r.number = file, numbers[next]
	}
}

// Close releases the open segment.
func (r *Reader) Close() { r.file.Close() }
