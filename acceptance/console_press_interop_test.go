//go:build interop

package acceptance_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/browser"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// reflex is the time between two clicks of a pair, and less than it takes to see a change.
const reflex = 150 * time.Millisecond

// askFor leaves a request of run "job", and returns its id.
func askFor(t *testing.T, gate *admission.Gate, tool, arguments string) string {
	t.Helper()
	d, err := gate.Admit(t.Context(), admission.Request{Run: "job", Tool: tool, Arguments: []byte(arguments)})
	gateMust(t, err)
	return d.RequestID
}

// watchCommands returns a check of the commands that the page has sent since.
func watchCommands(t *testing.T, page *browser.Page) func(want string) {
	page.Eval(`(fetchFirst => {
		window.sent = [];
		window.fetch = (url, init) => (init.method && sent.push(url.slice("/api/".length)), fetchFirst(url, init));
	})(fetch)`)
	return func(want string) {
		t.Helper()
		if got := page.Eval(`new Promise(done => requestAnimationFrame(() => setTimeout(() => done(sent))))`); got != want {
			t.Fatalf("the page sent %q, want %q", got, want)
		}
	}
}

// liesAt is true if an element that matches selector is at that point.
func liesAt(at browser.Point, selector string) string {
	return fmt.Sprintf("document.elementsFromPoint(%v, %v).some(e => e.matches(%s))", at.X, at.Y, browser.Quote(selector))
}

const dialogOpen = `document.querySelector("dialog").open`

func TestInteropConsoleClickDoesOnlyWhatWasMeant(t *testing.T) {
	w, _, page := openConsole(t)
	gate, sent := openWorldGate(t, w, nil), watchCommands(t, page)
	page.Resize(1280, 800)
	inboxRun(t, gate, "job")
	var ids []string
	for n := range 6 {
		ids = append(ids, askFor(t, gate, "send", fmt.Sprintf(`{"body":"1\n2\n3\n4\n5\n6\n7\n8","n":%d}`, n)))
	}
	cards := func(n int) {
		t.Helper()
		page.Until(fmt.Sprintf(`document.querySelectorAll('.approve[aria-disabled="false"]').length === %d && requests.children.length === %[1]d`, n))
	}
	aimAtLast := func() browser.Point {
		page.Eval(`document.querySelector("main").scrollTop = 1e6`)
		return page.Aim(".request:last-child .approve")
	}

	// The last card leaves just before a click, and the one above slides under the pointer.
	cards(6)
	at, when := aimAtLast(), time.Now()
	_, err := gate.DenyRequest(t.Context(), ids[5], "")
	gateMust(t, err)
	cards(5)
	page.Until(liesAt(at, ".approve"))
	page.Eval(`new MutationObserver(() => window.refused = true).observe(requests, {subtree: true, attributeFilter: ["data-refused"]})`)
	page.ClickAt(at, 1, when.Add(reflex))
	page.Until(`window.refused`)
	sent("")

	// A double click.
	at, when = aimAtLast(), time.Now()
	page.ClickAt(at, 1, when)
	cards(4)
	page.Shows("#results .done", "Approved")
	page.Until(`document.querySelector("main").getBoundingClientRect().bottom <= results.getBoundingClientRect().top`)
	page.Until(`document.activeElement.matches(".request:last-child") && document.querySelector("main").scrollTop > 0`)
	page.ClickAt(page.Aim(".request:last-child .approve"), 2, time.Now())
	sent("approve")

	// A double click on Pause, with a clip that must outlast the pause.
	page.Eval("void (sent.length = 0)")
	gateMust(t, gate.Clip(t.Context(), "job", "rm"))
	page.Shows(".clips", "rm")
	at, when = page.Aim(".pause"), time.Now()
	page.ClickAt(at, 1, when)
	page.Shows(".pause", "Resume")
	page.Shows("#results .done", "Paused job")
	at = page.Aim(".pause")
	page.ClickAt(at, 2, time.Now())
	page.ClickAt(at, 1, when.Add(reflex))
	sent("pause")
	page.Click(".pause")
	page.Shows("#results .done", "Resumed job; still clipped: rm")
	page.Shows("#live .state", "active")
	page.Click(".clips button")
	page.Click("#confirm-yes")
	page.Shows("#results .done", "Gave rm back to job")

	// A row above ends, and another run's Pause takes the place of the one that was meant.
	for _, id := range []string{"next1", "next2", "next3"} {
		inboxRun(t, gate, id)
	}
	page.Shows("#live", "next3")
	page.Until(`!document.querySelector(".clips:not([hidden])")`)
	at, when = page.Aim(`[data-run="next2"] .pause`), time.Now()
	_, err = gate.Kill(t.Context(), "next1")
	gateMust(t, err)
	page.Until(liesAt(at, `[data-run="next3"] .pause`))
	page.ClickAt(at, 1, when.Add(reflex))
	sent("pause,resume,unclip")
}

func TestInteropConsoleQuestionIsReadAndShieldsWhatIsUnderIt(t *testing.T) {
	w, _, page := openConsole(t)
	gate, sent := openWorldGate(t, w, nil), watchCommands(t, page)
	page.Resize(390, 720)
	inboxRun(t, gate, "job")
	askFor(t, gate, "send", `{"n":1}`)
	askFor(t, gate, "send", `{"n":2}`)
	page.Until(`document.querySelectorAll('.approve[aria-disabled="false"]').length === 2`)

	// Each second tap is aimed at the worst place, wherever the layout puts the first.
	for button, want := range map[string]string{"#confirm-cancel": "", "#confirm-yes": "deny"} {
		page.Eval("void (sent.length = 0)")
		page.TapAt(page.Aim(".request:last-child .deny"), time.Now())
		at, when := page.Aim(button), time.Now()
		page.TapAt(at, when)
		page.Until("!" + dialogOpen)
		page.Until(`!sent.length || results.querySelector(".done") && requests.children.length === 1`)
		page.TapAt(page.Aim(".request:first-child .approve"), when.Add(reflex))
		sent(want)
	}

	page.Eval("void (sent.length = 0)")
	at, when := page.Aim(".kill"), time.Now()
	page.TapAt(at, when)
	page.TapAt(page.Aim("#confirm-yes"), when.Add(reflex))
	page.Until(dialogOpen)
	page.Press("Escape")

	page.Until("!" + dialogOpen)
	page.Eval("halt.focus()")
	page.Hold("Enter", 3)
	page.Shows("dialog", "Halt everything?")
	sent("")
}
