package meter

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

const (
	opusRequest = `{"model":"claude-opus-5-6", "max_tokens":128000,"safeguards":{}}`
	opusReply   = `{"usage":{"input_tokens":1000,"output_tokens":20000}}` // $0.404
)

// A rig is a meter for the run "job" on a real store, before one upstream.
type rig struct {
	*testing.T
	Meter
	gate     *admission.Gate
	account  Account
	env      map[string]string // the job's
	address  string
	settled  chan admission.Usage
	upstream *httptest.Server
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t *testing.T, upstream http.HandlerFunc) *rig {
	t.Parallel()
	r := &rig{T: t, settled: make(chan admission.Usage, 1024), upstream: httptest.NewServer(upstream)}
	t.Cleanup(r.upstream.Close)
	r.gate = must(admission.Open(t.Context(), admission.Options{Paths: admission.Paths{DB: filepath.Join(t.TempDir(), "gate", "db")}}))
	t.Cleanup(func() { r.gate.Close() })
	must(r.gate.Issue(t.Context(), "job", admission.Lease{TTL: admission.MaxTTL}))
	r.env = map[string]string{}
	for _, v := range vendors {
		r.env[v.variables[0]] = r.upstream.URL + "/base/"
	}
	return r
}

func (r *rig) getenv(name string) string { return r.env[name] }

func (r *rig) start() *rig {
	listener := must(net.Listen("tcp4", "127.0.0.1:0"))
	r.address = listener.Addr().String()
	for _, pair := range append(r.account.Variables(r.address, r.getenv), r.account.HideKeys(r.getenv)...) {
		name, value, _ := strings.Cut(pair, "=")
		r.env[name] = value
	}
	r.Ledger, r.Caller = r, func(net.Conn) Caller { return Caller{Runs: []string{"job"}} }
	must(0, r.Open(r.Context(), []string{"job"}, r.account, nil))
	var serving sync.WaitGroup
	serving.Go(func() { must(0, r.Serve(r.Context(), listener)) })
	r.Cleanup(serving.Wait)
	return r
}

func (r *rig) Reserve(ctx context.Context, run string, estimate func() admission.Estimate) (admission.Decision, error) {
	return r.gate.Supervision().Unless(r.Context()).Reserve(ctx, run, estimate)
}

func (r *rig) Settle(run, callID string, used admission.Usage) {
	must(0, r.gate.Supervision().Settle(context.Background(), run, callID, used))
	r.settled <- used
}

func (r *rig) cap(dollars admission.Money) {
	must(0, r.gate.SetPolicy(r.Context(), "job", admission.Policy{SpendCap: new(dollars * admission.Dollar)}))
}

// open posts to a path under Anthropic's route, or to a whole URL. Headers are names and values in turn.
func (r *rig) open(path, body string, headers ...string) *http.Response {
	if strings.HasPrefix(path, "/") {
		path = r.env["ANTHROPIC_BASE_URL"] + path
	}
	req := must(http.NewRequest(http.MethodPost, path, strings.NewReader(body)))
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	return must(r.upstream.Client().Do(req))
}

func (r *rig) post(path, body string, headers ...string) (status int, text string) {
	reply := r.open(path, body, headers...)
	defer reply.Body.Close()
	data, _ := io.ReadAll(reply.Body) // some replies are cut
	return reply.StatusCode, string(data)
}

func (r *rig) wants(status int, part, path, body string, headers ...string) {
	r.Helper()
	if got, text := r.post(path, body, headers...); got != status || !strings.Contains(text, part) {
		r.Errorf("%s: got %d %s, want %d with %q", path, got, text, status, part)
	}
}

func replyWith(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, text)
	}
}

func TestTrafficPassesUnchangedAndUnbuffered(t *testing.T) {
	first, rest, _ := strings.Cut(streamed(claudeReply("claude-opus-5-6", "50000", "")), "\n")
	seen := make(chan struct{})
	r := newRig(t, func(w http.ResponseWriter, in *http.Request) {
		got := fmt.Sprint(in.RequestURI, " ", in.Header["Anthropic-Beta"], in.Header["X-Forwarded-For"], " ", string(must(io.ReadAll(in.Body))))
		if want := "/base/a%2Fb/v1/messages?beta=true;x [oauth-1] [10.0.0.1] " + opusRequest; got != want {
			t.Errorf("the upstream got %s, want %s", got, want)
		}
		w.Header().Set("Request-Id", "r1")
		fmt.Fprintln(w, first)
		w.(http.Flusher).Flush()
		<-seen
		fmt.Fprint(w, rest)
	}).start()
	reply := r.open("/a%2Fb/v1/messages?beta=true;x", opusRequest, "Anthropic-Beta", "oauth-1", "X-Forwarded-For", "10.0.0.1")
	defer reply.Body.Close()
	lines := bufio.NewReader(reply.Body)
	got := must(lines.ReadString('\n'))
	close(seen)
	if got += string(must(io.ReadAll(lines))); got != first+"\n"+rest || reply.Header.Get("Request-Id") != "r1" {
		t.Errorf("the client got %v %s", reply.Header, got)
	}
	tokens := admission.Tokens{Input: 1000, Output: 2000, CacheRead: 50000, CacheWrite: 30000}
	if used := <-r.settled; used != (admission.Usage{Model: "claude-opus-5-6", Tokens: tokens, Cost: 264_000, ListPrice: true}) {
		t.Errorf("it was charged %+v", used)
	}
}

