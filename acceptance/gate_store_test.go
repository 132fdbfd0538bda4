package acceptance_test

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

func TestGateMakesPrivateState(t *testing.T) {
	t.Parallel()
	w := harness.New(t, harness.Unprivileged)
	w.Sh(`umask 000; DEADBOLT_DB=x/y/db DEADBOLT_EVENTS='~/z/events' deadbolt ensure --agent a`).Exits(0)
	w.Sh(`umask 000; DEADBOLT_DB= DEADBOLT_EVENTS= deadbolt ensure --agent b`).Exits(0)
	for path, want := range map[string]string{
		"x": "drwx------", "x/y": "drwx------", "x/y/db": "-rw-------", "home/z/events": "-rw-------",
		"home/.deadbolt/deadbolt.db": "-rw-------", "home/.deadbolt/deadbolt-events.jsonl": "-rw-------",
	} {
		gateWant(t, path, gateMode(t, w.Path(path)), want)
	}

	// A copy works elsewhere: in a readable folder, under a sticky one, by a link.
	w.Sh(`mkdir -m 1777 sticky && cp -Rp home/.deadbolt sticky/copy && chmod 755 sticky/copy && ln -s sticky/copy link &&
DEADBOLT_DB=link/deadbolt.db DEADBOLT_EVENTS=link/deadbolt-events.jsonl deadbolt status --agent b`).Exits(0).StdoutHas("agent=b ")
}

// gateSnapshot describes the store's files, to show that a refusal changed none.
func gateSnapshot(w *harness.World) string {
	return w.Sh(`for f in state/deadbolt.db state/events.jsonl; do test -s $f && ls -l $f && cksum <$f; done`).Stdout
}

func gateSQL(t *testing.T, w *harness.World, statement string) {
	t.Helper()
	db, err := sql.Open("sqlite", w.DB)
	gateMust(t, err)
	defer db.Close()
	_, err = db.Exec(statement)
	gateMust(t, err)
}

func TestGateRefusesUnsafeDamagedAndForeignStores(t *testing.T) {
	t.Parallel()
	type spoiler func(*testing.T, *harness.World)
	shell := func(script string) spoiler {
		return func(_ *testing.T, w *harness.World) { w.Sh(script).Exits(0) }
	}
	asRoot := func(script string) spoiler {
		return func(t *testing.T, w *harness.World) {
			if os.Geteuid() != 0 {
				t.Skip("needs root")
			}
			w.Sh(script).Exits(0)
		}
	}
	setenv := func(name, value string) spoiler {
		return func(_ *testing.T, w *harness.World) { w.Setenv(name, value) }
	}
	statement := func(text string) spoiler {
		return func(t *testing.T, w *harness.World) { gateSQL(t, w, text) }
	}
	for name, spoil := range map[string]spoiler{
		"a folder that another group can write": asRoot("chgrp 65534 state; chmod 770 state"),
		"a sticky folder that all can":          shell("chmod 1777 state"),
		"a higher folder that all can":          shell("chmod 777 ."),
		"another user's folder":                 asRoot("chown 65534 state"),
		"another user's database":               asRoot("chown 65534 state/deadbolt.db"),
		"a readable database":                   shell("chmod 640 state/deadbolt.db"),
		"a read-only database":                  shell("chmod 400 state/deadbolt.db"),
		"a readable mirror":                     shell("chmod 644 state/events.jsonl"),
		"a readable WAL":                        shell("touch state/deadbolt.db-wal; chmod 644 state/deadbolt.db-wal"),
		"a linked shm":                          shell("ln -sf ../elsewhere state/deadbolt.db-shm"),
		"a FIFO for a journal":                  shell("mkfifo -m 600 state/deadbolt.db-journal"),
		"a symbolic link":                       shell("mv state/deadbolt.db state/real; ln -s real state/deadbolt.db"),
		"a hard link":                           shell("ln state/events.jsonl state/second"),
		"an ACL":                                gateAllowingACL,
		"the database as mirror":                setenv("DEADBOLT_EVENTS", "state/../state/deadbolt.db"),
		"the WAL as mirror":                     setenv("DEADBOLT_EVENTS", "state/deadbolt.db-wal"),
		"a database in memory":                  setenv("DEADBOLT_DB", ":memory:"),
		"a URI":                                 setenv("DEADBOLT_DB", "file:x?mode=memory"),
		"a mirror with no database":             shell("rm state/deadbolt.db*"),
		"not a database":                        shell("rm -f state/deadbolt.db-wal; seq 5000 >state/deadbolt.db"),
		"a newer schema":                        statement("PRAGMA user_version = 999"),
		"a missing table":                       statement("DROP TABLE runs"),
		"another program's database": func(t *testing.T, w *harness.World) {
			w.Sh("rm -r state/*; touch state/deadbolt.db; chmod 600 state/deadbolt.db").Exits(0)
			gateSQL(t, w, "PRAGMA journal_mode = WAL; PRAGMA user_version = 1; CREATE TABLE leases (agent_id TEXT PRIMARY KEY)")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.New(t)
			w.OK("ensure", "--agent", "a")
			spoil(t, w)
			before := gateSnapshot(w)
			gateFails(t, w.Run("ensure", "--agent", "b"), "store_unavailable").StdoutIs("")
			gateWant(t, "the files", gateSnapshot(w), before)
		})
	}
}

