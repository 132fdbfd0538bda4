package admission_test

import (
	"database/sql"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // the tests read as the rules do
	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
)

// These tests know that the store is an SQLite file.

func execSQL(t testing.TB, path, statements string) {
	t.Helper()
	db := must(sql.Open("sqlite", path))
	defer db.Close()
	if _, err := db.Exec(statements); err != nil {
		t.Fatal(err)
	}
}

// files reads the store's folder. The store must be closed: closing a file
// drops the process's locks on it.
func files(dir string) map[string]string {
	all := map[string]string{}
	for _, entry := range must(os.ReadDir(dir)) {
		if entry.Type().IsRegular() {
			all[entry.Name()] = contents(filepath.Join(dir, entry.Name()))
		}
	}
	return all
}

func (f *fixture) onDisk(text string) bool {
	for _, content := range files(filepath.Dir(f.Paths().DB)) {
		if strings.Contains(content, text) {
			return true
		}
	}
	return false
}

func TestUnfitStoresAreRefusedUntouched(t *testing.T) {
	onlySQLite(t)
	template := filepath.Dir(history(t).Paths().DB)
	write := func(path, text string) error { return os.WriteFile(path, []byte(text), 0o600) }
	for cause, spoil := range map[string]func(p *Paths) error{
		"another program": func(p *Paths) error {
			err := errors.Join(os.Remove(p.DB+"-wal"), write(p.DB, ""))
			execSQL(t, p.DB, "PRAGMA journal_mode=WAL; PRAGMA user_version=1; CREATE TABLE leases(agent_id)")
			return err
		},
		"newer release":    func(p *Paths) error { execSQL(t, p.DB, "PRAGMA user_version=2"); return nil },
		"not a database":   func(p *Paths) error { return write(p.DB, "my notes") },
		"missing or empty": func(p *Paths) error { return os.Remove(p.DB) },
		"cut short":        func(p *Paths) error { return errors.Join(write(p.DB, ""), write(p.Events, "")) },
		"not the mirror":   func(p *Paths) error { return write(p.Events, "my notes") },
		"mode 0644":        func(p *Paths) error { return os.Chmod(p.DB, 0o644) },
		"mode 0660":        func(p *Paths) error { return os.Chmod(p.DB+"-wal", 0o660) },
		"mode 0400":        func(p *Paths) error { return os.Chmod(p.Events, 0o400) },
		"hard links":       func(p *Paths) error { return os.Link(p.DB, p.DB+".bak") },
		"symbolic link":    func(p *Paths) error { p.DB += ".link"; return os.Symlink("gate.db", p.DB) },
		"not a regular":    func(p *Paths) error { return os.Mkdir(p.DB+"-journal", 0o700) },
		"store's folder":   func(p *Paths) error { return os.Chmod(filepath.Dir(p.DB), 0o757) },
		"could replace":    func(p *Paths) error { return os.Chmod(filepath.Dir(filepath.Dir(p.DB)), 0o777) },
		"on disk":          func(p *Paths) error { p.DB = filepath.Dir(p.DB) + "/:memory:"; return nil },
		"own files": func(p *Paths) error {
			alias := filepath.Dir(p.DB) + "-alias"
			p.Events = alias + "/gate.db-shm"
			return os.Symlink(filepath.Dir(p.DB), alias)
		},
	} {
		t.Run(strings.ReplaceAll(cause, " ", "_"), func(t *testing.T) {
			p := copyStore(t, template)
			dir := filepath.Dir(p.DB)
			if err := spoil(&p); err != nil {
				t.Fatal(err)
			}
			before := files(dir)
			if _, err := Open(t.Context(), Options{Paths: p}); !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), cause) {
				t.Errorf("Open: %v", err)
			}
			after := files(dir)
			// The index is rebuilt by any reader, and holds no data.
			delete(before, "gate.db-shm")
			if delete(after, "gate.db-shm"); !maps.Equal(before, after) {
				t.Error("the files changed")
			}
		})
	}
}

