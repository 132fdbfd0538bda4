//go:build interop

package acceptance_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/browser"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

var browsers = make(chan struct{}, runtime.NumCPU())

// awaitBrowser is t.Parallel with a core for each Chromium. Started all at once,
// they slow each other until a test outlasts its programs' lives.
func awaitBrowser(t *testing.T) {
	t.Parallel()
	browsers <- struct{}{}
	t.Cleanup(func() { <-browsers })
}

// openConsole shows a new world's console in Chromium. The page must raise no
// exception and break none of its own policy.
func openConsole(t *testing.T) (*harness.World, console, *browser.Page) {
	awaitBrowser(t)
	w := harness.New(t)
	c, b := startConsole(t, w), browser.Start(t, w)
	page := b.NewPage().Go(c.link)
	page.Shows("#runs-empty", "No run is live")
	t.Cleanup(func() {
		if len(b.Complaints) > 0 {
			t.Errorf("the browser complained: %q", b.Complaints)
		}
	})
	return w, c, page
}

func TestInteropConsoleApprovesPausesKillsAndHalts(t *testing.T) {
	w, c, page := openConsole(t)
	job := inboxJob(w, `deadbolt admit shell; deadbolt admit send --cost 2 && echo >sent; sleep 60 & wait`,
		"--approval-wait", "10m", "--tools", "send", "--deadline", "3h", "--spend-cap", "8")
	page.Shows(".request", "send")
	page.Until(`!location.hash`) // the secret has left the address bar
	page.Until(`document.title === "(1) deadbolt"`)
	page.Click(".approve")
	w.Await("sent")
	page.Shows("#results", "Approved one call of send for job")
	page.Shows("#inbox-empty", "Nothing waits")
	page.Shows(".spend", "$2 / $8")
	page.Shows(".time", "2h 5")
	page.Shows(".last", "MiB")
	page.Shows(".last", "%")

	page.Click("#live .name")
	page.Shows(".processes", "sleep")
	page.Shows(".steps", "shell is not among the tools of run job")
	page.Click("#story .pause")
	page.Shows("#results", "Paused job")
	w.OK("ps").StdoutHas("paused")
	page.Shows(".pause", "Resume")
	page.Click("#story .pause")
	page.Shows(".steps", "resumed")

	page.Click("#to-now")
	page.Click("#live .kill")
	page.Click("#confirm-yes")
	page.Shows("#results .done", "run job: killed; stopped 2 processes")
	job.Wait().Exits(137)
	page.Shows("#ended", "killed")

	page.Click("#halt")
	page.Type("too fast")
	page.Press("Enter")
	page.Shows("#halted", "too fast")
	page.Shows("#connection", "Halted")
	w.Run("run", "--", "true").Exits(125)
	page.Click("#rearm")
	page.Shows("#results", "Rearmed")
	w.OK("run", "--", "true")

	page.Until(`performance.getEntriesByType("resource").every(r => r.name.startsWith(location.origin + "/"))`)
	page.Go(c.origin).Shows("#ended", "completed") // a reload keeps the secret
	c.Signal(syscall.SIGSTOP)
	page.Shows("#trouble", "The console does not answer")
	c.Signal(syscall.SIGCONT)
	page.Shows("#connection", "Live")

	page.Eval(`new MutationObserver(() => window.blamed ||= trouble.textContent.includes("store")).observe(trouble, {childList: true})`)
	c.Signal(syscall.SIGINT)
	page.Shows("#trouble", "run 'deadbolt console' and open its new link")
	page.Until(`!window.blamed && !halt.checkVisibility({visibilityProperty: true})`)
}

