package admission_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // the tests read as the rules do
)

func refusedAs(t *testing.T, o Options, cause string) {
	t.Helper()
	g, err := Open(t.Context(), o)
	if err == nil {
		g.Close()
	}
	if !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), cause) {
		t.Fatalf("Open: %v, want %q", err, cause)
	}
}

// foldLog leaves all of a closed store in its database file.
func (f *fixture) foldLog() { execSQL(f.t, f.Paths().DB, "PRAGMA wal_checkpoint(TRUNCATE)") }

func TestLostLogForgetsNoLimit(t *testing.T) {
	onlySQLite(t)
	ctx := t.Context()
	for kind, change := range map[string]func(*fixture) error{
		"kill":     func(f *fixture) error { return errOf(f.Kill(ctx, "a")) },
		"pause":    func(f *fixture) error { return f.Pause(ctx, "a") },
		"policy":   func(f *fixture) error { return f.SetPolicy(ctx, "a", Policy{Tools: list()}) },
		"decision": func(f *fixture) error { return errOf(f.Admit(ctx, Request{Run: "a", Tool: "x", Cost: 1})) },
		"approve":  func(f *fixture) error { return f.Operator().Approve(ctx, "a", "rm") },
		"": func(f *fixture) error { // only what a power cut can take
			id := f.claim(Claim{Policy: Policy{Tools: list()}}).Run.ID
			return errOf(f.Supervision().End(ctx, id, Ending{Reason: ReasonCompleted, Outcome: []byte("{}")}))
		},
	} {
		t.Run(kind, func(t *testing.T) {
			f := setup(t)
			f.root("a", Policy{})
			f.ok(f.Close())
			f.foldLog()
			f = f.another()
			f.ok(change(f))
			must(f.Admit(ctx, Request{Run: "a", Tool: "x"}))
			f.ok(errors.Join(f.Close(), os.Remove(f.Paths().DB+"-wal")))
			if kind != "" {
				refusedAs(t, f.options, "("+kind+")")
				refusedAs(t, f.options, "has lost its -wal file")
				f.ok(os.Remove(f.Paths().Events))
			}
			f.another().admits("a", "x", allow)
		})
	}
}

func TestLogLostUnderAnOpenGate(t *testing.T) {
	onlySQLite(t)
	f := setup(t)
	f.root("a", Policy{})
	f.ok(f.Close())
	f.foldLog()
	f = f.another()
	operator := f.another()
	must(operator.Kill(t.Context(), "a"))
	f.ok(errors.Join(operator.Close(), os.Remove(f.Paths().DB+"-wal")))
	for range 2 {
		f.fails(errOf(f.Admit(t.Context(), Request{Run: "a", Tool: "x"})), CodeUnavailable)
	}
}

func TestOldDatabaseBesideANewerLog(t *testing.T) {
	onlySQLite(t)
	f := setup(t)
	f.root("a", Policy{})
	f.ok(f.Close())
	f.foldLog()
	backup := contents(f.Paths().DB)

	f = f.another()
	f.admitMany("a", 100)
	f.ok(f.Close())
	f.foldLog()
	f = f.another()
	f.admitMany("a", 20)
	f.ok(errors.Join(f.Close(), os.WriteFile(f.Paths().DB, []byte(backup), 0o600)))
	refusedAs(t, f.options, "is older than")
}

func TestTwoGatesShareNoStaleIndex(t *testing.T) {
	onlySQLite(t)
	f := setup(t)
	f.root("a", Policy{})
	idle, index := f.restart(), f.Paths().DB+"-shm"
	f.ok(errors.Join(os.Remove(index), os.WriteFile(index, nil, 0o600)))
	refusedAs(t, f.options, "another gate of this process")
	idle.admits("a", "x", allow)
	f.another().admits("a", "x", allow)
}

// Nothing shows that a lone database is old. What bounds the harm is the lease.
func TestDatabaseRestoredAlone(t *testing.T) {
	onlySQLite(t)
	f := setup(t)
	f.root("long", Policy{})
	must(f.Ensure(t.Context(), "short", Lease{}))
	f.ok(f.Close())
	f.foldLog()
	backup := contents(f.Paths().DB)

	f = f.another()
	must(f.Halt(t.Context(), ""))
	f.clock.pass(DefaultTTL)
	f.ok(errors.Join(f.Close(), os.Remove(f.Paths().DB+"-wal"), os.Remove(f.Paths().Events), os.WriteFile(f.Paths().DB, []byte(backup), 0o600)))
	f = f.another()
	f.admits("short", "x", CodeLeaseExpired)
	f.admits("long", "x", allow)
	must(f.Halt(t.Context(), ""))
	f.admits("long", "x", CodeKilled)
}
