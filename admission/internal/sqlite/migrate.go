package sqlite

import (
	"context"
	"fmt"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/quiet"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// migrations only ever grows at its end, by {SQL: "CREATE TABLE …"}.
// Package postgres has its twin.
var migrations = store.Migrations{
	{SQL: "CREATE TABLE bills(run TEXT PRIMARY KEY,doc TEXT) STRICT,WITHOUT ROWID"},
	{SQL: detailsSchema},
}

// migrate makes the changes that the database lacks, in one transaction.
func (f *files) migrate(c *conn, cfg Config) error {
	done, err := countMigrations(c)
	if err != nil || done >= int64(len(migrations)) {
		return err
	}
	if err := f.turns.begin(context.Background(), c, urgent, time.Now(), cfg.LockWait); err != nil {
		return err
	}
	defer quiet.Leave()
	defer c.rollback()
	// Another process may have come first, even one of a newer release.
	if err := checkVersionInLog(c, f.path); err != nil {
		return err
	}
	if err := applyMigrations(c, cfg.Now()); err != nil {
		return err
	}
	return c.exec("COMMIT")
}

func countMigrations(c *conn) (int64, error) {
	counted, err := c.integer("SELECT count(*) FROM sqlite_schema WHERE name='migrations'")
	if counted == 0 {
		return 0, err
	}
	return c.integer("SELECT max(done,0) FROM migrations")
}

// applyMigrations needs c to be in a write transaction.
func applyMigrations(c *conn, now store.Time) error {
	done, err := countMigrations(c)
	if err != nil || done >= int64(len(migrations)) {
		return err
	}
	sql, err := migrations.Pending(done, func() (int64, error) {
		return c.integer("SELECT count(*) FROM runs WHERE until>?", now.Wall)
	})
	if err != nil {
		return err
	}
	return c.script(sql + fmt.Sprintf(`CREATE TABLE IF NOT EXISTS migrations(done INT) STRICT;
		REPLACE INTO migrations(rowid,done) VALUES(1,%d);PRAGMA user_version=%d`, len(migrations), migrations.Format()))
}
