package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// Only a run's own processes can use its meter, so this program starts itself in
// the run, where it times all four ways to the mock. It also plays the bare proxy.
const meterRole = "BENCH_METER_ROLE"

func init() {
	register("meter", benchMeter)
	switch os.Getenv(meterRole) {
	case "proxy":
		serveBareProxy(os.Args[1])
	case "client":
		b := &B{Quick: os.Args[1] == "true"}
		b.run(func(b *B) { timeMeter(b, os.Args[2], os.Args[3], os.Args[4]) })
		printTable(os.Stdout, b.rows)
		fmt.Println(strings.Join(b.notes, "\n"))
		if b.failed.Load() {
			os.Exit(1)
		}
		os.Exit(0)
	}
}

func benchMeter(b *B) {
	mock := httptest.NewServer(http.HandlerFunc(serveTimedModel))
	b.Cleanup(mock.Close)
	self, err := os.Executable()
	b.Must(err)
	w := b.World()
	portkey := startPortkey(b, w)
	w.Setenv(meterRole, "proxy")
	proxy := strings.TrimSpace(w.Launch(w.Program(self, mock.URL)).Await("\n").Stdout())
	w.Setenv(meterRole, "client")
	w.Setenv("ANTHROPIC_BASE_URL", mock.URL)
	client := w.OK("run", "--spend-cap", "1000000", "--", self, strconv.FormatBool(b.Quick), mock.URL, proxy, portkey)
	b.Notef("%s", strings.TrimSpace(client.Stdout))
}

// startPortkey installs Portkey's gateway from npm, and returns its address.
func startPortkey(b *B, w *harness.World) string {
	// With a later Hono, its streams fail.
	w.Write("package.json", `{"dependencies":{"@portkey-ai/gateway":"1.15.2"},"overrides":{"@hono/node-server":"1.13.8"}}`)
	install := exec.Command("npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline")
	install.Dir = w.Dir
	if out, err := install.CombinedOutput(); err != nil {
		b.Skipf("npm did not install Portkey's gateway: %v %s", err, out)
	}
	// It has no option to listen on loopback alone.
	loopback := w.Write("loopback.cjs", `const server = require("net").Server.prototype, listen = server.listen;
server.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => require("fs").writeFileSync("port", this.address().port + "\n"));
};`)
	w.Launch(w.Program("node", "-r", loopback, "node_modules/@portkey-ai/gateway/build/start-server.js", "--headless"))
	return "http://127.0.0.1:" + w.Await("port")
}

func serveBareProxy(upstream string) {
	target, _ := url.Parse(upstream)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		fmt.Printf("http://%s\n", listener.Addr())
		err = http.Serve(listener, httputil.NewSingleHostReverseProxy(target))
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

const (
	timedMessage = `{"id":"m","type":"message","role":"assistant","model":"claude-opus-5-6","content":[{"type":"text","text":"done"}],` +
		`"stop_reason":"end_turn","usage":{"input_tokens":1000,"output_tokens":100}}`
	sentAt = "sent at "
)

// serveTimedModel answers as Anthropic does. The request's max_tokens is the number
// of events in the stream, each with the time at which it was sent; 1 asks for a plain reply.
func serveTimedModel(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		Events int `json:"max_tokens"`
	}
	_ = json.UnmarshalRead(r.Body, &asked) // every way pays for this alike
	if asked.Events == 1 {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, timedMessage)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(kind, rest string) {
		fmt.Fprintf(w, "event: %s\ndata: {\"type\":%[1]q%s}\n\n", kind, rest)
		_ = http.NewResponseController(w).Flush() // a failure shows as a missing event
	}
	send("message_start", `,"message":`+timedMessage)
	for range asked.Events {
		time.Sleep(2 * time.Millisecond)
		send("content_block_delta", fmt.Sprintf(`,"index":0,"delta":{"type":"text_delta","text":"%s%d."}`, sentAt, time.Now().UnixNano()))
	}
	send("message_delta", `,"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":100}`)
	send("message_stop", "")
}

func modelRequest(size, events int) []byte {
	const turn = `{"role":"user","content":"Run the tests in \"pkg/a\", and say why\nthe second one fails on a fresh machine."},`
	return fmt.Appendf(nil, `{"model":"claude-opus-5-6","max_tokens":%d,"stream":%t,"messages":[%s{"role":"user","content":"go"}]}`,
		events, events > 1, strings.Repeat(turn, size/len(turn)))
}

