package acceptance_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/original"
	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

var oldSecret, oldRevokedSecret = "dbw1-" + strings.Repeat("a", 64), "dbw1-" + strings.Repeat("b", 64)

var oldGrantsExpire = time.Now().Unix() + 3600

func oldAction(t *testing.T, nonce string) (action *policy.Action, fingerprint string) {
	action, err := policy.ParseAction(fmt.Appendf(nil,
		`{"version":1,"agent_id":"live","tool":"pay","dest":"bank.test","arguments":{},"nonce":%q,"expires_at":%d}`, nonce, oldGrantsExpire))
	gateMust(t, err)
	_, fingerprint, err = action.Checked()
	gateMust(t, err)
	return action, fingerprint
}

// newOldStore has runs in every state, and returns the content id of a decision of run "dead".
func newOldStore(t *testing.T, w *harness.World) (old *original.Store, decision string) {
	old = original.New(w.Path("scratch.db"))
	t.Cleanup(old.Close)
	old.Exec(`INSERT INTO leases(agent_id,parent_id,state,expires_at) VALUES
			('dead',NULL,'killed',0), ('orphan','nobody','killed',0), ('ping','pong','killed',0), ('pong','ping','killed',0),
			('expired',NULL,'active',5), ('paused',NULL,'paused',unixepoch()+3600);
		INSERT INTO leases(agent_id,hard_deadline_at) VALUES('late',1700000000);
		INSERT INTO leases(agent_id,tools_allow) VALUES('none','[]');
		INSERT INTO leases(agent_id,parent_id,supervision_root,spend_usd) VALUES('kid','live','live',0.2);
		INSERT INTO leases(agent_id,supervision_root,tools_allow,dest_allow,offline_tools,irreversible,approvals,clips,spend_cap_usd,spend_usd)
			VALUES('live','live','["read","rm","pay","cut"]','["bank.test"]','["read","rm","cut"]','["rm"]','["rm"]','["cut"]',0.5,0.1);
		INSERT INTO exact_action_requirements VALUES('live','pay')`)
	for nonce, times := range map[string]string{"fresh": "NULL,NULL", "used": "1700000000,NULL", "revoked": "NULL,1700000000"} {
		_, fingerprint := oldAction(t, nonce)
		old.Exec("INSERT INTO action_grants VALUES('live',?,'pay',?,?,"+times+",1700000000)", nonce, fingerprint, oldGrantsExpire)
	}
	const credential = "INSERT INTO admission_credentials VALUES(?,'live',substr(?,8),unixepoch()+3600,?,1700000000,'admission')"
	old.Exec(credential, "good", original.Hash(oldSecret), nil)
	old.Exec(credential, "bad", original.Hash(oldRevokedSecret), 1700000000)
	for _, id := range []string{"dead", "live", "rowless"} {
		old.Record("lease", `{"agent_id":"`+id+`","state":"active","supervision_root":null}`)
	}
	old.Record("decision", `{"agent_id":"ghost","code":"no_lease","outcome":"deny","tool":"read"}`)
	old.Record("decision", `{"agent_id":"rowless","code":"paused","outcome":"deny","tool":"read"}`)
	old.Record("spend", `{"agent_id":"live","budget_paused":[],"usd":"0.1"}`)
	for range 2500 { // more than the import writes at once
		decision = old.Record("decision", `{"agent_id":"dead","code":"ok","outcome":"allow","tool":"read"}`)
	}
	return old, decision
}

func TestImportKeepsAuthorityAsItWas(t *testing.T) {
	t.Parallel()
	checkImport(t, harness.New(t), admission.Options{})
}

