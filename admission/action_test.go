package admission_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // the tests read as the rules do
)

const (
	vector1 = `{"version":1,"agent_id":"run-1","tool":"send_email","dest":"mail.example.com","arguments":{"to":"a@example.com","cents":100},"nonce":"n-0001","expires_at":1900000000}`
	vector2 = `{"version":1,"agent_id":"run-2","tool":"write","arguments":{"\uff21":1e2,"\ud83d\ude00":4.50,"\u00e9":"<a&b>\n\u001f","z":[0.0000001,0.1,true,null]},"nonce":"n-0002","expires_at":1900000000}`
	print1  = "sha256:552db7a771d69faa92215fec40e98ac956b921e061f59cf8e6c5acc746734f00"
	print2  = "sha256:19f0d2a96c3a634595b70326da6110bbf37882ed97b16dc35a47a7c08ab33675"
)

func withValue(value string) string { return strings.Replace(vector1, "100", value, 1) }

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func TestFingerprints(t *testing.T) {
	for text, want := range map[string]string{
		vector1: print1, vector2: print2, withValue("1e2"): print1,
		"\uFEFF" + strings.ReplaceAll(vector1, ",", ",\r\n\t") + "\r\n": print1,
	} {
		if got := must(ParseAction([]byte(text))).Fingerprint(); got != want {
			t.Errorf("%s has the fingerprint %s", text, got)
		}
	}
	shown := must(ParseAction([]byte(withValue(`"\u202egpj\u007f"`)))).Indented()
	if !strings.Contains(shown, "\n    \"cents\": \"\\u202egpj\\u007f\",\n") {
		t.Errorf("shown as\n%s", shown)
	}
}

func TestEnvelopeLimits(t *testing.T) {
	items := func(n int) string { return "[" + strings.Repeat("0,", n-1) + "0]" }
	for _, value := range list(nested(32), items(4093), "9007199254740991", "-9007199254740991", "1e-400") {
		if _, err := ParseAction([]byte(withValue(value))); err != nil {
			t.Errorf("%.40s: %v", value, err)
		}
	}
	swap := func(old, with string) string { return strings.Replace(vector1, old, with, 1) }
	for text, cause := range map[string]string{
		withValue(nested(33)): "32 deep", withValue(items(4094)): "4096 values",
		withValue("9007199254740992"): "number", withValue("-0"): "number", withValue("-0.0"): "number", withValue("1e400"): "number",
		withValue(`"` + strings.Repeat("x", MaxActionSize) + `"`): "32768",
		withValue("[" + strings.Repeat("1e15,", 2000) + "0]"):     "canonical",
		withValue(`"\ud800"`): "surrogate", withValue("\"\xff\""): "UTF-8", withValue(`{"a":1,"\u0061":2}`): "duplicate",
		swap(`"version":1`, `"version":1.0`): "version", swap(`"version":1`, `"version":2`): "version", swap(`"version":1,`, ""): "version",
		swap("1900000000", "19e8"): "expires_at", swap("1900000000", "0"): "expires_at", swap("1900000000", `"1"`): "expires_at",
		swap(`"tool"`, `"Tool"`): "unknown field", swap(`"run-1"`, "null"): "agent_id", swap(`"mail.example.com"`, `""`): "dest", swap(`"n-0001"`, "1"): "nonce",
		swap(`{"to":"a@example.com","cents":100}`, "[]"): "object", vector1 + "{}": "line 1", "[]": "object", " ": "empty", "\xff\xfe{\x00": "UTF-16",
	} {
		if _, err := ParseAction([]byte(text)); !errors.Is(err, ErrBadRequest) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.150s: got %v, want a word of %q", text, err, cause)
		}
	}
}

func FuzzParseAction(f *testing.F) {
	for _, seed := range list(vector1, vector2, withValue(nested(32)), withValue("-0"), withValue(`"\u202e"`), withValue("1e-7")) {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		a, err := ParseAction(data)
		if err != nil {
			if !errors.Is(err, ErrBadRequest) || Printable(err.Error()) != err.Error() {
				t.Fatalf("refused with %q", err)
			}
			return
		}
		// What is hashed, and what an operator reads, must both be this very action.
		canonical := must(a.Canonical())
		for _, text := range [][]byte{canonical, []byte(a.Indented())} {
			if len(text) <= MaxActionSize && !bytes.Equal(must(must(ParseAction(text)).Canonical()), canonical) {
				t.Fatalf("%s reads back differently", text)
			}
		}
	})
}

func TestGrantLife(t *testing.T) {
	f, ctx := setup(t), t.Context()
	f.root("a", Policy{})
	f.child("a", "kid")
	action := func(run string, ttl time.Duration) *Action {
		return must(NewAction(run, "pay", nil, []byte(`{"to":"x", "n":1.0}`), f.clock.in(ttl)))
	}
	approve := func(a *Action) error { return f.ApproveAction(ctx, a, a.Fingerprint()) }
	a := action("a", time.Minute)
	f.decides(Request{Action: a}, CodeNeedsHuman)
	f.fails(f.ApproveAction(ctx, a, print1), CodeFingerprintMismatch)
	f.fails(approve(action("a", 0)), CodeBadRequest)
	f.fails(approve(action("a", MaxTTL+time.Second)), CodeBadRequest)
	f.fails(approve(action("none", time.Minute)), CodeNotFound)
	f.ok(approve(a))
	f.fails(approve(a), CodeBadRequest)

	f.admits("kid", "pay", CodeNeedsHuman)
	f.fails(f.Operator().Approve(ctx, "kid", "pay"), CodeBadRequest)
	for _, change := range []func(*Action){
		func(a *Action) { a.Arguments = []byte(`{"to":"y","n":1}`) }, func(a *Action) { a.Run = "kid" },
		func(a *Action) { a.Dest = new("x") }, func(a *Action) { a.ExpiresAt++ }, func(a *Action) { a.Nonce = "n" },
	} {
		changed := *a
		change(&changed)
		f.decides(Request{Action: &changed}, CodeNeedsHuman)
	}
	f.decides(Request{Action: a, MCP: true}, CodePolicyRequired)
	var ran []string
	body := func(_ context.Context, arguments []byte) error { ran = append(ran, string(arguments)); return nil }
	f.ok(f.DispatchAction(ctx, a, body))
	if err := f.DispatchAction(ctx, a, body); !errors.Is(err, ErrDenied) || len(ran) != 1 || ran[0] != `{"n":1,"to":"x"}` {
		t.Errorf("a replay gave %v, after %q", err, ran)
	}
	if got := f.kinds(EventFilter{Last: 5}); !strings.HasPrefix(got, "a:action_consume a:tool_attempt a:decision") {
		t.Errorf("recorded %s", got)
	}

	revoked, late := action("a", time.Minute), action("a", time.Second)
	f.ok(errors.Join(approve(revoked), approve(late), f.Operator().RevokeAction(ctx, "a", revoked.Nonce), f.Operator().RevokeAction(ctx, "a", a.Nonce)))
	f.fails(f.Operator().RevokeAction(ctx, "a", "other"), CodeNotFound)
	f.clock.pass(time.Second)
	f.decides(Request{Action: revoked}, CodeNeedsHuman)
	f.decides(Request{Action: late}, CodeNeedsHuman)
	f.ok(f.Operator().RequireExact(ctx, "a", "pay", false))
	f.admits("kid", "pay", allow)
}
