package admission_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // the tests read as the rules do
	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
)

func (f *fixture) events(filter EventFilter) (records []Record) {
	f.t.Helper()
	f.ok(f.Events(f.t.Context(), filter, func(r Record) error {
		records = append(records, r)
		return nil
	}))
	return records
}

func (f *fixture) kinds(filter EventFilter) string {
	var kinds []string
	for _, r := range f.events(filter) {
		kinds = append(kinds, r.Run+":"+string(r.Kind))
	}
	return strings.Join(kinds, " ")
}

func (f *fixture) verify(head string) Verification {
	f.t.Helper()
	v, err := f.Operator().Verify(f.t.Context(), head)
	f.ok(err)
	return v
}

func TestMirrorLine(t *testing.T) {
	onlySQLite(t)
	f := setup(t)
	f.root("run-1", Policy{})
	f.decides(Request{Run: "run-1", Tool: "shell", Dest: new("a.test\n\xff")}, allow)
	eventually(t, "the mirror follows", func() bool { return strings.Count(contents(f.Paths().Events), "\n") == 3 })
	const want = `{"cid":"sha256:943e80b619fd454c74b68bc4ef44c280c88e331b76a1931480737a9a6839cba5",` +
		`"payload_sha256":"sha256:2b1082c563e737e6d46508963f49bf720bc2bf882758064abc57af6dccd8ee7d","seq":2,"class":"observed",` +
		`"kind":"tool_attempt","payload":{"agent_id":"run-1","tool":"shell"},"premises":[],"ts":1899990000,"ts_ms":1899990000000,"dest":"a.test\n` + "\uFFFD"
	if line := strings.Split(contents(f.Paths().Events), "\n")[1]; !strings.HasPrefix(line, want) || json.Unmarshal([]byte(line), new(any)) != nil {
		t.Errorf("line 2 is\n%s\nwant it to begin\n%s", line, want)
	}
}

func TestEventsSelect(t *testing.T) {
	f := setup(t)
	f.admits("top", "x", CodeNoLease)
	f.root("top", Policy{})
	f.child("top", "a")
	f.child("top", "b")
	f.child("a", "a1")
	f.ok(f.Clip(t.Context(), "a1", "rm"))
	f.admits("a1", "rm", CodePurposeExceeded)
	for _, c := range []struct {
		filter EventFilter
		want   string
	}{
		{EventFilter{Run: "top"}, "top:tool_attempt top:decision top:lease"},
		{EventFilter{Run: "a"}, "a:lease"},
		{EventFilter{Run: "a", Children: true}, "a:lease a1:lease a1:clip a1:tool_attempt a1:purpose_exceeded a1:decision"},
		{EventFilter{Run: "b", Children: true, Last: 2}, "b:lease"},
		{EventFilter{Run: "top", Children: true, Last: 2}, "a1:purpose_exceeded a1:decision"},
		{EventFilter{After: f.events(EventFilter{})[8].Seq}, "a1:decision"},
	} {
		if got := f.kinds(c.filter); got != c.want {
			t.Errorf("%+v gave %q, want %q", c.filter, got, c.want)
		}
	}
	r := f.events(EventFilter{Run: "a1"})
	if !slices.Equal(r[3].Premises, list(r[1].CID, r[2].CID)) || r[3].Class != "inferred" {
		t.Errorf("the inference does not rest on the clip and the attempt: %+v", r[3])
	}
	if got := r[4].String(); !strings.HasSuffix(got, fmt.Sprintf("#%d a1 decision deny rm code=purpose_exceeded (rm is clipped on run a1)", r[4].Seq)) {
		t.Errorf("shown as %q", got)
	}
}