func checkImport(t *testing.T, w *harness.World, o admission.Options) {
	old, decision := newOldStore(t, w)
	gateMust(t, old.Save(w.Path("old.db")))
	w.OK("ensure", gateTTL, "--agent", "dead") // as a script would, before anybody thought of the import
	w.OK("import", "old.db").StdoutHas("runs=10 live=4 killed_here=1 grants=3 credentials=2 records=2506")
	w.OK("import", "old.db").StdoutHas("runs=0 live=0 killed_here=0 grants=0 credentials=0 records=0")

	for run, code := range map[string]string{
		"dead": "killed", "orphan": "killed", "ping": "killed", "pong": "killed", "rowless": "killed", "expired": "lease_expired",
		"late": "deadline_exceeded", "paused": "paused", "none": "purpose_exceeded", "live": "allow", "kid": "allow",
	} {
		w.OK("ensure", "--agent", run)
		wantVerdict(t, w, run, "read", code)
	}
	wantVerdict(t, w, "kid", "write", "purpose_exceeded")
	wantVerdict(t, w, "live", "cut", "purpose_exceeded")
	wantVerdict(t, w, "live", "rm", "allow")
	w.OK("import", "old.db")
	wantVerdict(t, w, "live", "rm", "needs_human")

	if o.Paths.DB == "" {
		o.Paths.DB = w.DB
	}
	gate, err := admission.Open(t.Context(), o)
	gateMust(t, err)
	defer gate.Close()
	decide := func(secret string, call policy.Call) admission.Code {
		d, _ := gate.As(secret).Admit(t.Context(), call)
		return d.Code
	}
	for _, c := range []struct {
		nonce string
		want  admission.Code
	}{{"used", admission.CodeNeedsHuman}, {"revoked", admission.CodeNeedsHuman}, {"fresh", ""}, {"fresh", admission.CodeNeedsHuman}} {
		w.OK("import", "old.db")
		action, _ := oldAction(t, c.nonce)
		gateWant(t, "grant "+c.nonce, string(decide(oldSecret, policy.Call{Action: action})), string(c.want))
	}
	gateWant(t, "a revoked secret", string(decide(oldRevokedSecret, policy.Call{Run: "live", Tool: "read"})), "unauthorized")
	gateWant(t, "a cost past the cap", string(decide(oldSecret, policy.Call{Run: "live", Tool: "read", Cost: 200_001})), "spend_cap")

	w.OK("export", "--agent", "dead").StdoutHas(`"cid":"`+decision+`"`, `"ts":1700000000`)
	w.OK("export", "--agent", "ghost").StdoutHas(`"code":"no_lease"`)
	story := w.OK("show", "rowless").StdoutHas("DENIED")
	story.Check(!strings.Contains(story.Stdout, "imported record"), "a record's old number is given as a reason")
	w.OK("verify")

	// The old server has run on, and then has killed the run.
	old.Record("clip", `{"agent_id":"live","tool":"read"}`)
	gateMust(t, old.Save(w.Path("old.db")))
	w.Run("import", "old.db").Exits(1).StderrHas("run live is live here")
	old.Exec("UPDATE leases SET state='killed' WHERE agent_id IN ('live','kid')")
	gateMust(t, old.Save(w.Path("old.db")))
	w.OK("import", "old.db").StdoutHas("killed_here=1", "records=1")
	wantVerdict(t, w, "kid", "read", "killed")

	// A failure after some records are written undoes those too.
	head := w.OK("verify", "--json").Stdout
	for range 2500 {
		old.Record("pause", `{"agent_id":"dead","state":"paused"}`)
	}
	old.Record("novelty", `{"agent_id":"dead"}`)
	gateMust(t, old.Save(w.Path("old.db")))
	w.Run("import", "old.db").Exits(1).StderrHas("unknown kind")
	w.OK("verify", "--json").StdoutIs(head)
}

func TestImportAtTheDefaultPath(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Unsetenv("DEADBOLT_DB")
	w.Unsetenv("DEADBOLT_EVENTS")
	w.Setenv("HOME", w.Mkdir("person"))
	path := w.Mkdir("person/.deadbolt") + "/deadbolt.db"
	old, _ := newOldStore(t, w)
	gateMust(t, os.Chmod(w.Path("person/.deadbolt"), 0o700))
	gateMust(t, os.WriteFile(w.Path("person/.deadbolt/deadbolt-events.jsonl"), []byte("{}\n"), 0o600))
	files := func() string {
		return w.Read("person/.deadbolt/deadbolt.db") + w.Read("person/.deadbolt/deadbolt.db-wal") + w.Read("person/.deadbolt/deadbolt-events.jsonl")
	}

	old.Exec("UPDATE events SET kind='kill' WHERE seq=2400")
	gateMust(t, old.Save(path))
	w.Run("import", path).Exits(1).StderrHas("record 2400 does not match")
	w.Run("ensure", "--agent", "dead").Exits(1).StderrHas("deadbolt import " + path)

	old.Exec("UPDATE events SET kind='decision' WHERE seq=2400")
	gateMust(t, old.Save(path))
	before := files()
	w.OK("import", path).StdoutHas("runs=11", "store="+path+"-imported/")
	w.OK("import", path).StdoutHas("runs=0")
	w.OK("ensure", "--agent", "dead").StdoutHas("state=killed")
	w.OK("run", "--tools", "x", "--", "deadbolt", "admit", "x")
	w.OK("verify").Check(files() == before && !w.Exists("person/.deadbolt/deadbolt.db-shm"), "the old files have changed")

	gateMust(t, os.Remove(path))
	w.OK("ensure", "--agent", "dead").StdoutHas("state=killed")
}

