package admission_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // the tests read as the rules do
)

func (f *fixture) claim(c Claim) Claimed { return must(f.Supervision().Claim(f.t.Context(), c)) }

func (f *fixture) standing(id string) Standing {
	return must(f.Supervision().Standing(f.t.Context(), id))
}

func TestClaimKeepEnd(t *testing.T) {
	f, ctx := setup(t), t.Context()
	c := f.claim(Claim{Name: "nightly", Tool: "read", Policy: Policy{Tools: list("read")}, Owner: []byte(`{"pid":7}`)})
	id := c.Run.ID
	f.decidesAs(c.Secret, Request{Run: id, Tool: "read"}, allow)
	f.decidesAs(c.Secret, Request{Run: id, Tool: "rm"}, CodePurposeExceeded)
	f.claim(Claim{ID: "inner", Parent: id})
	f.fails(errOf(f.As(c.Secret).Admit(ctx, Request{Run: "inner", Tool: "read"})), CodeUnauthorized)
	for range 3 {
		f.clock.pass(50 * time.Second)
		f.ok(f.Supervision().Keep(ctx, id))
	}
	f.admits("inner", "read", allow)
	if s := f.standing(id); s.Over != "" || s.Calls != 3 || !s.ToolsListed || s.Store != f.Paths().Key() {
		t.Errorf("standing: %+v", s)
	}

	killed := must(f.Supervision().End(ctx, id, Ending{Reason: ReasonCompleted}))
	if !slices.Equal(killed.IDs, list(id, "inner")) || len(killed.Owned) != 2 || string(killed.Owned[0].Owner) != `{"pid":7}` {
		t.Errorf("killed: %+v", killed)
	}
	if killed = must(f.Supervision().End(ctx, id, Ending{Reason: "idle", Outcome: []byte(`{"exit":0}`)})); len(killed.Owned) != 1 {
		t.Errorf("after the outcome: %+v", killed)
	}
	f = f.restart()
	if r := must(f.Operator().Find(ctx, "nightly")); r.ID != id || r.State != StateKilled || r.Reason != ReasonCompleted || string(r.Outcome) != `{"exit":0}` {
		t.Errorf("run: %+v", r)
	}
	if s := f.standing("inner"); s.Over != CodeKilled || s.Reason != ReasonParentEnded {
		t.Errorf("child: %+v", s)
	}
	if live := must(f.Runs(ctx, Filter{Live: true})); len(live) != 1 || live[0].ID != "inner" {
		t.Errorf("only the run without an outcome may still have processes: %+v", live)
	}
	for _, id := range list(id, "never") {
		if err := f.Supervision().Keep(ctx, id); !errors.Is(err, ErrOver) {
			t.Errorf("Keep(%s) = %v", id, err)
		}
	}
}

func TestClaimRefusals(t *testing.T) {
	f, ctx := setup(t), t.Context()
	f.claim(Claim{ID: "owned"})
	f.root("dead", Policy{})
	must(f.Kill(ctx, "dead"))
	f.root("paused", Policy{})
	f.ok(f.Pause(ctx, "paused"))
	f.root("free", Policy{Tools: list("read")})
	for _, c := range []struct {
		claim Claim
		want  Code
	}{
		{Claim{ID: "owned"}, CodeBadRequest},
		{Claim{ID: "dead"}, CodeKilled},
		{Claim{ID: "bad id"}, CodeBadRequest},
		{Claim{Parent: "dead"}, CodeKilled},
		{Claim{Parent: "paused"}, CodePaused},
		{Claim{Parent: "absent"}, CodeNotFound},
		{Claim{ID: "free", Parent: "owned"}, CodeBadRequest},
		{Claim{Deadline: f.clock.in(0)}, CodeBadRequest},
		{Claim{Parent: "free", Tool: "rm"}, CodePurposeExceeded},
		{Claim{Tool: "rm", Policy: Policy{Irreversible: list("rm")}}, CodeNeedsHuman},
		{Claim{ID: "free", Tool: "rm", Policy: Policy{Tools: list("write")}}, CodePurposeExceeded},
	} {
		f.fails(errOf(f.Supervision().Claim(ctx, c.claim)), c.want)
	}
	if live := must(f.Runs(ctx, Filter{Live: true})); len(live) != 3 || len(must(f.Inbox(ctx, ""))) != 0 {
		t.Errorf("a refusal left something behind: %+v", live)
	}
	if r := f.run("free"); r.Owner != nil || !slices.Equal(r.Policy.Tools, list("read")) {
		t.Errorf("a refused adoption changed the run: %+v", r)
	}
}

