package wire_test

import (
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/internal/wire"
)

// What follows such a reply would be taken for the answer to the next request.
func TestAReplyThatMayGoOnEndsTheConnection(t *testing.T) {
	for text, want := range map[string]bool{
		"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n":         false,
		"HTTP/1.1 200 OK\r\n\r\n":                              true,
		"HTTP/1.1 102 Processing\r\nContent-Length: 0\r\n\r\n": true,
	} {
		in := wire.NewReader(strings.NewReader(text), wire.MaxReply)
		if err := in.Await(); err != nil {
			t.Fatal(err)
		}
		if reply, err := in.ReadReply(); err != nil || reply.Close != want {
			t.Errorf("%q: got %+v, %v", text, reply, err)
		}
	}
}