func TestImportCutShortLeavesNothing(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	old, _ := newOldStore(t, w)
	gateMust(t, old.Save(w.Path("old.db")))
	w.Setenv("TMPDIR", w.Mkdir("copies"))
	gate, err := admission.Open(t.Context(), admission.Options{Paths: admission.Paths{DB: w.DB}})
	gateMust(t, err)
	defer gate.Close()
	var importing *harness.Process
	gateMust(t, gate.Supervision().Hold(t.Context(), func() { // so that the import cannot finish first
		importing = w.Start("import", "old.db")
		importing.Until("the copy", func() bool { return w.Sh("ls copies").Stdout != "" })
		importing.Signal(syscall.SIGINT)
		importing.Wait().Exits(1).StderrHas("interrupted")
	}))
	w.Sh("ls copies").StdoutIs("")
	w.OK("status").StdoutIs("deadbolt status none\n")
}

func TestImportRefusesWhatDoesNotFit(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	for i, c := range [][2]string{
		{"ALTER TABLE leases ADD COLUMN max_calls", "leases.max_calls"},
		{"ALTER TABLE leases DROP COLUMN tools_allow", "lacks the column leases.tools_allow"},
		{"DROP TABLE action_grants", "action_grants"},
		{"PRAGMA user_version=2", "format is 2"},
		{"UPDATE leases SET state='asleep'", "asleep"},
		{`UPDATE leases SET tools_allow='["*"]'`, "tools_allow"},
		{`UPDATE leases SET dest_allow='null'`, "dest_allow"},
		{"UPDATE leases SET hard_deadline_at='soon'", "hard_deadline_at"},
		{"UPDATE leases SET spend_usd=-1", "negative"},
		{"UPDATE leases SET parent_id='gone'", "lost its parent"},
		{"UPDATE leases SET parent_id='a'", "lost its parent"},
		{"INSERT INTO exact_action_requirements VALUES('gone','t')", "no such run"},
		{"INSERT INTO admission_credentials VALUES('c','a','h',1,NULL,1,'operator')", "operator"},
	} {
		old := original.New(w.Path(fmt.Sprint("scratch", i)))
		old.Exec("INSERT INTO leases(agent_id) VALUES('a');" + c[0])
		gateMust(t, old.Save(w.Path("old.db")))
		old.Close()
		w.Run("import", "old.db").Exits(1).StderrHas("nothing is imported", c[1])
	}
	w.Run("import", w.Write("text", strings.Repeat("no database ", 100))).Exits(1).StderrHas("not a database")
	w.Run("import", "absent").Exits(1).StderrHas("no such file")
	w.Run("import", w.DB).Exits(1).StderrHas("not a store of DeadBolt 2.0")
	open := original.New(w.Path("open.db"))
	defer open.Close()
	open.Record("lease", "{}")
	w.Run("import", "open.db").Exits(1).StderrHas("has it open")
	w.OK("status").StdoutIs("deadbolt status none\n")
}

