package sidecar

import (
	"net/textproto"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// carry sends a call through a request. A server that knows no details is one that drops their header.
func carry(t *testing.T, call policy.Call, details bool) policy.Call {
	t.Helper()
	query := url.Values{}
	path, header, body, err := encodeCall(call, query)
	if err != nil {
		t.Fatal(err)
	}
	if !details {
		header.Del(detailsHeader)
	}
	got, run, err := decodeCall(&request{message: &message{path: path, header: textproto.MIMEHeader(header), body: body}, query: query})
	if err != nil {
		t.Fatal(err)
	}
	got.Run = run.value
	return got
}

func TestARequestCarriesTheWholeCall(t *testing.T) {
	t.Parallel()
	action := &policy.Action{Run: "top", Tool: "pay", Arguments: []byte(`{}`), Nonce: "n", ExpiresAt: 1}
	for _, call := range []policy.Call{
		{Tool: "Créer un lien"},
		{ID: "call-1", Run: "top", Tool: "t", Dest: new(""), Cost: 1, MCP: true},
		{Tool: "t", Dir: "/é", Guess: 2, Arguments: []byte(`{"n":9007199254740993}`)},
		{Tool: "t", Unread: policy.Unread{Call: "why"}},
		{Tool: "t", Unread: policy.Unread{Dest: "why \"é\"", Cost: "because", Arguments: "so"}},
		{Tool: "t", Dest: new(policy.UnknownDest), Unread: policy.Unread{Dest: "why"}},
		{Run: "top", Tool: "pay", Action: action, Dir: "/é", Cost: policy.Dollar, MCP: true},
		{Run: "top", Tool: "pay", Action: action, Guess: policy.Dollar, Dest: new(policy.UnknownDest)},
		{Run: "top", Tool: "pay", Action: action, Unread: policy.Unread{Cost: "why", Dest: "because"}},
	} {
		if got := carry(t, call, true); !reflect.DeepEqual(got, call) {
			t.Errorf("got %+v, want %+v", got, call)
		}
		strict := carry(t, call, false)
		if strict.Cost != max(call.Cost, call.Guess) ||
			call.Unread.Call != "" && strict.Tool != "" ||
			call.Unread.Dest != "" && (strict.Dest == nil || *strict.Dest != policy.UnknownDest) ||
			call.Unread.Cost != "" && strict.Unread.Cost == "" ||
			call.Unread.Arguments != "" && strict.Unread.Arguments == "" {
			t.Errorf("without its details, %+v becomes the laxer %+v", call, strict)
		}
	}
}

func TestALargeCallKeepsItsShortArguments(t *testing.T) {
	t.Parallel()
	for large, want := range map[string]string{
		`{"text":"` + strings.Repeat("x", 1<<20) + `","n":1}`: `{"text":null,"n":1}`,
		`[` + strings.Repeat(`"x",`, 1<<16) + `1]`:            `null`,
	} {
		got := carry(t, policy.Call{Tool: "t", Arguments: []byte(`{"a":` + large + `,"path":"p"}`)}, true)
		if string(got.Arguments) != `{"a":`+want+`,"path":"p"}` || got.Unread.Arguments == "" {
			t.Errorf("%.20s: got %.80s, %+v", large, got.Arguments, got.Unread)
		}
	}
}

func TestArgumentsThatCannotTravelAreMarked(t *testing.T) {
	t.Parallel()
	for _, arguments := range []string{`"` + strings.Repeat("x", 1<<20) + `"`, `{"s":"\ud800"}`} {
		got := carry(t, policy.Call{Tool: "t", Arguments: []byte(arguments)}, true)
		if got.Arguments != nil || got.Unread != (policy.Unread{Arguments: tooLargeToReview}) {
			t.Errorf("%.20s: got %.20s, %+v", arguments, got.Arguments, got.Unread)
		}
	}
}
