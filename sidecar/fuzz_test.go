package sidecar

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// FuzzRequest feeds a stream to the parser and the routes. Every reply must be
// well formed, nothing is served without the token, and where net/http also
// reads a request, it must find the same body.
func FuzzRequest(f *testing.F) {
	const token = "operator-secret"
	for target, body := range map[string]string{
		"POST /admit":                     `{"agent_id":"a","tool":"t","dest":null,"cost_usd":0.5,"arguments":{"k":[1]}}`,
		"POST /admit-mcp?await=r":         `{"agent_id":"a","tool":"t"}`,
		"POST /admit-action?cost_usd=1e2": `{"version":1,"agent_id":"a","tool":"t","arguments":{},"nonce":"n","expires_at":1}`,
		"POST /ensure":                    `{"agent_id":"a","activity_renewal":true}`,
		"POST /issue":                     `{"agent_id":"b","hard_deadline_at":-62135596800}`,
		"POST /register_child":            `{"parent":"a","child":"c","swarm_task_id":"t"}`,
		"POST /policy":                    `{"agent_id":"a","tools":["t*"],"spend_cap":2,"prices":{"t":1},"max_calls":3}`,
		"POST /spend":                     `{"agent_id":"a","usd":1}`,
		"GET /status?agent=%61":           ``,
	} {
		request := fmt.Sprintf("%s HTTP/1.1\r\nX-Deadbolt-Token: %s\r\nContent-Length: %d\r\n\r\n%s", target, token, len(body), body)
		f.Add([]byte(request))
		f.Add([]byte(request + strings.ReplaceAll(request, token, "wrong")))
	}
	f.Add([]byte("POST /admit HTTP/1.1\nTransfer-Encoding: chunked\n folded\n\n0\r\n\r\n"))

	dir := filepath.Join(f.TempDir(), "state")
	gate, err := admission.Open(f.Context(), admission.Options{Paths: admission.Paths{DB: dir + "/db", Events: dir + "/events"}})
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { gate.Close() })
	server := &Server{Gate: gate, OperatorToken: token}

	f.Fuzz(func(t *testing.T, stream []byte) {
		in := newMessageReader(bytes.NewReader(stream))
		peer := bufio.NewReader(bytes.NewReader(stream))
		for agreed := true; in.await() == nil; {
			request, refused := in.read(io.Discard)
			if refused != nil {
				return
			}
			if theirs, err := http.ReadRequest(peer); err != nil {
				agreed = false
			} else if body, _ := io.ReadAll(theirs.Body); agreed && !bytes.Equal(body, request.body) {
				t.Fatalf("the body is %q here and %q to net/http", request.body, body)
			}
			if request.path == "/watch" {
				continue // it may wait
			}
			answer := server.answer(t.Context(), &connection{}, request)
			sent := append(answer.head(), answer.body...)
			reply, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(sent)), nil)
			if err != nil {
				t.Fatalf("the reply %q: %v", sent, err)
			}
			body, _ := io.ReadAll(reply.Body)
			reply.Body.Close()
			if !jsontext.Value(body).IsValid() || reply.StatusCode >= 500 {
				t.Fatalf("the reply is %q", sent)
			}
			if reply.StatusCode == http.StatusOK && request.path != "/renew" && request.header.Get(operatorHeader) != token {
				t.Fatalf("served without the token: %q", sent)
			}
		}
	})
}
