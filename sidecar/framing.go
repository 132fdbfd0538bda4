package sidecar

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/textproto"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// This file frames HTTP/1.1 for the server, because net/http's server fails
// clients of DeadBolt 2.0: it refuses a request with no Host, takes a half-close
// for a cancellation, and words its own errors. Build nothing else on it.

const (
	// maxRequest bounds a request, head plus body, in bytes.
	maxRequest = 65536

	// causeHeader says for people what a reply's code says for programs. It is
	// not in the body because clients compare bodies whole.
	causeHeader = "X-Deadbolt-Cause"
	maxCause    = 1024
)

// message is one whole request, as it came.
type message struct {
	method, path, rawQuery string
	header                 textproto.MIMEHeader
	body                   []byte
	last                   bool // the client sends no more on this connection
}

// messageReader reads successive requests from one stream. Only bodies of a
// declared length are taken, so a stream has one reading.
type messageReader struct {
	source io.LimitedReader // ends where the current request must
	text   textproto.Reader
}

func newMessageReader(stream io.Reader) *messageReader {
	r := &messageReader{source: io.LimitedReader{R: stream}}
	r.text.R = bufio.NewReader(&r.source)
	return r
}

// await blocks until the first byte of the next request has arrived.
func (r *messageReader) await() error {
	r.source.N = int64(maxRequest - r.text.R.Buffered())
	_, err := r.text.R.Peek(1)
	return err
}

// read returns the request that await saw begin, or else the stream's last
// reply. A client that asks before it sends its body is told through peer to go on.
func (r *messageReader) read(peer io.Writer) (*message, *reply) {
	line, err := r.text.ReadLine()
	for line == "" && err == nil { // some clients follow a body with an empty line
		line, err = r.text.ReadLine()
	}
	if err != nil {
		return nil, r.broken(err)
	}
	header, err := r.text.ReadMIMEHeader()
	if err != nil {
		return nil, r.broken(err)
	}
	for name, values := range header {
		if strings.Contains(name, " ") || !utf8.ValidString(strings.Join(values, ",")) {
			return nil, unframed(http.StatusBadRequest, "the head must be UTF-8, with no space in a header name")
		}
	}
	method, rest, _ := strings.Cut(line, " ")
	target, version, _ := strings.Cut(rest, " ")
	if method == "" || target == "" || version != "HTTP/1.1" && version != "HTTP/1.0" || !utf8.ValidString(line) {
		return nil, unframed(http.StatusBadRequest, "the request line must read METHOD /PATH HTTP/1.1")
	}
	length, refused := r.bodyLength(header)
	if refused != nil {
		return nil, refused
	}
	if strings.EqualFold(header.Get("Expect"), "100-continue") {
		_, _ = io.WriteString(peer, "HTTP/1.1 100 Continue\r\n\r\n") // if this fails, so does the next read
	}

	m := &message{method: method, header: header, body: make([]byte, length)}
	m.path, m.rawQuery, _ = strings.Cut(target, "?")
	m.last = version == "HTTP/1.0" || strings.Contains(strings.ToLower(header.Get("Connection")), "close")
	if _, err := io.ReadFull(r.text.R, m.body); err != nil {
		return nil, r.broken(err)
	}
	return m, nil
}

var tooLarge = "head and body together exceed " + strconv.Itoa(maxRequest) + " bytes"

func (r *messageReader) bodyLength(header textproto.MIMEHeader) (uint64, *reply) {
	if header["Transfer-Encoding"] != nil {
		return 0, unframed(http.StatusLengthRequired, "Transfer-Encoding is not supported; send Content-Length")
	}
	values := header["Content-Length"]
	if values == nil {
		return 0, nil
	}
	length, err := strconv.ParseUint(values[0], 10, 64)
	if len(values) > 1 || errors.Is(err, strconv.ErrSyntax) {
		return 0, unframed(http.StatusBadRequest, "Content-Length must be one decimal number")
	}
	if length > uint64(r.source.N)+uint64(r.text.R.Buffered()) {
		return 0, unframed(http.StatusRequestEntityTooLarge, tooLarge)
	}
	return length, nil
}

// broken says why a read stopped short. It never quotes the request, which may
// hold a secret.
func (r *messageReader) broken(err error) *reply {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return unframed(http.StatusRequestTimeout, "the request was not whole "+ioTimeout.String()+" after it began")
	case r.source.N == 0:
		return unframed(http.StatusRequestHeaderFieldsTooLarge, tooLarge)
	case errors.As(err, new(textproto.ProtocolError)):
		return unframed(http.StatusBadRequest, "a header line is malformed")
	}
	return unframed(http.StatusBadRequest, "the stream ended in the middle of a message")
}

func unframed(status int, cause string) *reply {
	refused := failure(status, admission.CodeBadRequest, cause)
	refused.last = true
	return &refused
}

// reply is one whole response.
type reply struct {
	status   int
	body     []byte
	cause    string // any text
	callID   string // of the call that was decided, if any
	recorded bool   // see recordedHeader
	last     bool   // the connection closes after it
}

func (r reply) head() []byte {
	b := fmt.Appendf(nil, "HTTP/1.1 %d %s\r\n", r.status, http.StatusText(r.status))
	if r.cause != "" {
		b = fmt.Appendf(b, "%s: %s\r\n", causeHeader, asciiLine(r.cause))
	}
	if r.recorded {
		b = append(b, recordedHeader+": true\r\n"...)
	}
	if r.callID != "" {
		b = fmt.Appendf(b, "%s: %s\r\n", callIDHeader, asciiLine(r.callID))
	}
	if r.last {
		b = append(b, "Connection: close\r\n"...)
	}
	return fmt.Appendf(b, "Content-Type: application/json\r\nContent-Length: %d\r\n\r\n", len(r.body))
}

func asciiLine(s string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, s[:min(len(s), maxCause)])
}