func TestChatIsAskedForUsageThatOnlyTheMeterSees(t *testing.T) {
	text, usage, done := events(`{"choices":[{}],"usage":null}`), events(`{"choices":[],`+chatUsage+`}`), events("[DONE]")
	bodies := make(chan string, 1)
	r := newRig(t, func(w http.ResponseWriter, in *http.Request) {
		bodies <- string(must(io.ReadAll(in.Body)))
		fmt.Fprint(w, text+usage+done)
	}).start()
	const fields = `"model":"gpt-4o","stream":true,"seed":12345678901234567890,"text":"\u00e9<"}`
	for _, c := range []struct{ options, sent, reply string }{
		{``, `"stream_options":{"include_usage":true},`, text + done},
		{`"stream_options":{"x":1,"include_usage":false},`, `"stream_options":{"include_usage":true,"x":1},`, text + done},
		{`"stream_options": {"include_usage":true},`, `"stream_options": {"include_usage":true},`, text + usage + done},
	} {
		_, reply := r.post("/chat/completions", "{"+c.options+fields)
		if sent, used := <-bodies, <-r.settled; sent != "{"+c.sent+fields || reply != c.reply || used.Cost != 27_500 || used.Estimated {
			t.Errorf("with %s it sent %s, passed on %q and charged %+v", c.options, sent, reply, used)
		}
	}
}

func TestCompression(t *testing.T) {
	packed := string(must(zstd.NewWriter(nil)).EncodeAll([]byte(opusRequest), nil))
	r := newRig(t, func(w http.ResponseWriter, in *http.Request) {
		if string(must(io.ReadAll(in.Body))) != packed || in.Header.Get("Accept-Encoding") != "gzip" {
			t.Errorf("the request was changed, or accepts %s", in.Header["Accept-Encoding"])
		}
		w.Header().Set("Content-Encoding", "gzip")
		zip := gzip.NewWriter(w)
		fmt.Fprint(zip, opusReply)
		zip.Close()
	}).start()
	r.wants(200, opusReply, "/v1/messages", packed, "Content-Encoding", "zstd", "Accept-Encoding", "br, zstd")
	if used := <-r.settled; used.Cost != 404_000 {
		t.Errorf("it was charged %+v", used)
	}
	r.wants(402, "cannot be metered", "/v1/messages", "x", "Content-Encoding", "br")
}

func TestWhatIsChargedWithoutUsage(t *testing.T) {
	start := events(`{"type":"message_start","message":{"usage":{"input_tokens":70000,"output_tokens":1}}}`)
	r := newRig(t, func(w http.ResponseWriter, in *http.Request) {
		_, _ = io.Copy(io.Discard, in.Body)
		switch in.URL.RawQuery {
		case "cut":
			fmt.Fprint(w, start+events(strings.Repeat("text ", 8020)))
			w.(http.Flusher).Flush()
			fallthrough
		case "silent":
			panic(http.ErrAbortHandler)
		case "overloaded":
			w.WriteHeader(529)
		case "timeout":
			w.WriteHeader(http.StatusGatewayTimeout)
		case "moved":
			http.Redirect(w, in, "/elsewhere", http.StatusTemporaryRedirect)
		default:
			fmt.Fprint(w, "{}")
		}
	}).start()
	for path, least := range map[string]admission.Money{
		"/v1/messages?cut": 480_000, "/v1/messages?silent": 5000, "/v1/messages?timeout": 5000, "/v1/messages": 5000, "/v9/new": 5000,
		"/v1/messages?overloaded": 0, "/v1/messages?moved": 0,
	} {
		r.post(path, opusRequest)
		if used := <-r.settled; used.Cost < least || used.Cost > 2*least || used.Estimated != (least > 0) {
			t.Errorf("%s was charged %+v, want about $%v", path, used, least)
		}
	}
	r.upstream.Close()
	r.wants(502, "connection refused", "/v1/messages?key=SECRET", opusRequest)
	if used := <-r.settled; used != (admission.Usage{}) {
		t.Errorf("a request that was never sent was charged %+v", used)
	}
}

