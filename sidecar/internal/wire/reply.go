package wire

import (
	"strconv"
	"strings"
)

// Status is an HTTP status code.
type Status int

// The statuses that the sidecar sends.
const (
	OK              Status = 200
	BadRequest      Status = 400
	Unauthorized    Status = 401
	Forbidden       Status = 403
	NotFound        Status = 404
	RequestTimeout  Status = 408
	LengthRequired  Status = 411
	ContentTooLarge Status = 413
	HeadTooLarge    Status = 431
	Unavailable     Status = 503
)

func (s Status) phrase() string {
	switch s {
	case OK:
		return "OK"
	case BadRequest:
		return "Bad Request"
	case Unauthorized:
		return "Unauthorized"
	case Forbidden:
		return "Forbidden"
	case NotFound:
		return "Not Found"
	case RequestTimeout:
		return "Request Timeout"
	case LengthRequired:
		return "Length Required"
	case ContentTooLarge:
		return "Content Too Large"
	case HeadTooLarge:
		return "Request Header Fields Too Large"
	case Unavailable:
		return "Service Unavailable"
	}
	return ""
}

const (
	// causeHeader says for people what a reply's code says for programs. It is
	// not in the body because existing clients compare bodies whole.
	causeHeader = "X-Deadbolt-Cause"
	maxCause    = 1024
)

// Reply is one whole HTTP response.
type Reply struct {
	Status Status
	Body   []byte
	Cause  string // any text; sent as one line of ASCII
	Close  bool   // no further request is served on this connection
}

// Append appends the reply to b.
func (r Reply) Append(b []byte) []byte {
	b = strconv.AppendInt(append(b, "HTTP/1.1 "...), int64(r.Status), 10)
	b = append(append(append(b, ' '), r.Status.phrase()...), "\r\n"...)
	if r.Cause != "" {
		b = appendHeader(b, causeHeader, asciiLine(r.Cause))
	}
	if r.Close {
		b = appendHeader(b, "Connection", "close")
	}
	return appendBody(b, r.Body)
}

func asciiLine(s string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, s[:min(len(s), maxCause)])
}

// ReadReply reads the reply that Await saw begin.
func (r *Reader) ReadReply() (Reply, error) {
	h, err := r.readHead()
	if err != nil {
		return Reply{}, err
	}
	version, rest, _ := strings.Cut(h.line, " ")
	code, _, _ := strings.Cut(rest, " ")
	status, err := strconv.Atoi(code)
	if err != nil || !strings.HasPrefix(version, "HTTP/1.") {
		return Reply{}, &Error{BadRequest, "the reply is not HTTP"}
	}
	reply := Reply{Status: Status(status), Cause: asciiLine(h.header.Get(causeHeader)), Close: h.closes(version)}
	// More may follow such a reply, and must not pass for the next one.
	reply.Close = reply.Close || status < 200 || h.header["Content-Length"] == nil
	reply.Body, err = r.readBody(h.length)
	return reply, err
}
