package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

func init() { register("mcp", benchMCP) }

// The server is cat. It returns each line as it came, so every message crosses
// the proxy both ways, and nothing but the proxy takes time.
func benchMCP(b *B) {
	b.Part(benchMCPSmall)
	b.Part(benchMCPLarge)
	b.Part(benchMCPMemory)
	b.Part(benchMCPLifetime)
}

// mcpPeer is a started server, or a proxy before one.
type mcpPeer struct {
	*harness.Process
	b     *B
	in    *os.File
	out   *bufio.Reader
	reply []byte
}

func startMCP(b *B, w *harness.World, cmd *exec.Cmd) *mcpPeer {
	stdin, in, err := os.Pipe()
	b.Must(err)
	defer stdin.Close()
	out, stdout, err := os.Pipe()
	b.Must(err)
	defer stdout.Close()
	b.Cleanup(func() { in.Close(); out.Close() })
	cmd.Stdin, cmd.Stdout = stdin, stdout
	return &mcpPeer{Process: w.Launch(cmd), b: b, in: in, out: bufio.NewReader(out)}
}

func mcpMessage(size int) []byte {
	return fmt.Appendf(nil,
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"write","arguments":{"path":"/tmp/notes.txt","text":"%s"}}}`+"\n",
		strings.Repeat(`a line of text\n`, size/16))
}

// mcpAnswer ends the call above, as a server's answer would.
var mcpAnswer = []byte(`{"jsonrpc":"2.0","id":1,"result":{"content":[]}}` + "\n")

// echo times one message's way there and back, and checks every byte.
func (p *mcpPeer) echo(message []byte) time.Duration {
	if len(p.reply) < len(message) {
		p.reply = make([]byte, len(message))
	}
	reply := p.reply[:len(message)]
	start := time.Now()
	if len(message) < 4096 {
		_, _ = p.in.Write(message) // a failure shows as a missing reply
	} else {
		go p.in.Write(message) //nolint:errcheck // likewise
	}
	_, err := io.ReadFull(p.out, reply)
	took := time.Since(start)
	if err != nil || !bytes.Equal(reply, message) {
		p.b.Fatalf("got %.200q, %v\n%s", reply, err, p.Stderr())
	}
	return took
}

func (p *mcpPeer) call(message []byte) Trial {
	return func() time.Duration {
		defer p.echo(mcpAnswer)
		return p.echo(message)
	}
}

func benchMCPSmall(b *B) {
	w := b.World()
	w.Setenv("DEADBOLT_TOKEN", "operator")
	w.OK("ensure", "--agent", "job", "--lease-ttl-secs", "3600")
	w.OK("policy", "--agent", "job", "--tools", "write")
	w.Start("serve", "--bind", "./gate.sock").Listening("unix", w.Path("gate.sock"))

	message := mcpMessage(16)
	direct := startMCP(b, w, w.Program("cat"))
	for _, mode := range []struct{ name, args string }{
		{"a run of its own", "mcp-proxy --tools write -- cat"},
		{"--agent", "mcp-proxy --agent job -- cat"},
		{"inside a run", "run --tools write -- deadbolt mcp-proxy -- cat"},
		{"--serve-sock", "mcp-proxy --agent job --serve-sock ./gate.sock -- cat"},
	} {
		proxy := startMCP(b, w, w.Command(strings.Fields(mode.args)...))
		samples := b.Interleave(5000, proxy.call(message), direct.call(message))
		with, without := samples[0], samples[1]
		b.Report(Row{
			Measure: "time added to a small call, " + mode.name, Figure: with.Median() - without.Median(), Unit: Seconds,
			Peer: "the call with no proxy", PeerFigure: without.Median(), Target: AtMost(150e-6),
		})
		b.Report(Row{
			Measure: "p99 of the whole call", Figure: with.Percentile(99), Unit: Seconds,
			Peer: "the call with no proxy", PeerFigure: without.Percentile(99),
		})
		proxy.in.Close()
		proxy.Wait().Exits(0)
	}
}

func benchMCPLarge(b *B) {
	w := b.World()
	proxy := startMCP(b, w, w.Command("mcp-proxy", "--tools", "write", "--", "cat"))
	floor := startMCP(b, w, w.Shell("cat | cat | cat"))
	for _, c := range []struct {
		name         string
		size, rounds int
	}{{"65 KiB", 65 << 10, 500}, {"2 MiB", 2 << 20, 50}, {"20 MiB", 20 << 20, 10}} {
		message := mcpMessage(c.size)
		b.Compare(Row{Measure: c.name + " there and back", Peer: "cat in the proxy's place"}, c.rounds, proxy.call(message),
			floor.call(message))
	}
}

func benchMCPMemory(b *B) {
	if runtime.GOOS != "linux" {
		b.Skipf("peak memory is read from /proc")
	}
	w := b.World()
	proxy := startMCP(b, w, w.Command("mcp-proxy", "--tools", "write", "--", "cat"))
	memory := func(field string) (bytes float64) {
		_, rest, _ := strings.Cut(w.Read(fmt.Sprintf("/proc/%d/status", proxy.PID())), field+":")
		_, err := fmt.Sscan(rest, &bytes)
		b.Must(err)
		return bytes * 1024
	}
	proxy.call(mcpMessage(16))()
	idle, message := memory("VmRSS"), mcpMessage(20<<20)
	for range 5 {
		proxy.call(message)()
	}
	b.Report(Row{
		Measure: "peak memory above idle, 20 MiB both ways", Figure: memory("VmHWM") - idle, Unit: Bytes,
		Peer: "the message", PeerFigure: float64(len(message)), Target: AtMostTimes(3),
	})
	b.Report(Row{Measure: "memory afterwards", Figure: memory("VmRSS"), Unit: Bytes, Peer: "before", PeerFigure: idle})
}

func benchMCPLifetime(b *B) {
	w := b.World()
	firstCall := func(command func() *exec.Cmd) Trial {
		return func() time.Duration {
			start := time.Now()
			peer := startMCP(b, w, command())
			defer peer.Wait()
			defer peer.in.Close()
			peer.echo(mcpMessage(16))
			return time.Since(start)
		}
	}
	b.Compare(Row{Measure: "start to the first call's answer", Peer: "no proxy"}, 50,
		firstCall(func() *exec.Cmd { return w.Command("mcp-proxy", "--tools", "write", "--", "cat") }),
		firstCall(func() *exec.Cmd { return w.Program("cat") }))

	deaf := startMCP(b, w, w.Command("mcp-proxy", "--tools", "write", "--", "sh", "-c", "trap '' TERM; cat; sleep 60"))
	deaf.echo(mcpAnswer)
	start := time.Now()
	deaf.in.Close()
	deaf.Wait().Exits(0)
	b.Report(Row{Measure: "exit, if the server ignores end of input and TERM", Figure: time.Since(start).Seconds(), Unit: Seconds,
		Target: AtMost(4)})
}