func TestRefusals(t *testing.T) {
	var forwarded atomic.Int64
	r := newRig(t, func(http.ResponseWriter, *http.Request) { forwarded.Add(1) }).start()
	r.cap(0)
	r.wants(402, `"type":"billing_error"`, "/v1/messages", opusRequest)
	r.wants(400, `"message":"deadbolt: run job has spent $0 of its cap`, "/responses", opusRequest)
	r.wants(402, `"status":"FAILED_PRECONDITION"`, "/v1beta/models/gemini-4-argon:streamGenerateContent", "{}")
	if _, text := r.post("/responses", opusRequest, "Originator", "codex"); !strings.HasPrefix(text, "deadbolt: run job") {
		t.Errorf("Codex is told %s", text)
	}
	r.cap(5)
	r.wants(426, "WebSocket", "/responses", "", "Connection", "Upgrade", "Upgrade", "websocket")
	r.wants(400, "billed later", "/v1/messages/batches", "{}")
	r.wants(400, "billed later", "/responses", `{"background":true}`)
	r.wants(404, "only to the upstreams", "/%2e%2e/v1/messages", opusRequest)
	r.wants(404, "only to the upstreams", "http://"+r.address+"/"+r.upstream.URL, opusRequest)
	must(0, r.gate.Pause(t.Context(), "job"))
	r.wants(402, "is paused", "/v1/messages", opusRequest)
	if forwarded.Load() != 0 {
		t.Errorf("%d were forwarded", forwarded.Load())
	}
	for _, path := range []string{"/v1/messages/count_tokens", "/v1internal:loadCodeAssist"} {
		r.wants(200, "", path, opusRequest)
	}
	must(0, r.gate.Resume(t.Context(), "job"))
	r.wants(200, "", "/v1/messages", opusRequest)
}

func TestARunStopsJustUnderItsCap(t *testing.T) {
	longPrompt := `{"model":"gpt-6.3-astra","input":"` + strings.Repeat("some text ", 40_000) + `"}`
	image := `{"model":"claude-opus-5-6","data":"` + strings.Repeat("QUJD", 300_000) + `"}`
	for name, c := range map[string]struct {
		request, reply string
		loops          int
		least          admission.Money
	}{
		"many at once":      {opusRequest, opusReply, 32, 1_616_000},
		"a cached prompt":   {longPrompt, `{"usage":{"input_tokens":100000,"input_tokens_details":{"cached_tokens":90000}}}`, 1, 1_800_000},
		"an encoded image":  {image, opusReply, 1, 1_616_000},
		"an unknown model":  {`{"model":"new","max_tokens":2000}`, `{"usage":{"input_tokens":10,"output_tokens":2000}}`, 8, 1_900_000},
		"no usage is given": {`{"model":"o1-pro"}`, `{}`, 4, 1_800_000},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, replyWith(c.reply)).start()
			r.cap(2)
			var loops sync.WaitGroup
			var answered atomic.Int64
			for range c.loops {
				loops.Go(func() {
					for status, _ := r.post("/v1/messages", c.request); status == 200; status, _ = r.post("/v1/messages", c.request) {
						answered.Add(1)
					}
				})
			}
			loops.Wait()
			for range answered.Load() {
				<-r.settled
			}
			if spent := must(r.gate.Run(t.Context(), "job")).Spend; spent < c.least || spent > 2*admission.Dollar {
				t.Errorf("it spent $%v of $2", spent)
			}
		})
	}
}

// The upstream answers none until it has them all, so each must have given up its place.
func TestLargeRequestsAreHeldOnlyUntilSent(t *testing.T) {
	var arrived, clients sync.WaitGroup
	arrived.Add(2 * largeAtOnce)
	r := newRig(t, func(w http.ResponseWriter, in *http.Request) {
		if size := must(io.Copy(io.Discard, in.Body)); size != largeRequest+1 {
			t.Errorf("%d bytes arrived", size)
		}
		arrived.Done()
		arrived.Wait()
		fmt.Fprint(w, opusReply)
	}).start()
	for range 2 * largeAtOnce {
		clients.Go(func() { r.wants(200, opusReply, "/v1/messages", strings.Repeat(" ", largeRequest+1)) })
	}
	clients.Wait()
}