func TestAdoptionOnlyNarrows(t *testing.T) {
	f, ctx := setup(t), t.Context()
	deadline := f.clock.in(time.Hour)
	must(f.Issue(ctx, "top", Lease{Deadline: deadline}))
	f.child("top", "kid")
	f.ok(f.SetPolicy(ctx, "kid", Policy{
		Tools: list("fs.*"), Dest: list("*.a.test"), Irreversible: list("fs.rm"),
		SpendCap: dollars(5), MaxCalls: new(int64(5)), Prices: map[string]Money{"fs.*": 2},
	}))
	for _, wider := range []Policy{
		{Tools: list("*")}, {Tools: list("fs*")}, {Dest: list("*")}, {Dest: list("a.test")}, {OfflineTools: list("fs.read")},
		{Irreversible: list()}, {SpendCap: dollars(6)}, {MaxCalls: new(int64(6))}, {Prices: map[string]Money{"fs.read": 9}},
	} {
		f.fails(errOf(f.Supervision().Claim(ctx, Claim{ID: "kid", Parent: "top", Policy: wider})), CodeBadRequest)
	}
	narrower := Policy{Tools: list("fs.read"), Dest: list("x.a.test"), Irreversible: list("fs.*"), SpendCap: dollars(1)}
	if r := f.claim(Claim{ID: "kid", Parent: "top", Policy: narrower, Deadline: f.clock.in(2 * time.Hour)}).Run; !r.Deadline.Equal(deadline) {
		t.Errorf("the deadline moved to %v", r.Deadline)
	}
}

func TestHostClocks(t *testing.T) {
	onlySQLite(t)
	t.Run("sleep counts for the deadline but not for the lease", func(t *testing.T) {
		f := setup(t)
		f.claim(Claim{ID: "timed", Deadline: f.clock.in(10 * time.Minute)})
		f.claim(Claim{ID: "open"})
		f.claim(Claim{ID: "nested", Parent: "open"})
		f.clock.sleep(time.Hour)
		f.admits("timed", "x", CodeDeadlineExceeded)
		f.admits("nested", "x", allow)
		f.clock.pass(time.Minute)
		f.admits("open", "x", CodeLeaseExpired)
		f.fails(f.Supervision().Keep(t.Context(), "open"), CodeLeaseExpired)
	})
	t.Run("a clock set back extends and revives nothing", func(t *testing.T) {
		f := setup(t)
		f.claim(Claim{ID: "timed", Deadline: f.clock.in(30 * time.Second)})
		must(f.Issue(t.Context(), "wall", Lease{TTL: 10 * time.Second, Activity: true}))
		f.clock.pass(20 * time.Second)
		f.admits("wall", "x", CodeLeaseExpired)
		f.clock.set(-time.Hour)
		f.admits("wall", "x", CodeLeaseExpired)
		f.admits("timed", "x", allow)
		f.clock.pass(10 * time.Second)
		f.admits("timed", "x", CodeDeadlineExceeded)
	})
	t.Run("nor does it revive a lease that ran out unseen", func(t *testing.T) {
		f := setup(t)
		for _, id := range list("idle", "busy") {
			must(f.Issue(t.Context(), id, Lease{TTL: 10 * time.Second, Activity: true}))
		}
		f.clock.set(-time.Hour)
		for range 3 {
			f.clock.pass(6 * time.Second)
			f.admits("busy", "x", allow)
		}
		f.admits("idle", "x", CodeLeaseExpired)
	})
	t.Run("a reboot ends a host lease", func(t *testing.T) {
		f := setup(t)
		f.claim(Claim{ID: "a"})
		f.clock.at.Boot = "second"
		f.admits("a", "x", CodeLeaseExpired)
	})
	t.Run("a deadline is kept to the millisecond", func(t *testing.T) {
		f := setup(t)
		r := f.claim(Claim{ID: "a", Deadline: f.clock.in(1500 * time.Millisecond)}).Run
		if Seconds(r.Deadline) != f.clock.in(2*time.Second).Unix() {
			t.Errorf("shown as %d", Seconds(r.Deadline))
		}
		f.clock.pass(1499 * time.Millisecond)
		f.admits("a", "x", allow)
		f.clock.pass(time.Millisecond)
		f.admits("a", "x", CodeDeadlineExceeded)
	})
}

