package acceptance_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// console is a running 'deadbolt console'.
type console struct {
	*harness.Process
	t                    *testing.T
	link, origin, secret string
}

func startConsole(t *testing.T, w *harness.World, flags ...string) console {
	t.Helper()
	c := console{Process: w.Start(append([]string{"console"}, flags...)...).Await("/#"), t: t}
	c.link = strings.TrimSpace(c.Stdout())
	c.origin, c.secret, _ = strings.Cut(c.link, "/#")
	return c
}

// ask sends a request as the page would, but for the headers given as pairs.
// It returns "STATUS BODY".
func (c console) ask(method, path, body string, headers ...string) (string, http.Header) {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.origin+path, strings.NewReader(body))
	gateMust(c.t, err)
	request.Header.Set("Authorization", "Bearer "+c.secret)
	request.Header.Set("Origin", c.origin)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host, request.Close = request.Header.Get("Host"), true
	response, err := http.DefaultClient.Do(request)
	gateMust(c.t, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	gateMust(c.t, err)
	return fmt.Sprint(response.StatusCode, " ", string(reply)), response.Header
}

func (c console) has(method, path, body string, parts ...string) {
	c.t.Helper()
	reply, _ := c.ask(method, path, body)
	for _, part := range parts {
		if !strings.Contains(reply, part) {
			c.t.Fatalf("%s %s: want %s in %s", method, path, part, reply)
		}
	}
}

func TestConsoleRefusesAllButItsOwnPage(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	gate := openWorldGate(t, w, nil)
	inboxRun(t, gate, "job")
	before, err := gate.Operator().Info(t.Context())
	gateMust(t, err)
	c, other := startConsole(t, w), startConsole(t, w)
	port, onLoopback := strings.CutPrefix(c.origin, "http://127.0.0.1:")
	if !onLoopback || len(c.secret) < 26 || c.secret == other.secret {
		t.Fatalf("got the links %s and %s", c.link, other.link)
	}

	routes := []string{
		"GET state", "GET review", "GET report", "GET history", "GET story", "GET log",
		"POST approve", "POST deny", "POST pause", "POST resume", "POST unclip", "POST kill", "POST halt", "POST rearm",
	}
	for _, route := range routes {
		method, name, _ := strings.Cut(route, " ")
		refusals := [][3]string{
			{"401", "Authorization", ""}, {"401", "Authorization", "Bearer "}, {"401", "Authorization", "Bearer " + other.secret},
			{"403", "Host", "evil.test:" + port}, {"403", "Host", "127.0.0.1"}, {"403", "Host", "localhost.evil.test:" + port},
			{"403", "Origin", other.origin}, {"403", "Origin", "null"}, {"403", "Origin", "http://evil.test:" + port},
		}
		if method == http.MethodPost {
			refusals = append(refusals, [3]string{"403", "Origin", ""})
			c.has("GET", "/api/"+name+"?id=job", `{"id":"job"}`, "405 ")
			c.has(method, "/api/"+name, `{"id":"job","all":true}`, "400 ")
			c.has(method, "/api/"+name, `{"id":"job","reason":"`+strings.Repeat("x", 20_000)+`"}`, "400 ", "16384 bytes")
		}
		for _, refusal := range refusals {
			if reply, _ := c.ask(method, "/api/"+name, `{"id":"job"}`, refusal[1:]...); !strings.HasPrefix(reply, refusal[0]) {
				t.Errorf("%s with %q: got %s", route, refusal, reply)
			}
		}
	}
	c.has("POST", "/api/kill", `{}`, `"error":`) // no run is not all runs
	c.has("GET", "/api/state", "", "200 ", `"agent_id":"job"`)
	c.has("GET", "/..%2fconsole.go", "", "404 ")
	if after, err := gate.Operator().Info(t.Context()); err != nil || after != before {
		t.Fatalf("the store went from %+v to %+v, %v", before, after, err)
	}

	page, headers := c.ask("GET", "/", "", "Authorization", "", "Origin", "", "Host", "localhost:"+port)
	policy := headers.Get("Content-Security-Policy")
	if !strings.HasPrefix(page, "200 <!doctype") || strings.Contains(page, c.secret) ||
		!strings.HasPrefix(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
		t.Fatalf("got the policy %q and the page %.100s", policy, page)
	}
	gateFails(t, w.Run("console", "--port", port), "bind_refused")
}

