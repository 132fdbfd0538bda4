package admission_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // the tests read as the rules do
)

// Each format has a sample, which testdata/make-sample.sh made with a binary of
// that format. If one stops passing, so would users' stores: mend the code.
func TestSampleOfEveryFormat(t *testing.T) {
	onlySQLite(t)
	fresh := setup(t)
	fresh.ok(fresh.Close())
	const userVersion = 60 // its place in SQLite's header
	for format := range binary.BigEndian.Uint32([]byte(contents(fresh.Paths().DB)[userVersion:])) {
		name := fmt.Sprintf("format-%d", format+1)
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join("testdata", name)
			if _, err := os.Stat(dir); err != nil {
				t.Fatalf("%v; make a sample with testdata/make-sample.sh", err)
			}
			read := func(name string) string { return strings.TrimSpace(contents(filepath.Join(dir, name))) }
			later := newClock()
			later.at.Wall = time.Unix(must(strconv.ParseInt(read("made"), 10, 64)), 0).Add(time.Minute)
			f := open(t, Options{Paths: copyStore(t, dir), Clock: later.read})

			var then Verification
			f.ok(json.Unmarshal([]byte(read("verified.json")), &then))
			now := must(f.Operator().Verify(t.Context(), then.Head))
			if now.Records < then.Records || now.Mirrored < then.Records || len(now.SetAside) > 0 {
				t.Errorf("verified as %+v, but when it was made as %+v", now, then)
			}
			checkSampleRuns(f)
			checkSampleHistory(f)
			checkSampleAuthority(f, read)
			f.ok(errOf(f.restart().Operator().Verify(t.Context(), then.Head)))
		})
	}
}

func (f *fixture) same(what string, got, want any) {
	f.t.Helper()
	if !reflect.DeepEqual(got, want) {
		f.t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func checkSampleRuns(f *fixture) {
	states := map[string]State{}
	for _, run := range must(f.Runs(f.t.Context(), Filter{})) {
		states[run.ID] = run.State
	}
	want := map[string]State{
		"active": StateActive, "child": StateActive, "supervised": StateActive, "paused": StatePaused, "overdue": StateDeadlineExceeded,
		"killed": StateKilled, "halted": StateKilled, "completed": StateKilled, "failed": StateKilled,
	}
	maps.DeleteFunc(states, func(id string, _ State) bool { return want[id] == "" }) // a later sample may hold more
	f.same("states", states, want)
	f.same("parent", f.run("child").Parent, "active")
	f.same("reason", f.run("halted").Reason, ReasonHalted)

	nightly := must(f.Operator().Find(f.t.Context(), "nightly"))
	f.same("named run", []any{nightly.ID, nightly.Reason, nightly.Labels, nightly.Calls, nightly.Spend},
		[]any{"completed", "completed", map[string]string{"team": "search"}, int64(1), Dollar / 4})
	var outcome struct {
		Status int `json:"exit_code"`
	}
	f.ok(json.Unmarshal(f.run("failed").Outcome, &outcome))
	f.same("exit status", outcome.Status, 3)

	tools := list("read", "shell", "send", "deploy", "delete")
	f.same("policy", f.run("active").Policy, Policy{
		Tools: tools, OfflineTools: tools, Dest: list("*.example.com"), Irreversible: list("deploy", "delete"),
		SpendCap: dollars(20), MaxCalls: new(int64(100)), Prices: map[string]Money{"read": Dollar / 2},
	})
}

func checkSampleHistory(f *fixture) {
	kinds := map[string]int{}
	f.ok(f.Events(f.t.Context(), EventFilter{}, func(r Record) error {
		kinds[string(r.Kind)]++
		return nil
	}))
	f.same("halts and rearms", []int{kinds["halt"], kinds["rearm"]}, []int{1, 1})
	f.same("halted", must(f.Operator().Info(f.t.Context())).Halted, false)
	f.same("tallies", len(must(f.Operator().TalliesOf(f.t.Context(), list("completed")))["completed"]), 2)
}

// checkSampleAuthority uses what the sample grants, and tries what it forbids.
func checkSampleAuthority(f *fixture, read func(string) string) {
	ctx := f.t.Context()
	f.admits("killed", "read", CodeKilled)
	f.admits("paused", "read", CodePaused)
	f.admits("child", "shell", CodePurposeExceeded)
	f.admits("active", "delete", allow)
	f.admits("active", "delete", CodeNeedsHuman)

	f.decidesAs(read("worker.secret"), Request{Run: "active", Tool: "read"}, allow)
	f.fails(f.As(read("revoked.secret")).Authenticate(ctx, RoleAdmission, "active"), CodeUnauthorized)
	f.ok(f.As(read("renewer.secret")).Renew(ctx, "supervised"))

	exact := Request{Action: must(ParseAction([]byte(read("action.json"))))}
	f.decides(exact, allow)
	f.same("a grant used twice", must(f.Admit(ctx, exact)).Allowed, false)

	const arguments = `{"to":"staging"}`
	request := must(f.InboxRequest(ctx, must(f.Inbox(ctx, "active"))[0].ID))
	f.same("request", []any{request.Tool, request.State, string(request.Arguments)}, []any{"deploy", Pending, arguments})
	f.ok(errOf(f.ApproveRequest(ctx, request.ID)))
	f.decides(Request{Run: "active", Tool: "deploy", Arguments: []byte(arguments)}, allow)
}

// An upgrade is committed to the log, so the database's header may not show it.
func TestUpgradeByANewerReleaseStopsThisOne(t *testing.T) {
	onlySQLite(t)
	f := setup(t)
	f.root("a", Policy{})
	execSQL(t, f.Paths().DB, "PRAGMA user_version=1000")
	if d, err := f.Admit(t.Context(), Request{Run: "a", Tool: "read"}); d.Allowed || !strings.Contains(fmt.Sprint(err), "newer release") {
		t.Errorf("an open gate decided %+v, %v", d, err)
	}
	_ = f.Close() // it may say so again

	p := copyStore(t, filepath.Dir(f.Paths().DB))
	before := files(filepath.Dir(p.DB))
	if _, err := Open(t.Context(), Options{Paths: p}); !strings.Contains(fmt.Sprint(err), "newer release") {
		t.Errorf("Open: %v", err)
	}
	after := files(filepath.Dir(p.DB))
	after["gate.db-shm"] = before["gate.db-shm"] // any reader rebuilds the index, which holds no data
	if !maps.Equal(before, after) {
		t.Error("the files changed")
	}
}
