package admission_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // as in the other tests
	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

func (f *fixture) entries(run string, kind evidence.Kind) (entries []Entry) {
	f.t.Helper()
	f.ok(f.Operator().Entries(f.t.Context(), run, func(e *Entry) {
		if e.Kind == kind {
			entries = append(entries, *e)
		}
	}))
	return entries
}

func bash(run, command string) Request {
	return Request{Run: run, Tool: "Bash", Dir: "/repo", Arguments: must(json.Marshal(map[string]string{"command": command}))}
}

func TestRecordKeepsArgumentsOfARunAndItsDescendantsOnly(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("top", Policy{})
	f.child("top", "a")
	f.ok(f.SetPolicy(t.Context(), "a", Policy{Record: true}))
	f.ok(f.SetPolicy(t.Context(), "a", Policy{Tools: list("Bash")}))
	f.child("a", "below")
	f.decides(bash("top", "one"), allow)
	f.decides(bash("below", "two"), allow)
	f.decides(Request{Run: "a", Tool: "Write", Arguments: []byte(`{"path":"three"}`)}, CodePurposeExceeded)

	f = f.restart()
	var got []string
	for _, e := range f.entries("top", evidence.Decision) {
		got = append(got, e.Run+" "+e.Detail.Dir+" "+string(e.Detail.Arguments))
	}
	f.same("kept", got, list("top  ", `below /repo {"command":"two"}`, `a  {"path":"three"}`))
	f.same("decisions under a", len(f.entries("a", evidence.Decision)), 2)
	f.same("recorded", []bool{f.standing("top").Recorded, f.standing("below").Recorded}, []bool{false, true})
	f.verify("")
}

func TestRecordedArgumentsAreCutAndStayJSON(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{Record: true})
	for want, arguments := range map[string]string{
		`é…","path":"main.go"}`: `{"content":"` + strings.Repeat("é", 1<<20) + `","path":"main.go"}`,
		`"[1,1,1,`:              "[" + strings.Repeat("1,", 1<<20) + "1]",
		`\u0000\u0000…"`:        strings.Repeat("\x00", 1<<20),
		`"{broken"`:             "{broken",
		`"1 2"`:                 "1 2",
	} {
		f.decides(Request{Run: "a", Tool: "Write", Arguments: []byte(arguments)}, allow)
		decisions := f.entries("a", evidence.Decision)
		d := decisions[len(decisions)-1].Detail
		if !strings.Contains(string(d.Arguments), want) || len(d.Arguments) > MaxRecordedArguments || d.Size != len(arguments) {
			t.Errorf("kept %d of %d bytes, want %s in %.200s", len(d.Arguments), d.Size, want, d.Arguments)
		}
	}
	for _, odd := range list(`{"a":"\ud83d","a":2}`, nested(10_000)) {
		f.decides(Request{Run: "a", Tool: "Write", Arguments: []byte(odd)}, allow)
	}
	f.same("decisions", len(f.entries("a", evidence.Decision)), 7)
}

func TestFloodOfRecordedDenialsIsBounded(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{Record: true, Tools: list()})
	inParallel(1000, func(i int) {
		d := must(f.Admit(t.Context(), bash("a", fmt.Sprint(i))))
		f.ok(f.Supervision().Finished(t.Context(), "a", Result{Ref: d.CallID, Outcome: Failed}))
	})
	f.same("denials kept", len(f.entries("a", evidence.Decision)), MaxStoredDenials+1)
	f.same("results kept", len(f.entries("a", evidence.Result)), 0)
}

