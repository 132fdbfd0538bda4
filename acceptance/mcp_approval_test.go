package acceptance_test

import (
	"io"
	"strconv"
	"strings"
	"testing"
)

var mcpSend = mcpCall("1", "send", `{"to":"a@example.com"}`)

// requestID returns the request that stands for mcpSend in the run "job".
// Repeats of a call share one.
func (c *mcpClient) requestID() string {
	c.t.Helper()
	reply := c.denies(mcpSend, "needs_human")
	id := reply.Result.Meta.Verdict.RequestID
	if text := reply.Result.Content[0].Text; id == "" || !strings.Contains(text, id) || !strings.Contains(text, "retry") {
		c.t.Fatalf("want a request id, and the advice to retry: %s", reply.Line)
	}
	return id
}

// hold sends mcpSend, and checks that other calls go on while it waits.
func (c *mcpClient) hold() {
	c.t.Helper()
	c.send(mcpSend)
	c.passes(mcpCall("2", "read", "{}"))
	c.passes(`{"jsonrpc":"2.0","id":2,"result":{}}`)
}

func TestMCPApprovalLetsOneCallThrough(t *testing.T) {
	mcpInEachMode(t, "--tools read,send --irreversible send", func(r rig, connect func(string) *mcpClient) {
		c := connect("")
		id := c.requestID()
		r.OK("pending", id).StdoutHas("a@example.com")
		r.OK("approve", "--request", id)
		c.denies(mcpCall("1", "send", `{"to":"b@example.com"}`), "needs_human")
		c.passes(mcpSend)

		id = c.requestID()
		held := connect("--approval-wait 10m")
		held.hold()
		r.OK("approve", "--request", id)
		if got := held.readLine(); got != mcpSend {
			r.t.Fatalf("got %s", got)
		}
		c.denies(mcpSend, "needs_human")
	})
}

func TestMCPHeldCallEndsInADenial(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		wait, code string
		end        func(r rig, c *mcpClient, request string)
	}{
		"time-out": {"100ms", "needs_human", nil},
		"kill":     {"10m", "killed", func(r rig, _ *mcpClient, _ string) { r.OK("kill", "job") }},
		"refusal":  {"10m", "needs_human", func(r rig, _ *mcpClient, id string) { r.OK("deny", "--request", id) }},
		"EOF":      {"10m", "needs_human", func(_ rig, c *mcpClient, _ string) { c.in.Close() }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.mcpRun("--tools read,send --irreversible send")
			other := r.mcpProxy("--agent job", "cat")
			id := other.requestID()
			client := r.mcpProxy("--agent job --approval-wait "+c.wait, mcpMirror...)
			if c.end == nil {
				client.send(mcpSend)
			} else {
				client.hold()
				c.end(r, client, id)
			}
			client.denial(c.code)
			if name != "kill" && name != "refusal" {
				r.OK("approve", "--request", id)
				other.passes(mcpSend) // so the late approval was not used up
			}
			client.hangUp().Check(!strings.Contains(r.Read("seen"), "send"), "the call reached the server")
		})
	}
}

func TestMCPCancelledHeldCallGetsNoAnswer(t *testing.T) {
	r := newRig(t)
	r.mcpRun("--tools read,send --irreversible send")
	other := r.mcpProxy("--agent job", "cat")
	id := other.requestID()
	c := r.mcpProxy("--agent job --approval-wait 10m", mcpMirror...)
	c.hold()
	c.send(mcpCall("0", "send", `{"to":"b@example.com"}`))
	c.passes(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`)
	c.passes(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{}}`) // which names no call
	r.OK("approve", "--request", id)
	other.passes(mcpSend) // so the late approval was not used up

	c.in.Close()
	rest, _ := io.ReadAll(c.lines)
	if !strings.Contains(string(rest), `"id":0,`) || strings.Contains(string(rest), `"id":1,`) {
		t.Errorf("want an answer to call 0 alone, got %s", rest)
	}
	c.Wait().Check(!strings.Contains(r.Read("seen"), "send"), "the call reached the server")
}

func TestMCPHoldsAtMost64Calls(t *testing.T) {
	c := newRig(t).mcpProxy("--tools send --irreversible send --approval-wait 10m", "cat")
	for id := range 65 {
		c.send(mcpCall(strconv.Itoa(id), "send", "{}"))
	}
	if reply := c.denial("needs_human"); string(reply.ID) != "64" || !strings.Contains(reply.Line, "at most 64 calls") {
		t.Errorf("want the last call refused with the limit, got %s", reply.Line)
	}
}

func TestMCPDeniedTaskIsAnError(t *testing.T) {
	c := newRig(t).mcpProxy("--tools read", "cat")
	c.passes(mcpCall("1", "read", `{},"task":{"ttl":1000}`))
	reply := c.ask(mcpCall("2", "send", `{},"task":{"ttl":1000}`))
	if reply.Error.Data.Code != "purpose_exceeded" || !strings.Contains(reply.Line, "DeadBolt denied") {
		t.Errorf("got %s", reply.Line)
	}
}

func TestMCPHeldCallInARunOfItsOwnOrAnothers(t *testing.T) {
	t.Parallel()
	const flags = "--tools read,send --irreversible send --approval-wait 10m"
	notify := []string{"--on-request", "cat >>asked; echo >>asked"}
	for _, inside := range []bool{false, true} {
		t.Run(map[bool]string{false: "own", true: "enclosing"}[inside], func(t *testing.T) {
			r := newRig(t)
			args := mcpArgs(flags, "cat")
			if inside {
				args = r.run(flags, "deadbolt", "mcp-proxy", "--", "cat")
			}
			c := r.mcpConnect(r.Command(append(append(args[:1:1], notify...), args[1:]...)...))
			c.hold()
			_, rest, _ := strings.Cut(r.Await("asked"), `"request_id":"`)
			id, _, _ := strings.Cut(rest, `"`)
			r.OK("approve", "--request", id)
			if got := c.readLine(); got != mcpSend {
				t.Fatalf("got %s", got)
			}
		})
	}
}
