package acceptance_test

import (
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

func countUses(uses []digest.Use) (calls int64) {
	for _, use := range uses {
		calls += use.Count
	}
	return calls
}

func TestMCPQueuedCallsAreTakenBackAtAStop(t *testing.T) {
	t.Parallel()
	// The server is busy with its first call until TERM comes, and then goes straight on to the next.
	const server = `trap 'kill $!' TERM; read -r first; sleep 100 & echo >busy; wait; cat >late`
	for name, c := range map[string]struct{ calls, size int }{
		"a few": {19, 1}, "more than fit": {500, 1}, "long ones": {16, 16 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			client := r.mcpProxy("--name job --tools work --grace 10s", "sh", "-c", server)
			for id := range c.calls {
				client.send(mcpCall(strconv.Itoa(id), "work", `{"text":"`+strings.Repeat("x", c.size)+`"}`))
			}
			r.Await("busy")
			client.Until("the calls to be admitted", func() bool { return strings.Count(r.Read(r.Events), `"allow"`) >= 10 })
			r.OK("kill", "job")
			if late := r.Read("late"); late != "" {
				t.Errorf("after the kill the server read %d bytes: %.200s", len(late), late)
			}
			var unknown int64
			for range c.calls {
				reply := client.read()
				if reply.Result.Meta.Verdict.Code != "killed" {
					t.Fatalf("got %s", reply.Line)
				}
				if reply.Result.Meta.Verdict.Outcome == "unknown" {
					unknown++
				}
			}
			d, _ := reportFindings(r.World)
			run := d.Runs[0]
			if countUses(run.Unknown) != unknown || run.Calls != unknown+countUses(run.Withheld) || run.Calls+run.Denied != int64(c.calls) {
				t.Errorf("the client was told of %d unknown outcomes, and the report has %+v", unknown, run)
			}
		})
	}
}

func TestMCPFullStderrHoldsNothingUp(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kill   bool
		end    func(*mcpClient)
		status int
	}{
		"kill, then end of input": {true, func(c *mcpClient) { c.in.Close() }, 0},
		"kill, then TERM":         {true, func(c *mcpClient) { c.Signal(syscall.SIGTERM) }, 0},
		"a failure to report":     {false, func(c *mcpClient) { c.in.Close() }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			unread, stderr, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer unread.Close()
			defer stderr.Close()
			_ = stderr.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
			if _, err := stderr.Write(make([]byte, 4<<20)); !os.IsTimeout(err) {
				t.Fatalf("the pipe did not fill: %v", err)
			}
			cmd := r.Command(mcpArgs("--name job --tools work --grace 100ms", "sh", "-c", "read -r call; echo >busy; exec sleep 100")...)
			cmd.Stderr = stderr
			client := r.mcpConnect(cmd)
			client.send(mcpCall("1", "work", "{}"))
			r.Await("busy")
			if c.kill {
				r.OK("kill", "job")
				client.unknown("1", "killed")
				client.denies(mcpCall("2", "work", "{}"), "killed")
			}
			c.end(client)
			client.Wait().Exits(c.status)
		})
	}
}

func TestMCPInputEndsWhileTheServerReadsNothing(t *testing.T) {
	r := newRig(t)
	c := r.mcpProxy("--tools work --grace 100ms", "sleep", "100")
	c.send(mcpCall("1", "work", `{"text":"`+strings.Repeat("x", 1<<20)+`"}`))
	c.send(mcpCall("2", "work", "{}"))
	c.in.Close()
	answers := c.readLine() + c.readLine()
	c.Wait().Exits(1).StderrHas("deadbolt:mcp_exit", "unanswered").
		Check(strings.Contains(answers, "outcome is unknown") && strings.Contains(answers, "not forwarded"), "got %s", answers)
}

func TestMCPCallInFlightGetsTheGraceAfterTheEndOfInput(t *testing.T) {
	r := newRig(t)
	const answer = `{"jsonrpc":"2.0","id":1,"result":{}}`
	oneShot := func(flags, server string) *mcpClient {
		c := r.mcpProxy("--tools work "+flags, "sh", "-c", server)
		c.send(mcpCall("1", "work", "{}"))
		c.in.Close()
		return c
	}
	// Neither server exits by itself, so the first shows that the answer ends the grace.
	slow := oneShot("--grace 10m", "read -r call; sleep 1.5; echo '"+answer+"'; exec sleep 100")
	cutOff := oneShot("--grace 100ms", "exec sleep 100")

	slow.Wait().Exits(0).StderrIs("")
	if got, _ := io.ReadAll(slow.lines); string(got) != answer+"\n" {
		t.Errorf("got %s", got)
	}
	cutOff.unknown("1", "mcp_exit")
	cutOff.Wait().Exits(1).StderrHas("deadbolt:mcp_exit", "--grace")
}