func TestInteropConsoleShowsHostileTextAndWorksByKeyboard(t *testing.T) {
	w, _, page := openConsole(t)
	page.Resize(320, 640)
	gate := openWorldGate(t, w, nil)
	id := strings.Repeat("long", 32)
	inboxRun(t, gate, id)
	const markup = `</pre><img src=x onerror=window.owned=1><script>window.owned=1</script>`
	request := admission.Request{Run: id, Tool: "send", Dest: new(markup + "\u202e"), Arguments: []byte(`{"a":"` + markup + `\u202e\u001b` + strings.Repeat("x", 900) + `"}`)}
	admit := func() admission.Decision {
		d, err := gate.Admit(t.Context(), request)
		gateMust(t, err)
		return d
	}
	admit()
	page.Shows(".fields", markup+`\u202e\u001b`)
	page.Shows(".dest", markup+`\u202e`)

	tabTo := func(selector string) {
		t.Helper()
		for presses := 0; page.Eval("document.activeElement.matches("+browser.Quote(selector)+")") != "true"; presses++ {
			if page.Press("Tab"); presses == 40 {
				t.Fatalf("Tab does not reach %s", selector)
			}
		}
	}
	const fits = `[document.body, document.querySelector("main")].every(e => e.scrollWidth <= e.clientWidth)`
	page.Until(fits)
	tabTo("#live .name")
	page.Press("Enter")
	page.Shows(".steps", markup+`\u202e`)
	page.Until(`!window.owned && !document.querySelector("main img, main script") && ` + fits)
	page.Click("#to-now")

	for _, backOut := range []string{"Escape", "Enter"} { // the focus starts on Cancel
		tabTo(".kill")
		page.Press("Enter")
		page.Shows("dialog", "Kill "+id)
		page.Press(backOut)
		page.Until(`!document.querySelector("dialog").open`)
	}
	tabTo(".deny")
	page.Press("Enter")
	page.Type("not <b>that</b>")
	page.Press("Enter")
	page.Shows("#results", "Denied send")
	if d := admit(); d.Code != admission.CodeNeedsHuman || !strings.Contains(d.Note, "not <b>that</b>") {
		t.Fatalf("got %+v", d)
	}

	// A second press must not land on the request that takes the first one's place.
	for n := range 2 {
		request.Arguments = fmt.Appendf(nil, `{"n":%d}`, n)
		admit()
	}
	page.Until(`document.querySelectorAll('.approve[aria-disabled="false"]').length === 2`)
	tabTo(".request:first-child .approve")
	page.Press("Enter")
	page.Until(`document.querySelectorAll(".request").length === 1 && document.activeElement.matches(".request")`)
	page.Press("Enter")
	inboxAwait(t, w, 1)

	colours := map[string]bool{}
	for _, scheme := range []string{"light", "dark"} {
		page.Prefer(scheme)
		colours[page.Eval("getComputedStyle(document.body).backgroundColor")] = true
	}
	if len(colours) != 2 {
		t.Fatalf("light and dark are both %v", colours)
	}
}

func TestInteropConsoleRefusesAWrongSecretHostOrOrigin(t *testing.T) {
	awaitBrowser(t)
	w := harness.New(t)
	inboxRun(t, openWorldGate(t, w, nil), "job")
	c, b := startConsole(t, w), browser.Start(t, w)

	page := b.NewPage().Go(c.origin + "/#WRONG")
	page.Shows("#trouble", "This link is not valid")
	page.Until(`!document.body.textContent.includes("job")`)
	page.Go(c.link).Shows("#live", "job")

	page.Go(strings.Replace(c.link, "127.0.0.1", browser.ReboundHost, 1)).Shows("body", "answers only as")

	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method="post" action="%s/api/halt"><button>Win a prize</button></form>`, c.origin)
	}))
	defer other.Close()
	page.Go(other.URL).Shows("button", "prize")
	// Even the secret is of no use to another page.
	attempt := fmt.Sprintf(`fetch("%s/api/halt", {method: "POST", body: "{}", headers: {Authorization: "Bearer %s"}}).then(() => "sent", () => "refused")`, c.origin, c.secret)
	if got := page.Eval(attempt); got != "refused" {
		t.Fatalf("a request from another origin was %s", got)
	}
	page.Click("button")
	page.Shows("body", "does not come from the console's own page")
	w.OK("ps").StdoutHas("active")
}
