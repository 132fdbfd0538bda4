package hook

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
)

const fetchEvent = `{"tool_name":"fetch","tool_input":{"url": "https://a.test", "amount": 5}}`

type admitFunc = func(context.Context, admission.Request) (admission.Decision, error)

func answering(d admission.Decision, err error) admitFunc {
	return func(context.Context, admission.Request) (admission.Decision, error) { return d, err }
}

func hanging(ctx context.Context, _ admission.Request) (admission.Decision, error) {
	<-ctx.Done()
	return admission.Decision{}, ctx.Err()
}

var waiting = answering(admission.Decision{Code: admission.CodeNeedsHuman, RequestID: "r-1"}, nil)

type fakeGate struct {
	sidecar.Gate
	admit, await admitFunc
}

func (g fakeGate) connect(context.Context) (sidecar.Gate, error) { return g, nil }

func (g fakeGate) Admit(ctx context.Context, req admission.Request) (admission.Decision, error) {
	return g.admit(ctx, req)
}

func (g fakeGate) Await(ctx context.Context, req admission.Request, _ admission.Decision) (admission.Decision, error) {
	return g.await(ctx, req)
}

func TestAnswersInEachHostsFormat(t *testing.T) {
	const reason = `"DeadBolt denied: paused. The operator has paused this run. Wait until it is resumed."`
	const claude = `{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"deny",` +
		`"permissionDecisionReason":` + reason + "}}\n"
	for host, want := range map[Host]struct{ allow, deny string }{
		Claude: {"", claude},
		Codex:  {"", claude},
		Gemini: {"", `{"decision":"deny","reason":` + reason + "}\n"},
		Cursor: {`{"permission":"allow"}` + "\n", `{"agent_message":` + reason + `,"permission":"deny","user_message":` + reason + "}\n"},
	} {
		for decision, want := range map[admission.Decision]string{{Allowed: true}: want.allow, {Code: admission.CodePaused}: want.deny} {
			hook := Hook{Host: host, Connect: fakeGate{admit: answering(decision, nil)}.connect}
			got := hook.Answer(t.Context(), strings.NewReader(fetchEvent))
			if string(got) != want {
				t.Errorf("%s, %+v: got %q, want %q", host, decision, got, want)
			}
		}
	}
}

func TestTheGateGetsTheExactInput(t *testing.T) {
	var got admission.Request
	gate := fakeGate{admit: func(_ context.Context, req admission.Request) (admission.Decision, error) {
		got = req
		return admission.Decision{Allowed: true}, nil
	}}
	Hook{Host: Claude, Connect: gate.connect}.Answer(t.Context(), strings.NewReader(fetchEvent))
	if got.Tool != "fetch" || got.Dest == nil || *got.Dest != "a.test" || got.Cost != 0 || got.Guess != 5*admission.Dollar ||
		string(got.Arguments) != `{"url": "https://a.test", "amount": 5}` {
		t.Errorf("asked %+v", got)
	}
}

// The clock is a fake one, so the times are exact and the test takes none.
func TestEveryEndingComesInTime(t *testing.T) {
	allowed := answering(admission.Decision{Allowed: true}, nil)
	for name, c := range map[string]struct {
		admit, await admitFunc
		timeout      time.Duration
		noEvent      bool
		after        time.Duration
		want         string // in the denial; empty for an allow
	}{
		"gate fails":          {admit: answering(admission.Decision{}, errors.New("no socket \xff")), want: "store_unavailable"},
		"allow with an error": {admit: answering(admission.Decision{Allowed: true}, errors.New("torn")), want: "torn"},
		"panic":               {admit: nil, want: "the hook failed"},
		"hung gate":           {admit: hanging, timeout: time.Hour, after: 5 * time.Second, want: "store_unavailable"},
		"no event":            {admit: allowed, noEvent: true, after: 5 * time.Second, want: "did not come in time"},
		"no approval wait":    {admit: waiting, await: waiting, want: "request r-1. Once it is approved, retry"},
		"refused": {
			admit: waiting,
			await: answering(admission.Decision{Code: admission.CodeNeedsHuman, RequestID: "r-1", Note: "an operator refused"}, nil),
			want:  "an operator refused",
		},
		"wait outlasts the host": {admit: waiting, await: hanging, after: DefaultTimeout, want: "request r-1"},
		"gate lost in a hold":    {admit: waiting, await: answering(admission.Decision{}, io.EOF), want: "store_unavailable"},
		"approved late in a long wait": {
			admit: waiting, await: func(ctx context.Context, req admission.Request) (admission.Decision, error) {
				time.Sleep(59 * time.Minute)
				return allowed(ctx, req)
			},
			timeout: InstalledTimeout, after: 59 * time.Minute,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var event io.Reader = strings.NewReader(fetchEvent)
				if c.noEvent {
					silent, end := io.Pipe()
					defer end.Close()
					event = silent
				}
				start := time.Now()
				hook := Hook{Host: Gemini, Connect: fakeGate{admit: c.admit, await: c.await}.connect, Timeout: c.timeout}
				got := string(hook.Answer(t.Context(), event))
				if denied := strings.HasPrefix(got, `{"decision":"deny"`); denied != (c.want != "") || !strings.Contains(got, c.want) {
					t.Errorf("got %q, want %q", got, c.want)
				}
				if took := time.Since(start); took != c.after {
					t.Errorf("answered after %v, want %v", took, c.after)
				}
			})
		})
	}
}

func TestAnEventOverTheLimitIsDenied(t *testing.T) {
	event := io.MultiReader(strings.NewReader(fetchEvent), strings.NewReader(strings.Repeat(" ", maxEvent)))
	if why := readEvent(Claude, event).Unread.Call; !strings.Contains(why, "over 64 MiB") {
		t.Errorf("got %q", why)
	}
}
