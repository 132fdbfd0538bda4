package admission_test

import (
	"errors"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// clock is a host whose clocks move only when told to.
type clock struct {
	mu sync.Mutex
	at admission.Instant
}

func newClock() *clock {
	return &clock{at: admission.Instant{Wall: time.Unix(1_899_990_000, 0), Boot: "first", Uptime: time.Hour, Awake: time.Minute}}
}

func (c *clock) read() admission.Instant {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.at
}

func (c *clock) move(wall, uptime, awake time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.at.Wall, c.at.Uptime, c.at.Awake = c.at.Wall.Add(wall), c.at.Uptime+uptime, c.at.Awake+awake
}

func (c *clock) pass(d time.Duration)         { c.move(d, d, d) }
func (c *clock) sleep(d time.Duration)        { c.move(d, d, 0) }
func (c *clock) set(by time.Duration)         { c.move(by, 0, 0) }
func (c *clock) in(d time.Duration) time.Time { return c.read().Wall.Add(d) }

// fixture is a gate whose helpers fail the test on any surprise.
type fixture struct {
	*admission.Gate
	t       testing.TB
	clock   *clock
	options admission.Options
}

func setup(t testing.TB) *fixture {
	c := newClock()
	f := open(t, admission.Options{Paths: newStore(t), Clock: c.read})
	f.clock = c
	return f
}

func open(t testing.TB, o admission.Options) *fixture {
	t.Helper()
	g, err := admission.Open(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	return &fixture{Gate: g, t: t, options: o}
}

// another opens the same store again, as a second process would.
func (f *fixture) another() *fixture {
	other := open(f.t, f.options)
	other.clock = f.clock
	return other
}

func (f *fixture) restart() *fixture {
	f.ok(f.Close())
	return f.another()
}

func (f *fixture) ok(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// must unwraps a result that the test relies on.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errOf[T any](_ T, err error) error { return err }

func codeOf(err error) admission.Code {
	if e, ok := errors.AsType[*admission.Error](err); ok {
		return e.Code
	}
	if err != nil {
		return admission.Code("uncoded: " + err.Error())
	}
	return ""
}

func (f *fixture) fails(err error, want admission.Code) {
	f.t.Helper()
	if codeOf(err) != want {
		f.t.Fatalf("got error %q (%v), want %q", codeOf(err), err, want)
	}
}

// root makes a supervised run that outlasts the test.
func (f *fixture) root(id string, p admission.Policy) {
	f.t.Helper()
	f.ok(errOf(f.Issue(f.t.Context(), id, admission.Lease{TTL: admission.MaxTTL})))
	if !p.IsZero() {
		f.ok(f.SetPolicy(f.t.Context(), id, p))
	}
}

func (f *fixture) child(parent, id string) {
	f.t.Helper()
	if !must(f.RegisterChild(f.t.Context(), parent, id, "")) {
		f.t.Fatalf("child %s of %s is not live", id, parent)
	}
}

func (f *fixture) run(id string) admission.Run { return must(f.Run(f.t.Context(), id)) }

const allow admission.Code = ""

// decides checks a decision, and that Explain foretold it.
func (f *fixture) decides(req admission.Request, want admission.Code) admission.Decision {
	f.t.Helper()
	explained := must(f.Explain(f.t.Context(), req))
	d, err := f.Admit(f.t.Context(), req)
	if err != nil || d.Code != want || d.Allowed != (want == allow) || explained.Code != want {
		f.t.Fatalf("%s %s: got %+v, %v, explained as %+v; want code %q", req.Run, req.Tool, d, err, explained, want)
	}
	return d
}

func (f *fixture) decidesAs(secret string, req admission.Request, want admission.Code) {
	f.t.Helper()
	d, err := f.As(secret).Admit(f.t.Context(), req)
	if err != nil || d.Code != want || d.Allowed != (want == allow) {
		f.t.Fatalf("%s %s: got %+v, %v; want code %q", req.Run, req.Tool, d, err, want)
	}
}

func (f *fixture) admits(run, tool string, want admission.Code) admission.Decision {
	f.t.Helper()
	return f.decides(admission.Request{Run: run, Tool: tool}, want)
}

func list(items ...string) []string { return append([]string{}, items...) }

func dollars(n admission.Money) *admission.Money { return new(n * admission.Dollar) }

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func contents(path string) string { return string(must(os.ReadFile(path))) }

// inParallel calls op for 0 to n-1, on enough goroutines to share commits.
func inParallel(n int, op func(i int)) {
	var callers sync.WaitGroup
	for caller := range 32 {
		callers.Go(func() {
			for i := caller; i < n; i += 32 {
				op(i)
			}
		})
	}
	callers.Wait()
}

func (f *fixture) admitMany(run string, n int) {
	inParallel(n, func(i int) {
		if d, err := f.Admit(f.t.Context(), admission.Request{Run: run, Tool: "read"}); !d.Allowed {
			f.t.Errorf("call %d: %+v, %v", i, d, err)
		}
	})
}