func TestFollowSeesEveryRecordOnce(t *testing.T) {
	f := setup(t)
	f.root("top", Policy{})
	f.admitMany("top", 300)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var seen, last int64
	err := f.Events(ctx, EventFilter{Run: "top", Children: true, Follow: true}, func(r Record) error {
		if seen++; r.Seq <= last {
			return fmt.Errorf("got record %d after %d", r.Seq, last)
		}
		if last = r.Seq; seen == 601 {
			f.another().child("top", "late")
		}
		if r.Run == "late" {
			cancel()
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) || seen != 602 {
		t.Errorf("after %d records: %v", seen, err)
	}
}

func TestExportAndIncident(t *testing.T) {
	f, ctx := setup(t), t.Context()
	f.root("top", Policy{Tools: list("read"), OfflineTools: list(), SpendCap: dollars(2)})
	f.child("top", "kid")
	f.decides(Request{Run: "kid", Tool: "rm", Dest: new("\u009b\u202e")}, CodePurposeExceeded)
	must(f.Spend(ctx, "kid", Dollar/2))
	must(f.Kill(ctx, "kid"))
	r := f.events(EventFilter{})

	export := func(id string, o evidence.ExportOptions) []string {
		var out bytes.Buffer
		f.ok(evidence.Export(ctx, &out, f, id, o))
		return slices.Collect(strings.Lines(out.String()))
	}
	if own, all, none := export("top", evidence.ExportOptions{}), export("top", evidence.ExportOptions{Children: true}), export("never", evidence.ExportOptions{}); len(own) != 2 || len(all) != 8 || len(none) != 0 {
		t.Fatalf("exported %d, %d and %d lines", len(own), len(all), len(none))
	}
	for line, want := range map[string]string{
		export("top", evidence.ExportOptions{})[1]:           `"premises":[],"agent_id":"top","tool":null,"decision":null,"code":null,"offline_tools":[],"ts":1899990000,"seq":` + fmt.Sprint(f.events(EventFilter{})[1].Seq, ","),
		export("kid", evidence.ExportOptions{})[1]:           `"dest":"\u009b\u202e",`,
		export("kid", evidence.ExportOptions{Text: true})[3]: "premises=- agent_id=kid tool=rm decision=deny code=purpose_exceeded ts=1899990000 offline_tools=- hard_deadline_at=- supervision_root=- expires_at=- renewed=-\n",
	} {
		if !strings.Contains(line, want) {
			t.Errorf("%s lacks %s", line, want)
		}
	}

	var out bytes.Buffer
	f.ok(must(f.Operator().Incident(ctx, "top")).Export(ctx, &out, f))
	want := `{"agent":"top","children":["kid"],"first_seen":1899990000,"hard_deadline_at":null,"killed_at":1899990000,` +
		`"policy":{"dest_allow":null,"irreversible":null,"max_calls":null,"offline_tools":[],"prices":null,"spend_cap_usd":2,"spend_usd":0,"subtree_calls":0,"subtree_spend_usd":0.5,"tools_allow":["read"]},` +
		`"reason":null,"supervision_root":"top",` +
		`"decisions":[{"cid":"` + r[5].CID + `","class":"observed","code":"purpose_exceeded","kind":"decision","tool":"rm","ts":1899990000}],` +
		`"inferred":[{"cid":"` + r[4].CID + `","class":"inferred","kind":"purpose_exceeded","premises":["` + r[3].CID + `"],"tool":"rm","ts":1899990000}],` +
		`"offline_policy_changes":[{"agent_id":"top","cid":"` + r[1].CID + `","class":"observed","kind":"policy","offline_tools":[],"ts":1899990000}]}`
	if out.String() != want {
		t.Errorf("incident is\n%s\nwant\n%s", &out, want)
	}
	f.fails(errOf(f.Operator().Incident(ctx, "never")), CodeNotFound)
}

// history fills a store with two runs and a halt, and closes it.
func history(t *testing.T) *fixture {
	f := setup(t)
	f.root("a", Policy{})
	f.root("b", Policy{})
	for _, run := range list("a", "b", "a", "b") {
		f.decides(Request{Run: run, Tool: "read", Dest: new("x.test")}, allow)
	}
	must(f.Halt(t.Context(), "drill"))
	f.ok(f.Close())
	return f
}

func TestVerifyFindsChangesToTheMirror(t *testing.T) {
	onlySQLite(t)
	for name, change := range map[string]func([]string) []string{
		"edited":      func(l []string) []string { l[3] = strings.Replace(l[3], "allow", "deny", 1); return l },
		"last edited": func(l []string) []string { l[12] = strings.Replace(l[12], "drill", "spill", 1); return l },
		"removed":     func(l []string) []string { return slices.Delete(l, 4, 5) },
		"reordered":   func(l []string) []string { l[4], l[5] = l[5], l[4]; return l },
		"repeated":    func(l []string) []string { return append(l, l[2]) },
		"junk":        func(l []string) []string { return slices.Insert(l, 0, "hello\n") },
	} {
		t.Run(name, func(t *testing.T) {
			f := history(t)
			lines := change(slices.Collect(strings.Lines(contents(f.Paths().Events))))
			f.ok(os.WriteFile(f.Paths().Events, []byte(strings.Join(lines, "")), 0o600))
			for range 2 { // looking must not mend it
				f = f.restart()
				f.fails(errOf(f.Operator().Verify(t.Context(), "")), CodeEvidenceBroken)
			}
		})
	}
}

func TestMirrorCatchesUp(t *testing.T) {
	onlySQLite(t)
	for name, c := range map[string]struct {
		crash func(string) string
		aside int
	}{
		"empty":  {func(string) string { return "" }, 0},
		"behind": {func(s string) string { return s[:strings.Index(s, "\n")+1] }, 0},
		"torn":   {func(s string) string { return s[:len(s)-40] }, 1},
		"zeros":  {func(s string) string { return s + strings.Repeat("\x00", 9000) }, 1},
		"ahead": {func(s string) string {
			return s + strings.Replace(s[:strings.Index(s, "\n")+1], `"seq":1,`, `"seq":14,`, 1)
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := history(t)
			whole := contents(f.Paths().Events)
			f.ok(os.WriteFile(f.Paths().Events, []byte(c.crash(whole)), 0o600))
			f = f.another()
			f.ok(f.Operator().Rearm(t.Context()))
			v := f.restart().verify("")
			if v.Records != 14 || v.Mirrored != 14 || len(v.SetAside) != c.aside || !strings.HasPrefix(contents(f.Paths().Events), whole) {
				t.Errorf("%+v", v)
			}
		})
	}
}

func TestPrune(t *testing.T) {
	f, ctx := setup(t), t.Context()
	f.root("old", Policy{})
	f.child("old", "old-kid")
	f.root("live", Policy{})
	f.claim(Claim{ID: "lost"})
	tooEarly := f.verify("").Head
	f.admitMany("old-kid", 5100) // more than one step
	must(f.Kill(ctx, "old"))
	head := f.verify("").Head
	f.clock.pass(time.Hour)
	f.root("recent", Policy{})
	must(f.Kill(ctx, "recent"))

	if p := must(f.Operator().Prune(ctx, f.clock.in(-time.Minute))); p != (Pruned{Runs: 1, Records: 10203}) {
		t.Errorf("pruned %+v", p)
	}
	f = f.restart()
	if v := f.verify(head); v.Pruned != 10203 || !mirrors(v) || server == "" && strings.Contains(contents(f.Paths().Events), "old") {
		t.Errorf("%+v", v)
	}
	if got := f.kinds(EventFilter{}); got != "live:lease lost:lease recent:lease recent:kill :prune :prune" {
		t.Errorf("left: %s", got)
	}
	if err := errOf(f.Operator().Verify(ctx, tooEarly)); codeOf(err) != CodeEvidenceBroken || !strings.Contains(err.Error(), "pruned") {
		t.Errorf("a head from the middle of a pruned run: %v", err)
	}

	// The id stays used, and its chain goes on from where it was cut.
	f.fails(errOf(f.Issue(ctx, "old", Lease{})), CodeBadRequest)
	f.admits("old-kid", "read", CodeKilled)
	f.verify(head)
	if p := must(f.Operator().Prune(ctx, f.clock.in(time.Second))); p != (Pruned{Runs: 2, Records: 4}) {
		t.Errorf("pruned again %+v", p)
	}
	f.verify("")
}

func TestKeptHead(t *testing.T) {
	f := history(t).another()
	head := f.verify("").Head
	f.ok(f.Operator().Rearm(t.Context()))
	f.admits("a", "x", CodeKilled)
	if later := f.verify(" " + head + "\r\n").Head; later == head {
		t.Error("the head did not move")
	}
	f.fails(errOf(f.Operator().Verify(t.Context(), "13:beef")), CodeBadRequest)

	// A forger who rebuilds every chain is found out only by the head.
	forged := setup(t)
	forged.root("a", Policy{})
	forged.fails(errOf(forged.Operator().Verify(t.Context(), head)), CodeEvidenceBroken)
	forged.admitMany("a", 10)
	forged.verify("")
	forged.fails(errOf(forged.Operator().Verify(t.Context(), head)), CodeEvidenceBroken)
}

func TestIncidentSpansFirstDenialToLatestKill(t *testing.T) {
	f, ctx := setup(t), t.Context()
	f.admits("a", "x", CodeNoLease)
	f.clock.pass(time.Second)
	f.root("a", Policy{})
	for range 2 {
		f.clock.pass(time.Second)
		must(f.Kill(ctx, "a"))
	}
	if kinds := f.kinds(EventFilter{Run: "a"}); kinds != "a:tool_attempt a:decision a:lease a:kill a:kill" {
		t.Error(kinds)
	}
	var out bytes.Buffer
	f.ok(must(f.Operator().Incident(ctx, "a")).Export(ctx, &out, f))
	if !strings.Contains(out.String(), `"first_seen":1899990000,"hard_deadline_at":null,"killed_at":1899990003,`) {
		t.Error(&out)
	}
}

func TestPruneSparesSurvivors(t *testing.T) {
	f, ctx := setup(t), t.Context()
	f.claim(Claim{ID: "a"})
	for runs, survivors := range []bool{true, false} {
		must(f.Supervision().End(ctx, "a", Ending{Outcome: []byte("{}"), Survivors: survivors}))
		f.clock.pass(time.Hour)
		if p := must(f.Operator().Prune(ctx, f.clock.in(0))); p.Runs != int64(runs) {
			t.Errorf("with survivors %v, pruned %+v", survivors, p)
		}
	}
}

func TestVerifyFindsARecordInPlaceOfAPrunedOne(t *testing.T) {
	onlySQLite(t)
	f, ctx := setup(t), t.Context()
	f.root("a", Policy{})
	must(f.Kill(ctx, "a"))
	f.clock.pass(time.Hour)
	must(f.Operator().Prune(ctx, f.clock.in(0)))
	head := f.verify("").Head
	f.ok(errors.Join(f.Close(), os.Remove(f.Paths().Events)))
	execSQL(t, f.Paths().DB, "INSERT INTO records SELECT 1,'none','a',time,class,'approve',payload,premises,dest,note,link FROM records")
	f.fails(errOf(f.another().Operator().Verify(ctx, head)), CodeEvidenceBroken)
}