func TestHiddenKeysGoOnlyToTheirOwnUpstream(t *testing.T) {
	echo := func(w http.ResponseWriter, in *http.Request) {
		fmt.Fprint(w, in.URL.RawQuery, in.Header["Authorization"], in.Header["X-Api-Key"], in.Header["Other"])
	}
	r := newRig(t, echo)
	r.env["ANTHROPIC_API_KEY"], r.env["GEMINI_API_KEY"] = "SECRET-A", "SECRET-G"
	r.env["NEAR_KEY"], r.env["FAR_KEY"] = "SECRET-N", "SECRET-F"
	r.account.KeyOrigins = map[string][]string{
		"NEAR_KEY": {r.upstream.URL}, "FAR_KEY": {"https://far.test"}, "GEMINI_API_KEY": {r.upstream.URL},
	}
	r.start()
	r.wants(200, "[Bearer SECRET-N] ["+placeholderPrefix+"FAR_KEY]", "/v1/messages", "{}",
		"Authorization", "Bearer "+placeholderPrefix+"NEAR_KEY", "X-Api-Key", r.env["FAR_KEY"])
	a, g := r.env["ANTHROPIC_API_KEY"], r.env["GEMINI_API_KEY"]
	r.wants(200, "key="+g+"[Bearer SECRET-A] [SECRET-A] ["+a+"]", "/v1/messages?key="+g, "{}",
		"Authorization", "Bearer "+a, "X-Api-Key", a, "Other", a)
	r.wants(200, "key=SECRET-G[] ["+a+"]", r.env["GOOGLE_GEMINI_BASE_URL"]+"/m:countTokens?key="+g, "{}", "X-Api-Key", a)

	own := httptest.NewServer(http.HandlerFunc(echo))
	defer own.Close()
	r.wants(200, "["+a+"]", must(r.Route("job", r.address, "claude", own.URL, nil))+"/v1/messages", "{}", "X-Api-Key", a)
	_, err := r.Route("job", r.address, "claude", own.URL+"/more", func(string) bool { return false })
	if err == nil || !strings.Contains(err.Error(), "--dest") {
		t.Errorf("a host beyond the fence got %v", err)
	}

	nested := Account{Network: Network{HTTPProxy: own.URL}}
	must(0, r.Open(t.Context(), []string{"nested", "job"}, nested, nil))
	if r.accounts["nested"].transport != r.accounts["job"].transport {
		t.Error("a nested run can send the key through a proxy of its own")
	}
}

func TestTheJobsProxyAndAuthoritiesAreUsed(t *testing.T) {
	vendor := httptest.NewTLSServer(replyWith(opusReply))
	t.Cleanup(vendor.Close)
	r := newRig(t, func(w http.ResponseWriter, in *http.Request) { // which plays the proxy
		if in.Method != http.MethodConnect || in.Host != "example.com:443" || in.Header.Get("Proxy-Authorization") == "" {
			http.Error(w, in.Host, http.StatusForbidden)
			return
		}
		far := must(net.Dial("tcp", vendor.Listener.Addr().String()))
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go io.Copy(far, near) //nolint:errcheck // until either end closes
		_, _ = io.Copy(near, far)
	})
	file := filepath.Join(t.TempDir(), "ca.pem")
	must(0, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: vendor.Certificate().Raw}), 0o600))
	r.env = map[string]string{
		"ANTHROPIC_BASE_URL": "https://example.com", "NODE_EXTRA_CA_CERTS": file, "NO_PROXY": ".corp",
		"HTTPS_PROXY": "http://me:SECRET@" + r.upstream.Listener.Addr().String(),
	}
	r.start().wants(200, opusReply, "/v1/messages", opusRequest)
	r.wants(502, "proxy refused the connection with status 403", r.env["OPENAI_BASE_URL"]+"/responses", "{}")
	if r.env["no_proxy"] != ".corp,127.0.0.1" || r.env["NO_PROXY"] != r.env["no_proxy"] {
		t.Errorf("the job gets %v", r.env)
	}
}

func TestCodexLoginGoesToItsOwnHost(t *testing.T) {
	in := httptest.NewRequest(http.MethodPost, "/codex/responses", new(bytes.Buffer))
	in.Header.Set("Chatgpt-Account-Id", "a")
	out := &httputil.ProxyRequest{In: in, Out: in.Clone(t.Context())}
	must(newRoute("codex", openAIUpstream, nil)).rewrite(out, "/responses", (*account)(nil).reveal)
	if got := out.Out.URL.String(); got != "https://chatgpt.com/backend-api/codex/responses" || !subscribed(in) {
		t.Errorf("it goes to %s", got)
	}
}