func TestImportCountsSpendAndKillsWhoseRunsAreHereAlready(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	old := original.New(w.Path("scratch.db"))
	defer old.Close()
	old.Exec(`INSERT INTO leases(agent_id,parent_id,state,spend_cap_usd,spend_usd) VALUES
		('top',NULL,'active',3,0), ('kid','top','killed',NULL,1), ('grandkid','kid','killed',NULL,2),
		('other',NULL,'active',3,0), ('helper','other','active',NULL,0),
		('expired',NULL,'active',NULL,0), ('stranded','expired','active',NULL,0);
		UPDATE leases SET expires_at=5 WHERE agent_id='expired'`)
	old.Record("kill", `{"agent_id":"rowless","revoked_n":1,"swarm_n":0}`)
	gateMust(t, old.Save(w.Path("old.db")))
	w.OK("ensure", gateTTL, "--agent", "kid")
	w.OK("ensure", gateTTL, "--agent", "rowless")
	imported := w.OK("import", "old.db")
	wantVerdict(t, w, "top", "read", "spend_cap")
	wantVerdict(t, w, "rowless", "read", "killed")
	imported.StdoutHas("runs=6 live=3 killed_here=2")

	// The old server has run on, and a child has used up the budget of a run that is live here.
	old.Exec("UPDATE leases SET spend_usd=3, state='killed' WHERE agent_id='helper'")
	old.Record("spend", `{"agent_id":"helper","budget_paused":["other"],"usd":"3"}`)
	gateMust(t, old.Save(w.Path("old.db")))
	w.Run("import", "old.db").Exits(1).StderrHas("run other is live here")
}

func TestImportTakesEveryKindOfRecord(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	old := original.New(w.Path("scratch.db"))
	defer old.Close()
	old.Exec("INSERT INTO leases(agent_id) VALUES('a')")
	var cids []string
	for line := range strings.Lines(`lease "expires_at":5,"hard_deadline_at":null,"parent_id":"p","state":"active","supervision_root":"p","swarm_task_id":"-"
		tool_attempt "tool":"t"
		purpose_exceeded "breaker":"purpose_exceeded","tool":"t"
		pause "state":"paused"
		resume "state":"active"
		clip "tool":"t"
		approve "tool":"t"
		policy "offline_tools":[],"state":"set"
		spend "budget_paused":["a"],"usd":"0.30000000000000004"
		spend "budget_paused":[],"usd":"100000000000000000000"
		supervisor_renew "expires_at":5,"renewed":["a"]
		credential_issue "credential_id":"c","expires_at":5,"scope":"admission"
		credential_revoke "credential_id":"c","scope":"admission"
		supervisor_credential_issue "credential_id":"s","expires_at":5,"scope":"supervisor"
		supervisor_credential_revoke "credential_id":"s","scope":"supervisor"
		action_requirement "required":false,"tool":"t"
		action_approve "expires_at":5,"fingerprint":"sha256:0","nonce":"n","tool":"t"
		action_consume "fingerprint":"sha256:0","nonce":"n","tool":"t"
		action_revoke "nonce":"n"
		kill "revoked_n":1,"swarm_n":0`) {
		kind, members, _ := strings.Cut(strings.TrimSpace(line), " ")
		cids = append(cids, old.Record(kind, `{"agent_id":"a",`+members+"}"))
	}
	for n := range 100 {
		old.Record("decision", fmt.Sprintf(`{"agent_id":"a","code":"paused","outcome":"deny","tool":"t%d"}`, n))
	}
	gateMust(t, old.Save(w.Path("old.db")))
	w.OK("import", "old.db")
	w.OK("export", "--agent", "a").StdoutHas(cids...)
	w.OK("incident", "--agent", "a")
	w.OK("show", "a")
	w.OK("verify")

	gate, err := admission.Open(t.Context(), admission.Options{Paths: admission.Paths{DB: w.DB}})
	gateMust(t, err)
	defer gate.Close()
	tallies, err := gate.Operator().TalliesOf(t.Context(), []string{"a"})
	gateMust(t, err)
	if got := tallies["a"]; len(got) != admission.MaxDeniedTallies+1 || got[0].Count != 100-admission.MaxDeniedTallies {
		t.Errorf("the denials are counted as %v", got)
	}
}

func TestExportOfAnIDWithoutARunHasItsDenials(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("ensure", "--agent", "other")
	wantVerdict(t, w, "ghost", "read", "no_lease")
	w.OK("export", "--agent", "ghost").StdoutHas(`"agent_id":"ghost","tool":"read","decision":"deny","code":"no_lease"`)
}
