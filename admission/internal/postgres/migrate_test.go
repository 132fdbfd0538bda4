package postgres

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

var (
	// Run twice, it would fail, or leave two rows.
	additive = store.Migration{SQL: "CREATE TABLE deadbolt.added(n integer);INSERT INTO deadbolt.added VALUES(1)"}
	breaking = store.Migration{SQL: "CREATE TABLE deadbolt.incompatible()", Breaking: true}
	released = migrations
)

// release makes this process one that knows more migrations.
func release(t *testing.T, more ...store.Migration) {
	migrations = append(released[:len(released):len(released)], more...)
	t.Cleanup(func() { migrations = released })
}

func tryOpen(u *url.URL) (*Store, error) {
	return Open(context.Background(), Config{URL: u.String(), Connections: 1, LockWait: time.Minute})
}

func mustOpen(t *testing.T, u *url.URL) *Store {
	t.Helper()
	s, err := tryOpen(u)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

// value runs statements, and returns the first value of their last row.
func value(t *testing.T, s *Store, sql string) (last string) {
	t.Helper()
	err := s.with(context.Background(), store.Urgent, func(c *conn) error {
		rows, err := c.query(context.Background(), bulkLimit, sql)
		if len(rows) > 0 {
			last = rows[len(rows)-1].text(0)
		}
		return err
	})
	if err != nil {
		t.Errorf("%s: %v", sql, err)
	}
	return last
}

// oldStore returns a store in a new database, with a run that is live until the
// given time. The fleet's interop tests provide the server, with a superuser's login.
func oldStore(t *testing.T, until int64) (*Store, *url.URL) {
	u, err := url.Parse(os.Getenv("POSTGRES_TEST_SUPERUSER"))
	if err != nil || u.Path == "" {
		t.Skip("needs a throwaway server")
	}
	name := strings.ToLower("test_" + rand.Text())
	value(t, mustOpen(t, u), "CREATE ROLE "+name+" LOGIN")
	value(t, mustOpen(t, u), "CREATE DATABASE "+name+" OWNER "+name)
	u.Path, u.User = "/"+name, url.User(name)
	s := mustOpen(t, u)
	if err := addRun(s, "first", until); err != nil {
		t.Fatal(err)
	}
	return s, u
}

func as(u *url.URL, role string) *url.URL {
	other := *u
	other.User = url.User(role)
	return &other
}

func addRun(s *Store, id string, until int64) error {
	return s.Update(context.Background(), store.Routine, func(store.Tx) (*store.Changes, error) {
		return &store.Changes{Runs: []*store.Run{{ID: id, Root: id, Until: until}}}, nil
	})
}

func wantAdded(t *testing.T, s *Store) {
	t.Helper()
	if got := value(t, s, "SELECT count(*) FROM deadbolt.added"); got != "1" {
		t.Errorf("the added table has %q rows, want 1", got)
	}
}

func wantRefusal(t *testing.T, u *url.URL, cause string) {
	t.Helper()
	if _, err := tryOpen(u); err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got the error %v, want %q", err, cause)
	}
}

func TestConcurrentOpenersMigrateOnce(t *testing.T) {
	old, u := oldStore(t, store.Forever)
	release(t, additive)
	var openers sync.WaitGroup
	for range 8 {
		openers.Go(func() {
			s, err := tryOpen(u)
			if err != nil {
				t.Error(err)
				return
			}
			wantAdded(t, s)
			s.Close()
		})
	}
	openers.Wait()
	release(t)
	for id, s := range map[string]*Store{"open-before": old, "open-after": mustOpen(t, u)} {
		if err := addRun(s, id, 0); err != nil {
			t.Errorf("an older release, %s: %v", id, err)
		}
	}
}

func TestMigrationLocksNoRoleOut(t *testing.T) {
	release(t)
	migrations = nil // as the first release has it
	old, u := oldStore(t, store.Forever)
	guest := u.User.Username() + "_guest"
	value(t, mustOpen(t, as(u, "postgres")), strings.ReplaceAll(`DROP TABLE IF EXISTS deadbolt.migrations;CREATE ROLE guest LOGIN;
		GRANT USAGE ON SCHEMA deadbolt TO guest;GRANT ALL ON ALL SEQUENCES IN SCHEMA deadbolt TO guest;
		GRANT SELECT,INSERT,UPDATE,DELETE ON ALL TABLES IN SCHEMA deadbolt TO guest`, "guest", guest))
	release(t, additive)
	wantRefusal(t, as(u, guest), "only its owner")
	mustOpen(t, as(u, "postgres"))
	wantAdded(t, mustOpen(t, as(u, guest)))
	value(t, old, "ALTER TABLE deadbolt.added ADD owned boolean")
}

func TestCrashInAMigrationLeavesNoTrace(t *testing.T) {
	_, u := oldStore(t, store.Forever)
	release(t, additive, store.Migration{SQL: "SELECT pg_terminate_backend(pg_backend_pid());SELECT pg_sleep(30)"})
	wantRefusal(t, u, "terminating")
	release(t, additive)
	wantAdded(t, mustOpen(t, u))
}

func TestBreakingMigrationWaitsForLiveRuns(t *testing.T) {
	old, u := oldStore(t, store.Forever)
	release(t, additive, breaking)
	wantRefusal(t, u, "would end 1 runs")
	value(t, old, "UPDATE deadbolt.runs SET until=1")
	wantAdded(t, mustOpen(t, u))
	release(t, additive)
	wantRefusal(t, u, "newer release")
}