func copyStore(t *testing.T, from string) Paths {
	p := newStore(t)
	err := os.Mkdir(filepath.Dir(p.DB), 0o700)
	for name, content := range files(from) {
		err = errors.Join(err, os.WriteFile(filepath.Join(filepath.Dir(p.DB), name), []byte(content), 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestDamageNeverAllows(t *testing.T) {
	onlySQLite(t)
	f := setup(t)
	f.root("top", Policy{})
	f.child("top", "kid")
	f.ok(f.Close())
	for _, damage := range []string{
		"DROP TABLE grants", "ALTER TABLE runs DROP COLUMN spent", "DELETE FROM ledger", "DELETE FROM runs WHERE id='top'",
		"UPDATE runs SET doc='{'", "UPDATE runs SET doc='{}'", "UPDATE runs SET spent=-1", "UPDATE runs SET parent='kid'",
		"UPDATE runs SET doc=json_set(doc,'$.state','free')", "UPDATE runs SET doc=json_set(doc,'$.policy',json('{\"spend_cap\":-1}'))",
		"CREATE TRIGGER full BEFORE INSERT ON records WHEN new.kind='decision' BEGIN SELECT raise(FAIL,'no room'); END",
	} {
		p := copyStore(t, filepath.Dir(f.Paths().DB))
		execSQL(t, p.DB, damage)
		var d Decision
		g, err := Open(t.Context(), Options{Paths: p, Clock: f.clock.read})
		if err == nil {
			d, err = g.Admit(t.Context(), Request{Run: "kid", Tool: "x"})
			if info := must(g.Operator().Info(t.Context())); info.LastSeq != 2 {
				t.Errorf("%s: part of an admission was committed", damage)
			}
			g.Close()
		}
		if d.Allowed || !errors.Is(err, ErrUnavailable) {
			t.Errorf("%s: %+v, %v", damage, d, err)
		}
	}
}

func TestVerifyFindsChangesToTheStore(t *testing.T) {
	onlySQLite(t)
	template := filepath.Dir(history(t).Paths().DB)
	open(t, Options{Paths: copyStore(t, template)}).verify("")
	for _, change := range []string{
		"UPDATE records SET payload=replace(payload,'allow','deny') WHERE seq=4", "UPDATE records SET time=time+1 WHERE seq=4",
		"UPDATE records SET dest='y.test' WHERE seq=4", "UPDATE records SET run='b' WHERE seq=4", "UPDATE records SET note='' WHERE seq=13",
		"UPDATE records SET chain='c' WHERE seq=4", "UPDATE records SET class='generated' WHERE seq=4",
		"DELETE FROM records WHERE seq=1", "DELETE FROM records WHERE seq=4", "DELETE FROM records WHERE seq=13", "DELETE FROM records WHERE chain='a'",
		"DELETE FROM records WHERE chain='a'; DELETE FROM runs WHERE id='a'",
		"UPDATE records SET seq=-seq WHERE seq IN (4,8); UPDATE records SET seq=12+seq WHERE seq<0",
		"INSERT INTO records SELECT 14,'c',run,time,class,kind,payload,premises,dest,note,link FROM records WHERE seq=4",
	} {
		p := copyStore(t, template)
		execSQL(t, p.DB, change)
		// Without the mirror, the chains alone must show it.
		if err := os.Remove(p.Events); err != nil {
			t.Fatal(err)
		}
		f := open(t, Options{Paths: p})
		if _, err := f.Operator().Verify(t.Context(), ""); codeOf(err) != CodeEvidenceBroken {
			t.Errorf("%s: %v", change, err)
		}
		if strings.Contains(change, "generated") {
			f.fails(evidence.Export(t.Context(), io.Discard, f, "a", evidence.ExportOptions{}), evidence.CodeGenerated)
			f.fails(errOf(f.Operator().Prune(t.Context(), time.Unix(1<<32, 0))), CodeEvidenceBroken)
		}
	}
}

func TestFaultsUnderAnOpenGate(t *testing.T) {
	onlySQLite(t)
	move := func(from, to string) func() error { return func() error { return os.Rename(from, to) } }
	for name, fault := range map[string]func(db string) (begin, end func() error){
		"database gone": func(db string) (_, _ func() error) { return move(db, db+".away"), move(db+".away", db) },
		"folder gone": func(db string) (_, _ func() error) {
			return move(filepath.Dir(db), filepath.Dir(db)+".away"), move(filepath.Dir(db)+".away", filepath.Dir(db))
		},
		"read-only": func(db string) (_, _ func() error) {
			return func() error { return os.Chmod(db, 0o400) }, func() error { return os.Chmod(db, 0o600) }
		},
		"truncated": func(db string) (_, _ func() error) {
			whole := contents(db)
			return func() error { return os.Truncate(db, 0) }, func() error { return os.WriteFile(db, []byte(whole), 0o600) }
		},
		"log truncated and grown again": func(db string) (_, _ func() error) {
			log := db + "-wal"
			whole := contents(log)
			regrow := func() error { return errors.Join(os.Truncate(log, 0), os.Truncate(log, int64(len(whole)))) }
			return regrow, func() error { return os.WriteFile(log, []byte(whole), 0o600) }
		},
		"log truncated": func(db string) (_, _ func() error) {
			log := db + "-wal"
			whole := contents(log)
			return func() error { return os.Truncate(log, int64(len(whole)/2)) }, func() error { return os.WriteFile(log, []byte(whole), 0o600) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.root("a", Policy{})
			f.admits("a", "x", allow)
			begin, end := fault(f.Paths().DB)
			f.ok(begin())
			for range 3 {
				if d, err := f.Admit(t.Context(), Request{Run: "a", Tool: "x"}); d.Code != CodeUnavailable || !errors.Is(err, ErrUnavailable) {
					t.Fatalf("%+v, %v", d, err)
				}
				f.fails(f.Supervision().Keep(t.Context(), "a"), CodeUnavailable)
			}
			f.ok(end())
			f.admits("a", "x", allow)
			if v := f.restart().verify(""); v.Records != 5 || v.Mirrored != 5 {
				t.Errorf("%+v", v)
			}
		})
	}
	t.Run("replaced", func(t *testing.T) {
		f := setup(t)
		f.root("a", Policy{})
		f = f.restart()
		f.ok(os.RemoveAll(filepath.Dir(f.Paths().DB)))
		f.another().root("b", Policy{})
		f.admits("a", "x", CodeNoLease)
		f.admits("b", "x", allow)
	})
}

func TestLockedStore(t *testing.T) {
	onlySQLite(t)
	f := setup(t)
	f.root("a", Policy{})
	f.options.LockWait = 20 * time.Millisecond
	other := f.another()
	f.ok(f.Supervision().Hold(t.Context(), func() {
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() {
				if d, err := other.Admit(t.Context(), Request{Run: "a", Tool: "x"}); d.Allowed || err == nil || !strings.Contains(err.Error(), "locked") {
					t.Errorf("%+v, %v", d, err)
				}
			})
		}
		callers.Wait()
		other.fails(errOf(other.Kill(t.Context(), "a")), CodeUnavailable)
		other.standing("a") // reading needs no lock
	}))
	other.admits("a", "x", allow)
	other.ok(other.Close())
	other.fails(errOf(other.Admit(t.Context(), Request{Run: "a", Tool: "x"})), CodeUnavailable)
}

func TestQuiesceLeavesTheStoreUnlocked(t *testing.T) {
	onlySQLite(t)
	f := open(t, Options{Paths: newStore(t), LockWait: time.Minute})
	f.root("a", Policy{})
	other := startWorkers(t, f.Paths(), 1)[0]
	var load sync.WaitGroup
	load.Go(func() { f.admitMany("a", 1000) })
	for range 10 {
		Quiesce(func() {
			if other.send(order{Op: "admit", Run: "a", Tool: "x"}); other.reply() != "" {
				t.Error("another process could not write")
			}
		})
	}
	load.Wait()
}

func TestLogStaysShort(t *testing.T) {
	onlySQLite(t)
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{})
	// The salt in the log's header changes when the log starts over.
	salt := func() string {
		log := must(os.Open(f.Paths().DB + "-wal"))
		defer log.Close()
		return string(must(io.ReadAll(io.NewSectionReader(log, 16, 8))))
	}
	first := salt()
	eventually(t, "the log starts over", func() bool {
		for range 200 {
			must(f.Admit(t.Context(), Request{Run: "a", Tool: "x"}))
		}
		return salt() != first
	})
}

func TestPathsFromEnv(t *testing.T) {
	onlySQLite(t)
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("DEADBOLT_EVENTS", "")
	use := func(db, wantEvents string) {
		t.Helper()
		t.Setenv("DEADBOLT_DB", db)
		for range 2 {
			if p := open(t, Options{}).Paths(); p.Events != home+wantEvents {
				t.Errorf("%q gave %+v", db, p)
			}
		}
	}
	use("~/first.db", "/.deadbolt/deadbolt-events.jsonl")
	use("~/second.db", "/second-events.jsonl")
	use("", "/.deadbolt/deadbolt.db-events.jsonl")
	use("~/first.db", "/.deadbolt/deadbolt-events.jsonl")

	if err := os.Symlink(home, home+"/alias"); err != nil {
		t.Fatal(err)
	}
	if (Paths{DB: home + "/alias/new/x.db"}).Key() != (Paths{DB: "~/new/x.db"}).Key() || (Paths{DB: "~/x.db"}).Key() == (Paths{DB: "~/y.db"}).Key() {
		t.Error("a key must depend on the place alone")
	}
}

func TestLostDefaultStoreIsNotMadeAnew(t *testing.T) {
	onlySQLite(t)
	for _, order := range [][]string{{"", "~/other.db"}, {"~/other.db", ""}} {
		home := t.TempDir()
		t.Setenv("HOME", home)
		t.Setenv("DEADBOLT_EVENTS", "")
		for _, db := range order {
			t.Setenv("DEADBOLT_DB", db)
			f := open(t, Options{})
			f.root("a", Policy{})
			f.ok(f.Close())
		}
		if err := os.Remove(home + "/.deadbolt/deadbolt.db"); err != nil {
			t.Fatal(err)
		}
		t.Setenv("DEADBOLT_DB", "~/other.db")
		open(t, Options{})
		t.Setenv("DEADBOLT_DB", "")
		refusedAs(t, Options{}, "the database is missing")
	}
}
