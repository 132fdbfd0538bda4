package launch

import (
	"bufio"
	"io"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// maxMessage leaves room for the largest command line and environment that a
// kernel accepts, after escaping.
const maxMessage = 64 << 20

// Stream is a connection with deadlines, such as a net.Conn.
type Stream interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// A Link carries messages between two processes, one line of JSON each. Any
// number of goroutines may send; one may receive.
type Link struct {
	Stream
	lines   *bufio.Scanner
	sending sync.Mutex
}

// NewLink returns a link over stream that receives messages of at most limit bytes.
func NewLink(stream Stream, limit int) *Link {
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, limit)
	return &Link{Stream: stream, lines: lines}
}

func newLink(fd int) *Link {
	// A non-blocking file joins the runtime's poller, so Close ends a read.
	_ = syscall.SetNonblock(fd, true) // on a bad descriptor the first read fails
	return NewLink(os.NewFile(uintptr(fd), "link"), maxMessage)
}

// Send writes one message.
func (l *Link) Send(message any) error {
	line, err := json.Marshal(message, wireFormat())
	if err != nil {
		return err
	}
	l.sending.Lock()
	defer l.sending.Unlock()
	_, err = l.Write(append(line, '\n'))
	return err
}

// Receive reads one message. It returns io.EOF once the other end is gone.
func (l *Link) Receive(message any) error {
	if l.lines.Scan() {
		return Decode(l.lines.Bytes(), message)
	}
	if err := l.lines.Err(); err != nil {
		return err
	}
	return io.EOF
}

// Decode reads a message that was received as a [jsontext.Value].
func Decode(line []byte, message any, options ...json.Options) error {
	return json.Unmarshal(line, message, append(options, wireFormat())...)
}

// Messages receives in the background. The channel is closed when the link
// ends; the caller must drain it.
func Messages[M any](l *Link) <-chan M {
	messages := make(chan M, 16)
	go func() {
		defer close(messages)
		for {
			var m M
			if l.Receive(&m) != nil {
				return
			}
			messages <- m
		}
	}()
	return messages
}

// wireFormat quotes every string Go's way first. Arguments, variables and
// paths are bytes, and JSON alone would refuse those that are not UTF-8.
var wireFormat = sync.OnceValue(func() json.Options {
	return json.JoinOptions(
		json.OmitZeroStructFields(true),
		json.WithMarshalers(json.JoinMarshalers(
			json.MarshalToFunc(func(enc *jsontext.Encoder, s string) error {
				return enc.WriteToken(jsontext.String(strconv.Quote(s)))
			}),
			json.MarshalToFunc(func(enc *jsontext.Encoder, d time.Duration) error {
				return enc.WriteToken(jsontext.Int(int64(d)))
			}),
		)),
		json.WithUnmarshalers(json.JoinUnmarshalers(
			json.UnmarshalFromFunc(func(dec *jsontext.Decoder, s *string) error {
				token, err := dec.ReadToken()
				if err == nil {
					*s, err = strconv.Unquote(token.String())
				}
				return err
			}),
			json.UnmarshalFromFunc(func(dec *jsontext.Decoder, d *time.Duration) error {
				return json.UnmarshalDecode(dec, (*int64)(d))
			}),
		)),
	)
})
