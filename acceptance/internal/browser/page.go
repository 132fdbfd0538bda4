package browser

import (
	"fmt"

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

// Click clicks an element once it is enabled and nothing covers it.
func (p *Page) Click(selector string) {
	p.b.t.Helper()
	p.Until(`(e => {
		e.scrollIntoView({block: "center"});
		const box = e.getBoundingClientRect();
		window.aim = {x: box.x + box.width / 2, y: box.y + box.height / 2};
		return e.ariaDisabled !== "true" && e.contains(document.elementFromPoint(aim.x, aim.y));
	})(document.querySelector(` + Quote(selector) + `))`)
	aim, err := p.evaluate("aim")
	p.b.must(err)
	event := object{"button": "left", "clickCount": 1}
	p.b.must(json.Unmarshal(aim, &event))
	for _, event["type"] = range []string{"mousePressed", "mouseReleased"} {
		p.do("Input.dispatchMouseEvent", event)
	}
}

// Press presses Tab, Enter or Escape.
func (p *Page) Press(key string) {
	p.b.t.Helper()
	event := object{"key": key, "code": key, "windowsVirtualKeyCode": map[string]int{"Tab": 9, "Enter": 13, "Escape": 27}[key]}
	if key == "Enter" {
		event["text"] = "\r"
	}
	for _, event["type"] = range []string{"keyDown", "keyUp"} {
		p.do("Input.dispatchKeyEvent", event)
	}
}

// Type enters text where the focus is.
func (p *Page) Type(text string) { p.do("Input.insertText", object{"text": text}) }

// Quote returns s as a JavaScript string.
func Quote(s string) string {
	quoted, _ := jsontext.AppendQuote(nil, s) // invalid UTF-8 is replaced
	return string(quoted)
}