func TestResultFindsItsOwnCallOnce(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), t.Context()
	f.root("a", Policy{Record: true})
	f.root("other", Policy{Record: true})
	f.root("plain", Policy{})
	call := bash("a", "make")
	call.Ref = "toolu_1"
	first, second := f.decides(call, allow), f.decides(bash("a", "ls"), allow)
	finish := func(run string, result Result) { f.ok(f.Supervision().Finished(ctx, run, result)) }
	finish("plain", Result{Ref: f.admits("plain", "read", allow).CallID, Outcome: Succeeded})
	finish("other", Result{Ref: "toolu_1", Outcome: Succeeded})
	finish("a", Result{Ref: second.CallID, Outcome: Succeeded})
	finish("a", Result{Ref: "toolu_1", Outcome: Failed, ExitCode: 2, Error: "no rule"})
	finish("a", Result{Ref: first.CallID, Outcome: Succeeded})
	f.fails(f.Supervision().Finished(ctx, "a", Result{Ref: "toolu_1", Outcome: "allow"}), CodeBadRequest)

	var got []string
	for _, run := range list("a", "other", "plain") {
		for _, e := range f.entries(run, evidence.Result) {
			got = append(got, fmt.Sprint(e.CallID, e.Fields.Outcome, e.Detail.ExitCode, e.Detail.Error))
		}
	}
	f.same("results", got, list(second.CallID+"ok0", first.CallID+"failed2no rule"))
	f.verify("")
}

func TestStartsAreKeptOnlyWhereARunRecords(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{Record: true})
	f.root("plain", Policy{})
	git := &policy.Program{Names: list("/usr/bin/git"), Words: list("status")}
	late := Start{Call: Request{Run: "a", Program: git}, At: time.Now().Add(-time.Hour)}
	f.ok(f.Supervision().Started(t.Context(), Start{Call: Request{Run: "plain", Program: git}}, late))
	f.same("its age", f.clock.in(0).Sub(f.entries("a", evidence.Start)[0].Time).Round(time.Hour), time.Hour)
	f.same("starts of a plain run", len(f.entries("plain", evidence.Start)), 0)
	f.same("the start", string(f.entries("a", evidence.Start)[0].Detail.Arguments), `{"command":["git","status"]}`)
	f.same("calls", f.run("a").Calls, int64(0))
}

func TestVerifyChecksRecordedArguments(t *testing.T) {
	t.Parallel()
	onlySQLite(t)
	for _, tampering := range list(
		"UPDATE details SET detail=(SELECT detail FROM details ORDER BY seq DESC)",
		"DELETE FROM details WHERE seq=(SELECT min(seq) FROM details)",
		"INSERT INTO details SELECT seq-1,detail FROM details",
		"DELETE FROM detail_keys",
	) {
		f := setup(t)
		f.root("a", Policy{Record: true})
		f.decides(bash("a", "ls"), allow)
		f.decides(bash("a", "ls"), allow)
		decisions := f.events(EventFilter{Run: "a", Last: 3})
		f.same("equal calls have one hash", must(decisions[0].Fields()).DetailHash == must(decisions[2].Fields()).DetailHash, false)
		execSQL(t, f.Paths().DB, tampering)
		f.fails(errOf(f.Operator().Verify(t.Context(), "")), CodeEvidenceBroken)
	}
}

func TestPruneErasesRecordedArguments(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), t.Context()
	for _, run := range list("old", "live") {
		f.root(run, Policy{Record: true})
		f.decides(bash(run, "echo hunter2"), allow)
	}
	var key string
	if server == "" {
		key = querySQL(t, f.Paths().DB, "SELECT key FROM detail_keys WHERE chain='old'")
		f.same("the key is on disk", f.onDisk(key), true)
	}
	f.ok(errOf(f.Kill(ctx, "old")))
	f.clock.pass(time.Minute)
	f.same("pruned", must(f.Operator().Prune(ctx, f.clock.in(0))).Runs, int64(1))
	f.same("decisions left", []int{len(f.entries("old", evidence.Decision)), len(f.entries("live", evidence.Decision))}, []int{0, 1})
	f.verify("")
	if server == "" {
		f.same("details left", querySQL(t, f.Paths().DB, "SELECT count(*) FROM details"), "1")
		f.same("the key or the secret is on disk", f.onDisk(key) || f.onDisk("hunter2"), false)
	}
}

func querySQL(t testing.TB, path, query string) (value string) {
	t.Helper()
	db := must(sql.Open("sqlite", path))
	defer db.Close()
	if err := db.QueryRowContext(t.Context(), query).Scan(&value); err != nil {
		t.Fatal(err)
	}
	return value
}
