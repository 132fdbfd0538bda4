package acceptance_test

import (
	"io"
	"strings"
	"testing"
)

func TestMCPLargeMessagesPassBothWaysAtOnce(t *testing.T) {
	r := newRig(t)
	c := r.mcpProxy("--tools echo", "cat")
	var lines []string
	for _, size := range []int{65 << 10, 2 << 20, 20 << 20, 2 << 20, 65 << 10} {
		lines = append(lines, mcpCall("1", "echo", `{"text":"`+strings.Repeat(`é \"\u00e9\\ 12`, size/16)+`"}`))
	}
	go io.WriteString(c.in, strings.Join(lines, "\n")+"\n") //nolint:errcheck // shows as a missing line
	for i, want := range lines {
		if got := c.readLine(); got != want {
			t.Fatalf("message %d: sent %d bytes, got %d: %.300s", i, len(want), len(got), got)
		}
	}
}

func TestMCPMessageLimit(t *testing.T) {
	r := newRig(t)
	const limit = 64 << 20
	sized := func(size int) string {
		const head, tail = `{"jsonrpc":"2.0","method":"x","params":["`, `"],"id":7}`
		return head + strings.Repeat("x", size-len(head)-len(tail)) + tail
	}
	// This server first answers with more than the limit.
	c := r.mcpProxy("--tools echo", "sh", "-c",
		`read line; printf '{"result":"'; head -c 67108864 /dev/zero; echo '","id":1}'; exec cat`)
	if reply := c.ask(mcpCall("1", "echo", "{}")); string(reply.ID) != "1" || !strings.Contains(reply.Line, "64 MiB") {
		t.Fatalf("oversized answer: got %.300s", reply.Line)
	}
	if reply := c.ask(sized(limit + 1)); string(reply.ID) != "7" || reply.Error.Code != -32600 {
		t.Fatalf("oversized request: got %.300s", reply.Line)
	}
	c.passes(sized(limit))
}

func TestMCPIdsAndNumbersKeepTheirSpelling(t *testing.T) {
	r := newRig(t)
	c := r.mcpProxy("--tools echo", mcpMirror...)
	for _, id := range []string{`0`, `1`, `"1"`, `9007199254740993`, `1.0`, `"\u0041<"`, `""`} {
		c.passes(mcpCall(id, "echo", `{ "n": 9007199254740993, "b":1.50e0, "a":"\u00e9\/" }`))
		if reply := c.denies(mcpCall(id, "rm", "{}"), "purpose_exceeded"); string(reply.ID) != id {
			t.Errorf("the denial of %s has the id %s", id, reply.ID)
		}
	}
	c.passes(mcpCall("1", "echo", `{"cut":"\ud83d"}`) + "\r")
}

func TestMCPNothingAmbiguousReachesTheServer(t *testing.T) {
	r := newRig(t)
	c := r.mcpProxy("--tools fetch --dest allowed.test --offline-tools fetch", mcpMirror...)
	const rm = `"params":{"name":"rm"}`
	for line, want := range map[string]struct {
		code int
		id   string
	}{
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","method":"ping",` + rm + `}`:                 {-32600, "1"},
		`{"jsonrpc":"2.0","id":2,"method":"ping","Method":"tools/call",` + rm + `}`:                 {-32600, "2"},
		`{"jsonrpc":"2.0","id":3,"Method":"tools/call",` + rm + `}`:                                 {-32600, "3"},
		`{"jsonrpc":"2.0","id":4,"method":"tools/call","params":{"name":"fetch","NAME":"rm"}}`:      {-32602, "4"},
		`{"jsonrpc":"2.0","id":5,"method":"tools/call","params":{"NAME":"rm"}}`:                     {-32602, "5"},
		`{"jsonrpc":"2.0","id":6,"method":"ping","params":` + "\r" + mcpCall("7", "rm", "{}") + "}": {-32600, "6"},
		`{"jsonrpc":"2.0","id":8,"method":"tools/call",`:                                            {-32700, "8"},
		"[" + mcpCall("9", "rm", "{}") + "]":                                                        {-32600, ""},
		mcpCall("10", "fetch", "[]"):                                                                {-32602, "10"},
		mcpCall("11", "fetch", "{\"a\":\"\xff\"}"):                                                  {-32700, "11"},
		"hello": {-32700, ""},
	} {
		if reply := c.ask(line); reply.Error.Code != want.code || string(reply.ID) != want.id || reply.Error.Data.Code != "bad_request" {
			t.Errorf("%q: got %s", line, reply.Line)
		}
	}
	for arguments, code := range map[string]string{
		`{"URL":"https://other.test"}`:                              "purpose_exceeded",
		`{"url":"https://allowed.test","URL":"https://other.test"}`: "bad_request",
		`{"url":"https://other.test\\@allowed.test/"}`:              "bad_request",
		`{"url":"https://allowed.test","x":{"host":"other.test"}}`:  "bad_request",
		`{"url":"ws://other.test"}`:                                 "purpose_exceeded",
		`{"urls":["https://other.test"]}`:                           "purpose_exceeded",
		`{"urls":["https://allowed.test","https://other.test"]}`:    "purpose_exceeded",
		`{"url":"other.test/x"}`:                                    "purpose_exceeded",
	} {
		if reply := c.denies(mcpCall("1", "fetch", arguments), code); strings.Contains(reply.Line, ".test") {
			t.Errorf("the denial quotes a host: %s", reply.Line)
		}
	}
	c.send("\r")
	c.send(`{"jsonrpc":"2.0","method":"tools/call",` + rm + `}`) // a notification is denied in silence
	allowed := mcpCall("1", "fetch", `{"url":"https://ALLOWED.test:8443/x"}`)
	c.passes(allowed)
	c.hangUp().Exits(0)
	if seen := r.Read("seen"); seen != allowed+"\n" {
		t.Fatalf("the server saw:\n%s", seen)
	}
}

func TestMCPUnknownHostsPassWithoutADestinationList(t *testing.T) {
	c := newRig(t).mcpProxy("--tools read", mcpMirror...)
	c.passes(mcpCall("1", "read", `{"uri":"file:///notes.txt","urls":["https://a.test","https://b.test"]}`))
}

func TestMCPBrokenResponseEndsTheServersWait(t *testing.T) {
	c := newRig(t).mcpProxy("--tools echo", mcpMirror...)
	c.passes(mcpCall("1", "echo", "{}")) // a server that has not started waits for nothing
	c.send(`{"jsonrpc":"2.0","id":5,"result":{"a":1,"a":2}}`)
	codes := map[string]int{}
	for range 2 {
		reply := c.read()
		codes[string(reply.ID)] = reply.Error.Code
	}
	if codes[""] != -32600 || codes["5"] != -32603 {
		t.Fatalf("want an error without an id for the client, and one for the server's request; got %v", codes)
	}
}

func TestMCPDenialsFitTheClientsGeneration(t *testing.T) {
	c := newRig(t).mcpProxy("--tools echo", mcpMirror...)
	legacy := c.denies(mcpCall("1", "rm", "{}"), "purpose_exceeded")
	modern := c.denies(mcpCall("1", "rm", "{},"+mcpModernMeta), "purpose_exceeded")
	if strings.Contains(legacy.Line, "resultType") || modern.Result.ResultType != "complete" ||
		legacy.Result.Meta.Verdict != (mcpVerdict{Code: "purpose_exceeded", Retry: "after_operator_intervention"}) {
		t.Fatalf("legacy: %s\nmodern: %s", legacy.Line, modern.Line)
	}
}