func TestConsoleSeesAKillThroughBeforeItExits(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	job := w.Start("run", "--agent", "a/../b", "--grace", "40s", "--", "sh", "-c", `trap 'echo >told' TERM; echo >ready; `+awaitFile("release"))
	w.Await("ready")
	c := startConsole(t, w)
	c.has("GET", "/api/story?lines=10&run=a/../b", "", `"text":"is running"`)
	killed := make(chan struct{})
	go func() {
		defer close(killed)
		c.has("POST", "/api/kill", `{"id":"a/../b"}`, `"done":"Killed a/../b."`, "run a/../b: killed")
	}()
	w.Await("told")
	c.Signal(syscall.SIGTERM)
	w.Write("release", "")
	<-killed
	c.Wait().Exits(0)
	job.Wait().Exits(137)
}

func TestConsoleListsTheLatestEndedRunsAndFindsTheRest(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	gate := openWorldGate(t, w, nil)
	for i := range 15 {
		run, err := gate.Supervision().Claim(t.Context(), admission.Claim{ID: fmt.Sprint("id-", i), Name: fmt.Sprint("n", i)})
		gateMust(t, err)
		_, err = gate.Supervision().End(t.Context(), run.Run.ID, admission.Ending{Reason: admission.ReasonCompleted})
		gateMust(t, err)
	}
	c := startConsole(t, w)
	for path, want := range map[string]int{
		"state": 5, "history?limit=50": 15, "history?limit=7": 7, "history?limit=50&text=N1": 6, "history?limit=50&text=%25": 0,
	} {
		reply, _ := c.ask("GET", "/api/"+path, "")
		if !strings.HasPrefix(reply, "200 ") || strings.Count(reply, `"reason":"completed"`) != want {
			t.Errorf("%s: want %d runs in %s", path, want, reply)
		}
	}
	c.has("GET", "/api/report?hours=1", "", `"runs":15`, `"partial":false`)
	c.has("GET", "/api/history?limit=0", "", "400 ", "from 1 to 2000")
	c.has("GET", "/api/story?lines=1&run=nobody", "", "404 ")
}

func TestConsoleSaysWhenNothingChanged(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	gate := openWorldGate(t, w, nil)
	inboxRun(t, gate, "job")
	asked, err := gate.Admit(t.Context(), admission.Request{Run: "job", Tool: "send"})
	gateMust(t, err)
	c, request := startConsole(t, w), `{"id":"`+asked.RequestID+`"}`
	twice := func(command, body, done string) {
		t.Helper()
		c.has("POST", "/api/"+command, body, `"done":"`+done)
		c.has("POST", "/api/"+command, body, `"done":"Nothing changed`, `"unchanged":true`)
	}
	twice("approve", request, "Approved")
	twice("deny", request, "Denied")
	c.has("POST", "/api/approve", request, `"error":"the request has just been denied`)
	twice("pause", `{"id":"job"}`, "Paused")
	twice("resume", `{"id":"job"}`, "Resumed")
	twice("kill", `{"id":"job"}`, "Killed")
	c.has("POST", "/api/halt", "{}", "no run was live")
	twice("rearm", "{}", "Rearmed")
}

func TestConsoleNewsIsNeverStale(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	gate := openWorldGate(t, w, nil)
	inboxRun(t, gate, "job")
	c := startConsole(t, w)
	const news = "/api/state?after=0"
	c.has("GET", news, "", `"calls":0`)
	decision, err := gate.Admit(t.Context(), admission.Request{Run: "job", Tool: "read", Cost: 250_000})
	gateMust(t, err)
	gateMust(t, decision.Err())
	c.has("GET", news, "", `"calls":1`, `"spend_usd":0.25`)
	gateMust(t, gate.Pause(t.Context(), "job"))
	c.has("GET", news, "", `"state":"paused"`)
	inboxRun(t, gate, "other")
	c.has("GET", news, "", `"agent_id":"other"`)
}