func TestGateStoreDiagnostics(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Setenv("DEADBOLT_DB", filepath.Join(w.Write("file", ""), "db"))
	w.Setenv("DEADBOLT_STORE_DIAGNOSTICS", "1")
	w.Run("status").Exits(1).StderrHas("deadbolt store_error stage=open code=ENOTDIR\ndeadbolt:store_unavailable\n")
	w.Run("kill", "--agent", "a").Exits(1).StderrHas(" code=ENOTDIR\ndeadbolt:store_unavailable\n")
}

func TestGateExportToStdoutKeepsTheFileBehindIt(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("ensure", "--agent", "a")
	w.Sh(`{ echo before; deadbolt export a --out /dev/stdout; echo after; } >log; cut -c1-7 log`).StdoutIs("before\n{\"class\nafter\n")
}

func TestGateRefusesTwoTargets(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Run("kill", "--agent", "a", "--agent", "b").Exits(2).StderrHas("given twice")
	w.Run("credential", "revoke", "--id", "a", "--id", "b").Exits(2).StderrHas("given twice")
}

func TestGateDeniesARunWhoseRowIsUnreadable(t *testing.T) {
	t.Parallel()
	w, s := serveRunA(t)
	w.OK("credential", "issue", "a", "--id", "w", "--out", "w")
	w.OK("register-child", "--parent", "a", "--agent", "kid")
	gateSQL(t, w, "UPDATE runs SET doc='{' WHERE id='a'")
	const denied = `200 {"code":"store_unavailable","decision":"deny"}`
	action := func(run string) string {
		return `{"version":1,"agent_id":"` + run + `","tool":"t","arguments":{},"nonce":"n","expires_at":1}`
	}
	for request, want := range map[string]string{
		gateRequest("POST", "/admit", gateAdmitBody, "X-Deadbolt-Admission: "+w.Read("w")):                  denied,
		gateRequest("POST", "/admit", gateAdmitBody, "X-Deadbolt-Admission: dbw1-"+strings.Repeat("0", 64)): `401 {"code":"unauthorized"}`,
		gateRequest("POST", "/admit-action", action("a"), gateOperator):                                     denied,
		gateRequest("POST", "/admit-action", action("kid"), gateOperator):                                   `503 {"code":"store_unavailable"}`,
	} {
		gateWant(t, request, s.send(request), want)
	}
}

func gateAllowingACL(t *testing.T, w *harness.World) {
	if runtime.GOOS != "darwin" {
		t.Skip("only on macOS does a list outrank the mode")
	}
	w.Sh("chmod +a 'everyone allow read' state").Exits(0)
}

func TestGateDeniesWhileTheStoreIsLocked(t *testing.T) {
	t.Parallel()
	w, s := serveRunA(t)
	w.OK("credential", "issue", "a", "--id", "w", "--out", "w")
	const unavailable = `503 {"code":"store_unavailable"}`
	requests := map[string]string{
		gateRequest("POST", "/admit", gateAdmitBody, gateOperator):                                                                              `200 {"code":"store_unavailable","decision":"deny"}`,
		gateRequest("POST", "/admit", gateAdmitBody, "X-Deadbolt-Admission: "+w.Read("w")):                                                      unavailable,
		gateRequest("POST", "/ensure", `{"agent_id":"b"}`, gateOperator):                                                                        `200 {"code":"store_unavailable","ok":false}`,
		gateRequest("POST", "/admit-action", `{"version":1,"agent_id":"a","tool":"t","arguments":{},"nonce":"n","expires_at":1}`, gateOperator): unavailable,
	}
	var paused harness.Result
	gateMust(t, openWorldGate(t, w, nil).Supervision().Hold(t.Context(), func() {
		var waiting sync.WaitGroup
		for request, want := range requests {
			waiting.Go(func() {
				if got := s.send(request); got != want {
					t.Errorf("got %s, want %s", got, want)
				}
			})
		}
		paused = w.Run("pause", "a")
		waiting.Wait()
	}))
	gateFails(t, paused, "store_unavailable")
	gateWant(t, "once the lock is free", s.admit("a", "read"), "allow")
}

func TestGateAllowsNothingThatAFullDiskCannotRecord(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("ensure", gateTTL, "--agent", "a")
	w.Setenv("DEADBOLT_TOKEN", gateToken)
	// A limit on the size of files fails a write as a full disk does.
	s := &gateServer{Process: w.Launch(w.Shell("ulimit -f 512; exec deadbolt serve --bind gate.sock")), t: t, network: "unix", address: w.Path("gate.sock")}
	s.ready()
	verdicts := map[string]int{}
	for range 100_000 {
		if verdicts[gateVerdict(s.admit("a", "read"))]++; verdicts["store_unavailable"] == 5 {
			break
		}
	}
	if len(verdicts) != 2 || verdicts["allow"] == 0 {
		t.Fatalf("got %v, want allows and then store_unavailable", verdicts)
	}
	gateMust(t, s.Cmd.Process.Kill())
	s.Wait()

	recorded := strings.Count(w.OK("export", "a").Stdout, `"decision":"allow"`)
	gateWant(t, "allows in the evidence", fmt.Sprint(recorded), fmt.Sprint(verdicts["allow"]))
	w.OK("verify")
}
