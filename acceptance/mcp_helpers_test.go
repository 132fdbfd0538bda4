package acceptance_test

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// mcpMirror is a server that sends every line back, and keeps a copy in "seen".
// A line that returns unchanged has therefore passed the proxy both ways.
var mcpMirror = []string{"tee", "seen"}

const mcpModernMeta = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}`

// mcpClient speaks raw lines to a proxy.
type mcpClient struct {
	*harness.Process
	t       *testing.T
	in, out *os.File
	lines   *bufio.Reader
}

// mcpArgs returns the arguments of deadbolt mcp-proxy. The flags are split at spaces.
func mcpArgs(flags string, server ...string) []string {
	return slices.Concat([]string{"mcp-proxy"}, strings.Fields(flags), []string{"--"}, server)
}

func (r rig) mcpProxy(flags string, server ...string) *mcpClient {
	r.t.Helper()
	if r.containment != "" {
		flags += " --containment " + r.containment
	}
	return r.mcpConnect(r.Command(mcpArgs(flags, server...)...))
}

func (r rig) mcpConnect(cmd *exec.Cmd) *mcpClient {
	r.t.Helper()
	pipe := func() (*os.File, *os.File) {
		read, write, err := os.Pipe()
		if err != nil {
			r.t.Fatal(err)
		}
		r.t.Cleanup(func() { read.Close(); write.Close() })
		return read, write
	}
	stdin, in := pipe()
	out, stdout := pipe()
	defer stdin.Close()
	defer stdout.Close()
	cmd.Stdin, cmd.Stdout = stdin, stdout
	return &mcpClient{Process: r.Launch(cmd), t: r.t, in: in, out: out, lines: bufio.NewReaderSize(out, 1<<16)}
}

// mcpRun makes the run "job", which needs no renewal, and gives it a policy.
func (r rig) mcpRun(policy string) {
	r.t.Helper()
	r.OK("ensure", "--agent", "job", "--lease-ttl-secs", "600")
	r.OK(append([]string{"policy", "--agent", "job"}, strings.Fields(policy)...)...)
}

func mcpCall(id, tool, arguments string) string {
	return `{"jsonrpc":"2.0","id":` + id + `,"method":"tools/call","params":{"name":"` + tool + `","arguments":` + arguments + `}}`
}

func mcpRequest(id, method string) string {
	return `{"jsonrpc":"2.0","id":` + id + `,"method":"` + method + `"}`
}

func (c *mcpClient) send(line string) {
	c.t.Helper()
	_ = c.in.SetWriteDeadline(time.Now().Add(harness.Patience))
	if _, err := io.WriteString(c.in, line+"\n"); err != nil {
		c.t.Fatalf("send %.200s: %v\n%s", line, err, c.Stderr())
	}
}

// mcpReply is one line from the proxy.
type mcpReply struct {
	Line   string         `json:"-"`
	ID     jsontext.Value `json:"id"`
	Result struct {
		IsError    bool   `json:"isError"`
		ResultType string `json:"resultType"`
		Content    []struct {
			Text string `json:"text"`
		} `json:"content"`
		Structured map[string]any `json:"structuredContent"`
		Meta       struct {
			Verdict mcpVerdict `json:"io.github.seanebones-lang/deadbolt"`
		} `json:"_meta"`
	} `json:"result"`
	Error struct {
		Code int        `json:"code"`
		Data mcpVerdict `json:"data"`
	} `json:"error"`
}

type mcpVerdict struct {
	Code      string `json:"code"`
	Retry     string `json:"retry"`
	Outcome   string `json:"outcome"`
	RequestID string `json:"request_id"`
}

func (c *mcpClient) readLine() string {
	c.t.Helper()
	_ = c.out.SetReadDeadline(time.Now().Add(harness.Patience))
	line, err := c.lines.ReadString('\n')
	if err != nil {
		c.t.Fatalf("read from the proxy: %v after %.200q\n%s", err, line, c.Stderr())
	}
	return strings.TrimSuffix(line, "\n")
}

func (c *mcpClient) read() mcpReply {
	c.t.Helper()
	reply := mcpReply{Line: c.readLine()}
	if err := json.Unmarshal([]byte(reply.Line), &reply); err != nil {
		c.t.Fatalf("%v in %.500s", err, reply.Line)
	}
	return reply
}

func (c *mcpClient) ask(line string) mcpReply {
	c.t.Helper()
	c.send(line)
	return c.read()
}

// passes checks that a line comes back from mcpMirror unchanged.
func (c *mcpClient) passes(line string) {
	c.t.Helper()
	c.send(line)
	if got := c.readLine(); got != line {
		c.t.Fatalf("sent %.500s\n got %.500s\n%s", line, got, c.Stderr())
	}
}

func (c *mcpClient) denies(line, code string) mcpReply {
	c.t.Helper()
	c.send(line)
	return c.denial(code)
}

// denial checks that the next line is a denial with the given code.
func (c *mcpClient) denial(code string) mcpReply {
	c.t.Helper()
	reply := c.read()
	if result := reply.Result; !result.IsError || result.Meta.Verdict.Code != code || len(result.Content) != 1 ||
		!strings.HasPrefix(result.Content[0].Text, "DeadBolt denied: "+code+". ") ||
		result.Meta.Verdict.Retry == "never" && result.Content[0].Text != "DeadBolt denied: "+code+". Do not retry this run." {
		c.t.Fatalf("want the denial %s, got %.500s\n%s", code, reply.Line, c.Stderr())
	}
	return reply
}

// unknown checks that the next line gives up on the call with this id.
func (c *mcpClient) unknown(id, code string) {
	c.t.Helper()
	reply := c.read()
	if string(reply.ID) != id || !reply.Result.IsError || !strings.Contains(reply.Line, "outcome is unknown") ||
		reply.Result.Meta.Verdict != (mcpVerdict{Code: code, Retry: "never", Outcome: "unknown"}) {
		c.t.Fatalf("want an unknown outcome for %s because of %s, got %.500s", id, code, reply.Line)
	}
}

// hangUp ends the client's input, and waits for the proxy to exit.
func (c *mcpClient) hangUp() harness.Result {
	c.in.Close()
	go io.Copy(io.Discard, c.lines) //nolint:errcheck // ends when the test closes the pipe
	return c.Wait()
}
