package admission_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // the tests read as the rules do
)

func call(arguments string) Request {
	return Request{Run: "a", Tool: "pay", Arguments: []byte(arguments)}
}

func guarded(t *testing.T) *fixture {
	f := setup(t)
	f.root("a", Policy{Irreversible: list("pay*")})
	return f
}

func TestApprovalPassesOneIdenticalCall(t *testing.T) {
	f, ctx := guarded(t), t.Context()
	f.child("a", "kid")
	const shown = `{"n":9007199254740993,"to":"x"}`
	first := f.decides(call(`{"to":"x", "n":9007199254740993}`), CodeNeedsHuman)
	again := f.decides(call(shown), CodeNeedsHuman)
	if !first.NewRequest || !first.Waiting() || again.NewRequest || again.RequestID != first.RequestID {
		t.Fatalf("repeats must share a request: %+v, %+v", first, again)
	}
	if r := must(f.InboxRequest(ctx, first.RequestID)); string(r.Arguments) != shown || r.State != Pending {
		t.Errorf("%+v", r)
	}
	must(f.ApproveRequest(ctx, first.RequestID))
	must(f.ApproveRequest(ctx, first.RequestID))
	for _, change := range []func(*Request){
		func(r *Request) { r.Arguments = []byte(`{"n":9007199254740992,"to":"x"}`) }, func(r *Request) { r.Arguments = nil },
		func(r *Request) { r.Dest = new("") }, func(r *Request) { r.Cost = 1 }, func(r *Request) { r.Run = "kid" },
		func(r *Request) { r.Tool = "pay2" }, func(r *Request) { r.Unread.Arguments = "it is too large to review" },
	} {
		changed := call(shown)
		change(&changed)
		f.decides(changed, CodeNeedsHuman)
	}
	if all, below := must(f.Inbox(ctx, "a")), must(f.Inbox(ctx, "kid")); len(all) != 6 || len(below) != 1 || all[0].Arguments != nil {
		t.Errorf("%+v, %+v", all, below)
	}
	f.decides(call(shown), allow)
	f.fails(errOf(f.ApproveRequest(ctx, first.RequestID)), CodeNotFound)

	late := f.decides(call(shown), CodeNeedsHuman)
	must(f.ApproveRequest(ctx, late.RequestID))
	f.clock.pass(AnswerTTL)
	last := f.decides(call(shown), CodeNeedsHuman)
	must(f.Kill(ctx, "a"))
	if f.fails(errOf(f.ApproveRequest(ctx, last.RequestID)), CodeNotFound); !late.NewRequest || !last.NewRequest {
		t.Errorf("%+v, %+v", late, last)
	}
}

func TestInboxAndExactActions(t *testing.T) {
	f, ctx := guarded(t), t.Context()
	f.ok(f.Operator().RequireExact(ctx, "a", "pay", true))
	if d := f.admits("a", "pay", CodeNeedsHuman); d.RequestID != "" {
		t.Error("an exact-only call cannot be approved without its arguments")
	}
	must(f.ApproveRequest(ctx, f.decides(call(`{"n":1}`), CodeNeedsHuman).RequestID))
	f.decides(call(`{"n":1}`), allow)

	exact := Request{Action: must(NewAction("a", "pay", nil, []byte(`{"n":2}`), f.clock.in(time.Minute)))}
	must(f.ApproveRequest(ctx, f.decides(exact, CodeNeedsHuman).RequestID))
	f.decides(exact, allow)
	must(f.ApproveRequest(ctx, f.decides(exact, CodeNeedsHuman).RequestID))
	f.clock.pass(time.Minute)
	f.decides(exact, CodeNeedsHuman)

	f.child("a", "kid")
	f.ok(f.Clip(ctx, "kid", "pay"))
	if d := f.decides(Request{Run: "kid", Tool: "pay", Arguments: []byte("{}")}, CodeNeedsHuman); d.RequestID != "" {
		t.Error("an operator was asked about a call that could not pass")
	}
}

