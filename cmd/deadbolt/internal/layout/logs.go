package layout

import (
	"bytes"
	"io"
	"unicode/utf8"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// Log returns a writer that passes on text, line breaks and colours, and escapes whatever
// else a terminal would obey.
func Log(terminal io.Writer) io.WriteCloser { return &textWriter{out: terminal} }

type textWriter struct {
	out     io.Writer
	pending []byte // the start of a character or colour whose end is still to come
}

func (w *textWriter) Write(p []byte) (int, error) {
	data := append(w.pending, p...)
	var shown []byte
	for len(data) > 0 {
		n, verbatim := nextPiece(data)
		if n == 0 {
			break
		} else if verbatim {
			shown = append(shown, data[:n]...)
		} else {
			shown = append(shown, admission.Printable(string(data[:n]))...)
		}
		data = data[n:]
	}
	w.pending = bytes.Clone(data)
	_, err := w.out.Write(shown)
	return len(p), err
}

// Close shows what is pending, and ends any colour.
func (w *textWriter) Close() error {
	_, err := io.WriteString(w.out, admission.Printable(string(w.pending))+"\x1b[m")
	return err
}

// nextPiece measures the character or colour that data starts with. It returns
// zero if that is not complete.
func nextPiece(data []byte) (n int, verbatim bool) {
	const longestColour = 64
	switch c := data[0]; {
	case c == '\n' || c == '\r' || c == '\t' || c >= ' ' && c <= '~':
		return 1, true
	case c == '\x1b' && len(data) == 1, !utf8.FullRune(data):
		return 0, false
	case c == '\x1b' && data[1] == '[':
		window := data[:min(len(data), longestColour)]
		rest := bytes.TrimLeft(window[2:], "0123456789;:")
		if len(rest) > 0 && rest[0] == 'm' {
			return len(window) - len(rest) + 1, true
		} else if len(rest) == 0 && len(window) < longestColour {
			return 0, false
		}
	}
	_, n = utf8.DecodeRune(data)
	return n, false
}
