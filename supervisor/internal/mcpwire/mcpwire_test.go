package mcpwire

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

func TestReaderLimit(t *testing.T) {
	const limit = 1 << 20
	message := func(size int) string {
		const head, tail = `{"result":"`, `","id":7}`
		return head + strings.Repeat("x", size-len(head)-len(tail)) + tail
	}
	for _, size := range []int{30, bufferSize - 1, bufferSize, bufferSize + 1, limit - 1, limit, limit + 1, limit + bufferSize, 3 * limit} {
		// The second copy has no newline.
		r := NewReader(strings.NewReader(message(size)+"\nshort\n"+message(size)), limit)
		for i, want := range []string{message(size), "short", message(size)} {
			line, err := r.Next()
			if len(want) <= limit {
				if err != nil || string(line) != want+"\n" {
					t.Fatalf("size %d, line %d: got %d bytes, %v", size, i, len(line), err)
				}
			} else if long, ok := errors.AsType[*TooLongError](err); !ok || string(long.Envelope.ID) != "7" || !long.Envelope.Response {
				t.Fatalf("size %d, line %d: got %#v, want response 7 to be too long", size, i, err)
			}
		}
		if _, err := r.Next(); !errors.Is(err, io.EOF) {
			t.Fatalf("size %d: got %v at the end", size, err)
		}
	}
}

var skimCases = []struct {
	line, id string
	response bool
}{
	{`{"jsonrpc":"2.0","id":1,"result":{"id":2,"method":"x"}}`, `1`, true},
	{` { "result" : [ {"id":2} ] , "id" : "a, \"b\\" } `, `"a, \"b\\"`, true},
	{`{"error":{"message":"\\\",\"id\":3"},"id":-1.5e3}`, `-1.5e3`, true},
	{`{"method":"roots/list","id":9007199254740993}`, `9007199254740993`, false},
	{`{"id":4,"method":"tools/call","params":{"cut`, `4`, false},
	{`{"id":1,"id":2,"method":"ping"}`, ``, false},
	{`{"id":null,"error":{}}`, ``, true},
	{`{"id":{"a":1},"result":{}}`, ``, true},
	{`{"id":"` + strings.Repeat("a", maxID) + `","result":{}}`, ``, true},
	{`[{"id":1,"result":{}}]`, ``, false},
	{`listening on port 80`, ``, false},
}

func TestSkim(t *testing.T) {
	for _, c := range skimCases {
		for cut := range len(c.line) {
			var s skimmer
			s.feed([]byte(c.line[:cut]))
			s.feed([]byte(c.line[cut:]))
			if got := s.envelope(); string(got.ID) != c.id || got.Response != c.response {
				t.Fatalf("%s cut at %d: got id %s, response %v", c.line, cut, got.ID, got.Response)
			}
		}
	}
}

// FuzzSkim compares the skimmer with a real parser, and checks that any id it
// finds can be echoed.
func FuzzSkim(f *testing.F) {
	for _, c := range skimCases {
		f.Add([]byte(c.line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		got := Skim(line)
		if reply := (Request{ID: got.ID}).Error(ParseError, "", nil); !jsontext.Value(reply).IsValid() {
			t.Fatalf("invalid reply %s", reply)
		}
		var want struct {
			ID jsontext.Value `json:"id"`
		}
		if json.Unmarshal(line, &want) != nil || !ValidID(want.ID) || strings.Contains(string(line), `\u006`) {
			return // the skimmer does not decode escapes in names
		}
		if string(got.ID) != string(want.ID) {
			t.Fatalf("got id %s, want %s", got.ID, want.ID)
		}
	})
}