func TestRefusal(t *testing.T) {
	f, ctx := guarded(t), t.Context()
	id := f.admits("a", "pay", CodeNeedsHuman).RequestID
	must(f.ApproveRequest(ctx, id))
	must(f.DenyRequest(ctx, id, "not today"))
	if d := f.admits("a", "pay", CodeNeedsHuman); d.Waiting() || d.NewRequest || !strings.Contains(d.Note, "not today") || len(must(f.Inbox(ctx, ""))) != 0 {
		t.Errorf("%+v", d)
	}
	f.clock.pass(AnswerTTL)
	if d := f.admits("a", "pay", CodeNeedsHuman); !d.NewRequest {
		t.Errorf("%+v", d)
	}
}

func TestInboxLimits(t *testing.T) {
	f := guarded(t)
	for i := range MaxPending {
		f.decides(call(fmt.Sprintf(`{"n":%d}`, i)), CodeNeedsHuman)
	}
	huge := call(`{"n":"` + strings.Repeat("x", MaxReviewSize) + `"}`)
	for cause, req := range map[string]Request{"limit": call("{}"), "too large": huge, "repeat a key": call(`{"a":1,"a":2}`)} {
		if d := f.decides(req, CodeNeedsHuman); d.RequestID != "" || !strings.Contains(d.Note, cause) {
			t.Errorf("%s: %+v", cause, d)
		}
	}
	huge.Tool = "read"
	f.decides(huge, allow)
}

func TestArgumentsAreErased(t *testing.T) {
	onlySQLite(t)
	for name, end := range map[string]func(f *fixture, id string){
		"approved": func(f *fixture, id string) { must(f.ApproveRequest(t.Context(), id)) },
		"refused":  func(f *fixture, id string) { must(f.DenyRequest(t.Context(), id, "")) },
		"killed":   func(f *fixture, _ string) { must(f.Kill(t.Context(), "a")) },
		"expired":  func(f *fixture, _ string) { f.clock.pass(RequestTTL); must(f.Inbox(t.Context(), "")) },
	} {
		t.Run(name, func(t *testing.T) {
			f := guarded(t)
			id := f.decides(call(`{"card":"`+strings.Repeat("hush-hush ", 500)+`"}`), CodeNeedsHuman).RequestID
			for i := range 20 { // neighbours make pages split
				f.decides(call(fmt.Sprintf(`{"n":%d}`, i)), CodeNeedsHuman)
			}
			if f.ok(f.Close()); !f.onDisk("hush-hush") || strings.Contains(contents(f.Paths().Events), "hush") {
				t.Fatal("the arguments must be in the store, and only there")
			}
			f = f.another()
			end(f, id)
			if f.ok(f.Close()); f.onDisk("hush-hush") {
				t.Error("the arguments are still on disk")
			}
		})
	}
}

func TestAwait(t *testing.T) {
	for name, c := range map[string]struct {
		act  func(operator *fixture, id string, cancel func())
		want Code
	}{
		"approved": {func(o *fixture, id string, _ func()) { must(o.ApproveRequest(t.Context(), id)) }, allow},
		"one-shot": {func(o *fixture, _ string, _ func()) { o.ok(o.Operator().Approve(t.Context(), "a", "pay")) }, allow},
		"refused":  {func(o *fixture, id string, _ func()) { must(o.DenyRequest(t.Context(), id, "")) }, CodeNeedsHuman},
		"killed":   {func(o *fixture, _ string, _ func()) { must(o.Kill(t.Context(), "a")) }, CodeKilled},
		"approved in a pause": {func(o *fixture, id string, _ func()) {
			o.ok(o.Pause(t.Context(), "a"))
			must(o.ApproveRequest(t.Context(), id))
			o.ok(o.Resume(t.Context(), "a"))
		}, allow},
		"approved too late": {func(o *fixture, id string, cancel func()) {
			cancel()
			must(o.ApproveRequest(t.Context(), id))
		}, CodeNeedsHuman},
	} {
		t.Run(name, func(t *testing.T) {
			f := guarded(t)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			asked, answered := make(chan string, 1), make(chan Decision)
			go func() { answered <- must(f.Await(ctx, call("{}"), func(d Decision) { asked <- d.RequestID })) }()
			id := <-asked
			f.admits("a", "read", allow)
			c.act(f.another(), id, cancel)
			d := <-answered
			if d.Code != c.want || d.Allowed != (c.want == allow) || errors.Is(ctx.Err(), context.DeadlineExceeded) {
				t.Errorf("%+v", d)
			}
			if !d.Allowed && f.run("a").Calls != 1 {
				t.Error("the held call was counted as allowed")
			}
		})
	}
}
