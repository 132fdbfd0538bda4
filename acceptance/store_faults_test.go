package acceptance_test

import (
	"os"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// wantVerdict asks for one call, through a sidecar that lives no longer than that.
func wantVerdict(t *testing.T, w *harness.World, run, tool, want string) {
	t.Helper()
	s := serveGate(t, w.With(t), "gate.sock")
	defer s.stop()
	gateWant(t, run+" calls "+tool, gateVerdict(s.admit(run, tool)), want)
}

func TestOneBadRowStopsNoHalt(t *testing.T) {
	t.Parallel()
	for name, doc := range map[string]string{
		"unknown key":   `json_set(doc,'$.novel',1)`,
		"unknown limit": `json_set(doc,'$.policy',json('{"novel":1}'))`,
		"garbled":       `'{'`,
	} {
		for _, stop := range []string{"halt --now", "kill --all --now"} {
			t.Run(name+"/"+stop, func(t *testing.T) {
				t.Parallel()
				r := rig{World: harness.New(t), t: t}
				trees := map[string]planted{"good": r.plant(napper), "spoilt": r.plant(napper)}
				for id, p := range trees {
					r.Start(r.run("--agent "+id, p.command...)...)
					p.formed()
				}
				r.OK("ensure", gateTTL, "--agent", "treeless")
				gateSQL(t, r.World, "UPDATE runs SET doc="+doc+" WHERE id='spoilt'")

				wantVerdict(t, r.World, "spoilt", "x", "store_unavailable")
				r.Run("ps").StdoutHas("good", "treeless", "spoilt")
				r.Run(strings.Fields(stop)...).StderrHas("run spoilt cannot be read")
				for _, p := range trees {
					p.gone("after " + stop)
				}
				wantVerdict(t, r.World, "treeless", "x", "killed")
				if stop == "halt --now" {
					r.Run("run", "--", "true").Exits(exitRefused).StderrHas("halted")
				}
			})
		}
	}
}

// The newer release may be supervising the run on another host.
func TestRowOfANewerReleaseIsKilledAndKeepsItsLimits(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("ensure", gateTTL, "--agent", "a")
	w.OK("policy", "--agent", "a", "--max-calls", "3")
	gateSQL(t, w, `UPDATE runs SET doc=json_set(doc,'$.policy.novel',1)`)
	w.Run("halt")
	wantVerdict(t, w, "a", "x", "store_unavailable")
	gateSQL(t, w, `UPDATE runs SET doc=json_remove(doc,'$.policy.novel') WHERE doc->>'$.policy.max_calls'=3`)
	wantVerdict(t, w, "a", "x", "killed")
	w.OK("verify")
}

func TestBadRequestRowStopsNoKill(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("ensure", gateTTL, "--agent", "a")
	w.OK("policy", "--agent", "a", "--irreversible", "rm")
	wantVerdict(t, w, "a", "rm", "needs_human")
	gateSQL(t, w, "UPDATE requests SET doc='{'")
	w.OK("halt")
	wantVerdict(t, w, "a", "x", "killed")
}

func TestStoreIsNeverBelowAnotherUsersFolder(t *testing.T) {
	t.Parallel()
	user := harness.New(t, harness.Root, harness.Unprivileged)
	root := harness.New(t, harness.Root)
	for _, w := range []*harness.World{user, root} {
		w.Unsetenv("DEADBOLT_DB")
		w.Unsetenv("DEADBOLT_EVENTS")
		w.Setenv("HOME", user.Home)
	}
	root.Run("run", "--user", "65534", "--", "true").Exits(exitRefused).StderrHas("belongs to user 65534", "sudo -H")
	user.OK("run", "--", "true")

	// The user could point a link of theirs elsewhere.
	gateMust(t, os.Symlink(root.Home, user.Path("link")))
	root.Setenv("HOME", user.Path("link"))
	root.Run("ensure", "--agent", "a").Exits(1).StderrHas("belongs to user 65534")

	third := root.Mkdir("third")
	root.Sh("mkdir -m 700 third/mine && chown 65534 third/mine && chown 65533 third && chmod 755 third").Exits(0)
	user.Setenv("HOME", third+"/mine")
	user.Run("ensure", "--agent", "a").Exits(1).StderrHas("belongs to user 65533")
}

func TestDenialsOfUnknownRunsArePruned(t *testing.T) {
	t.Parallel()
	w := harness.New(t, harness.Unprivileged)
	for _, id := range []string{"ghost", "ghost", "later"} {
		wantVerdict(t, w, id, "early", "no_lease")
	}
	w.OK("ensure", gateTTL, "--agent", "later")
	wantVerdict(t, w, "later", "mine", "allow")
	w.OK("export", "later").StdoutHas("early", "mine")
	listed := w.OK("ps", "--all")
	listed.Check(strings.Count(listed.Stdout, "\n") == 2, "want one run")

	w.OK("prune", "--before", "1h")
	w.OK("events").StdoutHas("ghost")
	w.OK("prune", "--before", "0s")
	events := w.OK("events").StdoutHas("mine")
	events.Check(!strings.Contains(events.Stdout+w.Read(w.Events), "ghost"), "the denials are still stored")
	w.OK("report", "later").StdoutHas("mine")
	wantVerdict(t, w, "ghost", "again", "no_lease")
	w.OK("events").StdoutHas("again")
	w.OK("verify")
}

func TestLostUseOfAnApprovalIsNoticed(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("ensure", gateTTL, "--agent", "a")
	w.OK("policy", "--agent", "a", "--irreversible", "rm")
	w.OK("approve", "--agent", "a", "--tool", "rm")
	gateSQL(t, w, "PRAGMA wal_checkpoint(TRUNCATE)")
	wantVerdict(t, w, "a", "rm", "allow")
	gateMust(t, os.Remove(w.DB+"-wal"))
	w.Run("status", "--agent", "a").Exits(1).StderrHas("has lost its -wal file")
}
