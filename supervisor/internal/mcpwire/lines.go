// Package mcpwire is the stdio form of the Model Context Protocol, in both
// protocol generations. It splits a stream into lines, reads what a client
// sends, and writes the few messages that deadbolt composes itself.
package mcpwire

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

// bufferSize is the usual capacity of a pipe.
const bufferSize = 64 << 10

// TooLongError reports a line that was over the limit, and has been skipped.
type TooLongError struct {
	Limit    int
	Envelope Envelope // who is waiting for the message
}

func (e *TooLongError) Error() string {
	return fmt.Sprintf("the message is over the limit of %d MiB", e.Limit>>20)
}

// Reader reads one message a line.
type Reader struct {
	in           *bufio.Reader
	limit        int
	unterminated bool
}

// NewReader reads lines of up to limit bytes, not counting the newline.
func NewReader(r io.Reader, limit int) *Reader {
	return &Reader{in: bufio.NewReaderSize(r, bufferSize), limit: limit}
}

// Next returns the next line, which is the caller's to keep. It ends in a newline
// even if the stream's last does not, and has no byte-order mark. After a
// [*TooLongError] reading can go on; the end of the stream is [io.EOF].
func (r *Reader) Next() ([]byte, error) {
	var parts [][]byte
	last, err := r.in.ReadSlice('\n')
	size := len(last)
	for errors.Is(err, bufio.ErrBufferFull) && size <= r.limit {
		parts = append(parts, bytes.Clone(last))
		last, err = r.in.ReadSlice('\n')
		size += len(last)
	}
	parts = append(parts, last)
	switch {
	case size > r.limit+1 || size > r.limit && err != nil:
		return nil, r.skip(parts, err)
	case size > 0 && errors.Is(err, io.EOF):
		r.unterminated = true
		parts = append(parts, []byte("\n"))
	case err != nil:
		return nil, err
	}
	return bytes.TrimPrefix(bytes.Join(parts, nil), []byte("\uFEFF")), nil
}

// Unterminated reports whether Next had to supply the line's newline.
func (r *Reader) Unterminated() bool { return r.unterminated }

// skip discards the rest of an oversized line. It skims all of it, because the
// official TypeScript SDKs put the id last.
func (r *Reader) skip(parts [][]byte, err error) error {
	var s skimmer
	for _, part := range parts {
		s.feed(part)
	}
	for errors.Is(err, bufio.ErrBufferFull) {
		var part []byte
		part, err = r.in.ReadSlice('\n')
		s.feed(part)
	}
	return &TooLongError{Limit: r.limit, Envelope: s.envelope()}
}