// A modelWay is one way to the mock.
type modelWay struct {
	b          *B
	base, mock string
	client     *http.Client
}

// ask returns the time to the first byte of the reply, and how long each event was on its way.
func (m modelWay) ask(body []byte, hangUp bool) (first time.Duration, events Samples) {
	req, err := http.NewRequest(http.MethodPost, m.base+"/v1/messages", bytes.NewReader(body))
	m.b.Must(err)
	req.Close = hangUp
	req.Header = http.Header{
		"Content-Type": {"application/json"}, "X-Api-Key": {"made-up"}, "Anthropic-Version": {"2023-06-01"},
		"X-Portkey-Provider": {"anthropic"}, "X-Portkey-Custom-Host": {m.mock + "/v1"},
	}
	start := time.Now()
	reply, err := m.client.Do(req)
	m.b.Must(err)
	defer reply.Body.Close()
	lines := bufio.NewReader(reply.Body)
	_, err = lines.Peek(1)
	first = time.Since(start)
	if err != nil || reply.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(lines)
		m.b.Fatalf("%s answered %s %s", m.base, reply.Status, text)
	}
	for line := ""; err == nil; {
		line, err = lines.ReadString('\n')
		now := time.Now()
		_, stamp, _ := strings.Cut(line, sentAt)
		stamp, _, _ = strings.Cut(stamp, ".")
		sent, notStamped := strconv.ParseInt(stamp, 10, 64)
		if notStamped == nil {
			events = append(events, now.Sub(time.Unix(0, sent)))
		}
	}
	return first, events
}

func timeMeter(b *B, mock, proxy, portkey string) {
	client := &http.Client{Transport: &http.Transport{}}
	var ways []modelWay
	for _, base := range []string{mock, os.Getenv("ANTHROPIC_BASE_URL"), proxy, portkey} {
		ways = append(ways, modelWay{b, base, mock, client})
	}
	compare := func(measure string, rounds int, toBare, toPortkey Target, trial func(modelWay) time.Duration) {
		var trials []Trial
		for _, way := range ways {
			trials = append(trials, func() time.Duration {
				defer time.Sleep(2 * time.Millisecond) // so that no way's work after a reply counts against the next
				return trial(way)
			})
		}
		samples := b.Interleave(rounds, trials...)
		added := func(way int) float64 { return samples[way].Median() - samples[0].Median() }
		b.Report(Row{measure, added(1), Seconds, "bare ReverseProxy", added(2), toBare})
		b.Report(Row{measure, added(1), Seconds, "Portkey", added(3), toPortkey})
	}
	for _, c := range []struct {
		name                 string
		size, events, rounds int
		hangUp               bool
	}{
		{"50 KB, plain", 50e3, 1, 200, false}, {"50 KB, streamed", 50e3, 2, 100, false},
		{"50 KB, streamed, new connection", 50e3, 2, 50, true},
		{"5 MB, plain", 5e6, 1, 20, false}, {"5 MB, streamed", 5e6, 2, 20, false},
	} {
		body := modelRequest(c.size, c.events)
		compare("added before the first byte: "+c.name, c.rounds, Target{}, AtMostTimes(0.5), func(way modelWay) time.Duration {
			first, _ := way.ask(body, c.hangUp)
			return first
		})
	}
	compare("added to an event", 20, AtMostTimes(2), Target{}, func(way modelWay) time.Duration {
		_, events := way.ask(modelRequest(50e3, 50), false)
		return time.Duration(events.Median() * float64(time.Second))
	})
	b.Report(Row{Measure: "supervisor's peak memory: 64 streams of 5 MB requests", Figure: peakUnderStreams(b, ways[1]), Unit: Bytes})
}

func peakUnderStreams(b *B, way modelWay) (peak float64) {
	body, done := modelRequest(5e6, 500), make(chan struct{})
	go func() {
		defer close(done)
		var streams sync.WaitGroup
		for range 64 {
			streams.Go(func() { way.ask(body, false) })
		}
		streams.Wait()
	}()
	supervisor, err := procgroup.Identify(os.Getppid())
	b.Must(err)
	for {
		size, err := procgroup.Process{Identity: supervisor}.ResidentSize()
		b.Must(err)
		peak = max(peak, float64(size))
		select {
		case <-done:
			return peak
		case <-time.After(20 * time.Millisecond):
		}
	}
}
