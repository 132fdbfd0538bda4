package meter

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// maxMessage bounds the plain reply or single event that is kept to be read. A
// larger one is passed on all the same, and the request is charged an estimate.
const maxMessage = 64 << 20

// A tap reads the usage in a reply as it passes. It tells events from plain JSON
// by the first byte, since not every server names the type.
type tap struct {
	io.ReadCloser
	reading
	// hide takes out the event with the usage, which the client did not ask for and may trip over.
	hide bool
	// onFinal is called before the client can see that the reply is whole.
	onFinal func()
	// onData is called at each read.
	onData func()
	// visible is a rough count of the tokens that have passed.
	visible int64

	first   byte   // the first that is not a space
	pending []byte // an unfinished event, or a plain reply
	line    int    // where the last line of pending begins
	lost    bool   // a message was too large
	out     bytes.Buffer
	err     error
}

func (t *tap) Read(p []byte) (int, error) {
	for t.out.Len() == 0 && t.err == nil {
		n, err := t.ReadCloser.Read(p)
		t.onData()
		was := t.final
		t.take(p[:n])
		if err != nil {
			t.end(errors.Is(err, io.EOF))
		}
		if t.final && !was {
			t.onFinal()
		}
		if !t.hide {
			return n, err
		}
		t.err = err
	}
	if t.out.Len() > 0 {
		return t.out.Read(p)
	}
	return 0, t.err
}

func (t *tap) plain() bool { return t.first == '{' || t.first == '[' }

func (t *tap) take(data []byte) {
	text := bytes.TrimSpace(data)
	if t.first == 0 && len(text) > 0 {
		t.first = text[0]
	}
	t.lost = t.lost || len(t.pending)+len(data) > maxMessage
	switch {
	case t.lost:
		t.release(true)
		t.pending = append(t.pending, data...)
		t.release(true)
	case t.plain():
		t.pending = append(t.pending, data...)
	default:
		for piece := range bytes.Lines(data) {
			t.pending = append(t.pending, piece...)
			last := string(t.pending[max(t.line, len(t.pending)-3):])
			switch {
			case last == "\n" || last == "\r\n":
				t.release(!t.event())
			case piece[len(piece)-1] == '\n':
				t.line = len(t.pending)
			}
		}
	}
}

// release forgets what is pending, and passes it on if it was held back.
func (t *tap) release(pass bool) {
	if t.hide && pass {
		t.out.Write(t.pending)
	}
	t.pending, t.line = t.pending[:0], 0
	if cap(t.pending) > 64<<10 {
		t.pending = nil
	}
}

// event reads the pending event, and reports whether it holds nothing but usage.
func (t *tap) event() (onlyUsage bool) {
	var data []byte
	for line := range bytes.Lines(t.pending) {
		value, isData := bytes.CutPrefix(line, []byte("data:"))
		if isData && data == nil {
			data = value[:len(value):len(value)]
		} else if isData {
			data = append(data, value...)
		}
	}
	switch {
	case data == nil:
	case string(bytes.TrimSpace(data)) == "[DONE]":
		t.final = t.reported && !t.provisional
	case bytes.Contains(data, []byte(`"usage`)):
		t.visible++
		return t.read(data)
	default:
		const envelope = 100 // about what an event has around its text
		t.visible += int64(max(1, (len(data)-envelope)/bytesPerToken))
	}
	return false
}

// end reads what is left when the reply has ended, or has been cut.
func (t *tap) end(whole bool) {
	var chunks []jsontext.Value
	switch {
	case !t.plain():
		t.event()
	case t.first == '[' && json.Unmarshal(t.pending, &chunks, lenient) == nil: // Gemini's stream without alt=sse
		for _, chunk := range chunks {
			t.read(chunk)
		}
	default:
		t.read(t.pending)
	}
	if t.plain() {
		t.visible = tokensIn(t.pending)
	}
	t.release(true)
	t.final = t.final || whole && !t.lost && t.reported && !t.provisional
}