func TestStandingIncludesAncestors(t *testing.T) {
	f, ctx := setup(t), t.Context()
	f.root("top", Policy{SpendCap: dollars(1)})
	f.child("top", "kid")
	must(f.Spend(ctx, "kid", Dollar))
	if f.standing("kid").Paused {
		t.Error("a reached cap is not an operator's pause")
	}
	f.ok(f.Clip(ctx, "top", "net.*"))
	f.ok(f.Pause(ctx, "top"))
	s := f.standing("kid")
	if !s.Paused || !s.Clipped("net.get") || s.Clipped("read") {
		t.Errorf("standing: %+v", s)
	}
	var back Standing
	if f.ok(json.Unmarshal(must(json.Marshal(s)), &back)); !reflect.DeepEqual(s, back) {
		t.Errorf("through JSON: %+v", back)
	}
}

func TestFindByName(t *testing.T) {
	f, ctx := setup(t), t.Context()
	f.claim(Claim{ID: "lost", Name: "job", TTL: time.Second})
	f.clock.pass(time.Minute)
	f.claim(Claim{ID: "a", Name: "job"})
	f.claim(Claim{ID: "b", Name: "job"})
	if err := errOf(f.Operator().Find(ctx, "job")); !errors.Is(err, ErrBadRequest) || !strings.Contains(err.Error(), "a, b") {
		t.Errorf("two live runs: %v", err)
	}
	for _, id := range list("b", "a") {
		f.clock.pass(time.Second)
		must(f.Supervision().End(ctx, id, Ending{Outcome: []byte("{}")}))
		if r := must(f.Operator().Find(ctx, "job")); r.ID != "a" {
			t.Errorf("after %s ended, found %s", id, r.ID)
		}
	}
	f.fails(errOf(f.Operator().Find(ctx, "other")), CodeNotFound)
}

func TestWatch(t *testing.T) {
	paths := newStore(t)
	if !paths.Shared() {
		paths = Paths{DB: filepath.Join(t.TempDir(), strings.Repeat("é ?#%", 35), "gate.db")}
	}
	f := open(t, Options{Paths: paths})
	f.root("top", Policy{})
	f.root("other", Policy{})
	f.child("top", "kid")
	ctx, cancel := context.WithCancel(t.Context())
	var watchers []<-chan struct{}
	for range 150 {
		watchers = append(watchers, must(f.Supervision().Watch(ctx, "kid")))
	}
	unrelated, all := must(f.Supervision().Watch(t.Context(), "other")), must(f.Supervision().Watch(ctx, ""))

	f.ok(f.another().Pause(ctx, "top"))
	for _, notices := range append(watchers, all) {
		eventually(t, "a watcher hears", func() bool { return len(notices) > 0 })
	}
	if len(unrelated) > 0 {
		t.Error("an unrelated run was woken")
	}
	if cancel(); paths.Shared() {
		return
	}
	left := func() int { return len(must(os.ReadDir(f.Paths().DB + "-watch"))) }
	eventually(t, "cancelled watches are gone", func() bool { return left() == 1 })
	if f.ok(f.Close()); left() != 0 {
		t.Error("Close left a watch behind")
	}
}
