package browser

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// Page is one tab. Its clicks and keys go through the browser's own input path.
type Page struct {
	b               *Browser
	target, session string
}

// NewPage opens an empty tab, as wide as a laptop's screen.
func (b *Browser) NewPage() *Page {
	b.t.Helper()
	var ids struct {
		Target  string `json:"targetId"`
		Session string `json:"sessionId"`
	}
	b.call("", "Target.createTarget", object{"url": "about:blank"}, &ids)
	b.call("", "Target.attachToTarget", object{"targetId": ids.Target, "flatten": true}, &ids)
	p := &Page{b, ids.Target, ids.Session}
	p.do("Runtime.enable", nil)
	p.do("Log.enable", nil)
	p.do("Emulation.setFocusEmulationEnabled", object{"enabled": true})
	p.Resize(1360, 800)
	return p
}

func (p *Page) do(method string, params object) {
	p.b.t.Helper()
	p.b.call(p.session, method, params, nil)
}

// Close closes the tab.
func (p *Page) Close() { p.b.call("", "Target.closeTarget", object{"targetId": p.target}, nil) }

// Go returns once the tab has begun to show url.
func (p *Page) Go(url string) *Page {
	p.b.t.Helper()
	p.do("Page.navigate", object{"url": url})
	return p
}

// Resize sets the size of the viewport.
func (p *Page) Resize(width, height int) {
	p.do("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
}

// Prefer sets the colour scheme: light or dark.
func (p *Page) Prefer(scheme string) {
	p.do("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
}

func (p *Page) evaluate(expression string) (jsontext.Value, error) {
	p.b.t.Helper()
	reply := p.b.exchange(p.session, "Runtime.evaluate", object{"expression": expression, "awaitPromise": true, "returnByValue": true})
	var outcome struct {
		Result struct {
			Value jsontext.Value `json:"value"`
		} `json:"result"`
		Exception jsontext.Value `json:"exceptionDetails"`
	}
	if reply.Error != nil || json.Unmarshal(reply.Result, &outcome) != nil || outcome.Exception != nil {
		return nil, fmt.Errorf("%s: %s%s", expression, string(reply.Error), string(outcome.Exception))
	}
	return outcome.Result.Value, nil
}

// Eval returns the awaited value of a JavaScript expression, as a string.
func (p *Page) Eval(expression string) (text string) {
	p.b.t.Helper()
	value, err := p.evaluate("Promise.resolve(" + expression + ").then(String)")
	p.b.must(err)
	p.b.must(json.Unmarshal(value, &text))
	return text
}

// Until polls until a JavaScript expression is true, across navigations.
func (p *Page) Until(expression string) {
	p.b.t.Helper()
	if !harness.Eventually(func() bool {
		value, _ := p.evaluate("Boolean(" + expression + ")")
		return string(value) == "true"
	}) {
		p.b.t.Fatalf("gave up waiting for %s\n%s\n%q", expression, p.Eval("document.body.innerText"), p.b.Complaints)
	}
}

// Shows waits until an element is visible and holds text.
func (p *Page) Shows(selector, text string) {
	p.b.t.Helper()
	p.Until(fmt.Sprintf("[...document.querySelectorAll(%s)].some(e => e.checkVisibility() && e.textContent.includes(%s))", Quote(selector), Quote(text)))
}

// A Point is a place in the viewport.
type Point struct {
	X float64 `json:"x"`
	Y float64 `json:"y"`
}

// Aim scrolls to an element, and returns its middle once it is still, enabled, uncovered, and not marked as data-settling.
func (p *Page) Aim(selector string) (at Point) {
	p.b.t.Helper()
	if !harness.Eventually(func() bool {
		value, err := p.evaluate(`(async e => {
			e.scrollIntoView({block: "nearest"});
			const top = e.getBoundingClientRect().y;
			for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
			const box = e.getBoundingClientRect(), x = box.x + box.width / 2, y = box.y + box.height / 2;
			if (box.y !== top) throw 0;
			if (e.closest("[aria-disabled=true], [aria-busy], [data-settling]") || !e.contains(document.elementFromPoint(x, y))) throw 0;
			return {x, y};
		})(document.querySelector(` + Quote(selector) + `))`)
		return err == nil && json.Unmarshal(value, &at) == nil
	}) {
		p.b.t.Fatalf("gave up aiming at %s\n%s\n%q", selector, p.Eval("document.body.innerText"), p.b.Complaints)
	}
	return at
}

// Click clicks an element once [Page.Aim] has found it.
func (p *Page) Click(selector string) {
	p.b.t.Helper()
	p.ClickAt(p.Aim(selector), 1, time.Now())
}

// ClickAt makes the nth click of a series. The page sees it as made at the given time, however slow the machine is.
func (p *Page) ClickAt(at Point, nth int, when time.Time) {
	p.b.t.Helper()
	event := object{"x": at.X, "y": at.Y, "button": "left", "clickCount": nth, "timestamp": seconds(when)}
	for _, event["type"] = range []string{"mousePressed", "mouseReleased"} {
		p.do("Input.dispatchMouseEvent", event)
	}
}

// TapAt is ClickAt with a finger. It returns once the page has had the click.
func (p *Page) TapAt(at Point, when time.Time) {
	p.b.t.Helper()
	p.do("Emulation.setTouchEmulationEnabled", object{"enabled": true})
	p.Eval(`void (window.tapped = new Promise(done => addEventListener("click", () => setTimeout(done), {capture: true, once: true})))`)
	p.do("Input.dispatchTouchEvent", object{"type": "touchStart", "touchPoints": []Point{at}, "timestamp": seconds(when)})
	p.do("Input.dispatchTouchEvent", object{"type": "touchEnd", "touchPoints": []Point{}, "timestamp": seconds(when)})
	p.Eval("tapped")
}

func seconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

// Press presses Tab, Enter or Escape, once the page is not marked as data-settling.
func (p *Page) Press(key string) {
	p.b.t.Helper()
	p.Hold(key, 0)
}

// Hold is Press with a key that repeats, each time after the page has settled.
func (p *Page) Hold(key string, repeats int) {
	p.b.t.Helper()
	event := object{"type": "keyDown", "key": key, "code": key}
	event["windowsVirtualKeyCode"] = map[string]int{"Tab": 9, "Enter": 13, "Escape": 27}[key]
	if key == "Enter" {
		event["text"] = "\r"
	}
	for i := range repeats + 1 {
		p.Until(`!document.activeElement.closest("[data-settling]")`)
		event["autoRepeat"] = i > 0
		p.do("Input.dispatchKeyEvent", event)
	}
	event["type"] = "keyUp"
	p.do("Input.dispatchKeyEvent", event)
}

// Type enters text where the focus is.
func (p *Page) Type(text string) { p.do("Input.insertText", object{"text": text}) }

// Quote returns s as a JavaScript string.
func Quote(s string) string {
	quoted, _ := jsontext.AppendQuote(nil, s) // invalid UTF-8 is replaced
	return string(quoted)
}
