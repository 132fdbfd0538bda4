package sqlite

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

var (
	// Run twice, it would fail, or leave two rows.
	additive = store.Migration{SQL: "CREATE TABLE added(n INT);INSERT INTO added VALUES(1)"}
	breaking = store.Migration{SQL: "CREATE TABLE incompatible(n INT)", Breaking: true}
	released = migrations
)

// release makes this process one that knows more migrations.
func release(t *testing.T, more ...store.Migration) {
	migrations = append(released[:len(released):len(released)], more...)
	t.Cleanup(func() { migrations = released })
}

func tryOpen(path string) (*Store, error) {
	return Open(context.Background(), Config{
		Path: path, LockWait: time.Minute, Now: func() store.Time { return store.Time{Wall: 1000} },
		MayCreate: func() error { return nil }, MayUse: func(store.Reader) error { return nil },
	})
}

func mustOpen(t *testing.T, path string) *Store {
	t.Helper()
	s, err := tryOpen(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

// oldStore returns an open store with a run that is live until the given time.
func oldStore(t *testing.T, until int64) (s *Store, path string) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	path = filepath.Join(dir, "gate.db")
	s = mustOpen(t, path)
	if err := addRun(s, "first", until); err != nil {
		t.Fatal(err)
	}
	return s, path
}

func addRun(s *Store, id string, until int64) error {
	return s.Update(context.Background(), store.Routine, func(store.Tx) (*store.Changes, error) {
		return &store.Changes{Runs: []*store.Run{{ID: id, Root: id, Until: until}}}, nil
	})
}

func wantCount(t *testing.T, s *Store, from string, want int64) {
	t.Helper()
	var got int64
	err := s.with(false, func(_ *files, c *conn) (err error) {
		got, err = c.integer("SELECT count(*) FROM " + from)
		return err
	})
	if err != nil || got != want {
		t.Errorf("%s has %d rows, want %d: %v", from, got, want, err)
	}
}

func wantError(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got the error %v, want %q", err, cause)
	}
}

func TestConcurrentOpenersMigrateOnce(t *testing.T) {
	old, path := oldStore(t, store.Forever)
	release(t, additive)
	var openers sync.WaitGroup
	for range 8 {
		openers.Go(func() {
			s, err := tryOpen(path)
			if err != nil {
				t.Error(err)
				return
			}
			wantCount(t, s, "added", 1)
			s.Close()
		})
	}
	openers.Wait()
	wantCount(t, old, "runs", 1)
}

func TestNewStoreHasEveryMigration(t *testing.T) {
	release(t, additive, breaking)
	s, _ := oldStore(t, 0)
	wantCount(t, s, "added", 1)
	wantCount(t, s, "incompatible", 0)
}

func TestOlderReleaseWorksOnAfterAnAddition(t *testing.T) {
	old, path := oldStore(t, store.Forever)
	release(t, additive)
	mustOpen(t, path)
	release(t)
	for id, s := range map[string]*Store{"open-before": old, "open-after": mustOpen(t, path)} {
		if err := addRun(s, id, 0); err != nil {
			t.Errorf("%s: %v", id, err)
		}
	}
	release(t, additive)
	wantCount(t, mustOpen(t, path), "added", 1)
}

func TestBreakingMigrationWaitsForLiveRuns(t *testing.T) {
	old, path := oldStore(t, store.Forever)
	release(t, additive, breaking)
	_, err := tryOpen(path)
	wantError(t, err, "would end 1 runs")
	wantCount(t, old, "sqlite_schema WHERE name='added'", 0)
}

func TestOlderReleaseStopsAfterABreakingMigration(t *testing.T) {
	old, path := oldStore(t, 999)
	release(t, breaking)
	mustOpen(t, path)
	release(t)
	wantError(t, addRun(old, "late", 0), "newer release")
	_, err := tryOpen(path)
	wantError(t, err, "newer release")
}

func TestCrashInAMigrationLeavesNoTrace(t *testing.T) {
	const variable = "SQLITE_TEST_MIGRATE"
	if path := os.Getenv(variable); path != "" {
		// It writes more than SQLite caches, and then counts until it is killed.
		time.AfterFunc(time.Minute, func() { os.Exit(1) })
		release(t, additive, store.Migration{SQL: "INSERT INTO added VALUES(zeroblob(8000000));" +
			"WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n+1 FROM c) SELECT count(*) FROM c"})
		mustOpen(t, path)
	}
	old, path := oldStore(t, store.Forever)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+path)
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		if log, err := os.Stat(path + logSuffix); err == nil && log.Size() > 1<<20 {
			break
		}
		if time.Since(start) > time.Minute {
			t.Fatal("the migration never began")
		}
	}
	_ = child.Process.Kill()
	wantError(t, child.Wait(), "killed")

	wantCount(t, old, "sqlite_schema WHERE name='added'", 0)
	release(t, additive)
	s := mustOpen(t, path)
	wantCount(t, s, "added", 1)
	wantCount(t, s, "runs", 1)
}
