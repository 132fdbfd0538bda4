package sqlite

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/private"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/quiet"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

const (
	applicationID = 0x44424c54 // "DBLT"

	// An admission changes about a hundred bytes on each of four pages, and
	// every one is summed and logged whole.
	pageSize = 2048
)

// schema is format 1, which migrations add to. Every release checks its very text.
//
// Every process parses the schema when it starts, so it is short: a column
// exists only if a query selects by it or an admission changes it. The rest of
// a row is a JSON document.
//
// In requests, pad pushes the arguments off the row's own page, whose bytes
// SQLite copies about, onto overflow pages, which it zeroes when it frees them.
const schema = `CREATE TABLE ledger(doc TEXT) STRICT;
CREATE TABLE runs(id TEXT NOT NULL,parent TEXT,name TEXT,until INT,calls INT,spent INT,own_spent INT,` +
	`first_seq INT,last_seq INT,chain_len INT,chain_seq INT,link BLOB,doc TEXT) STRICT;
CREATE UNIQUE INDEX runs_id ON runs(id);
CREATE INDEX runs_until ON runs(until);
CREATE INDEX runs_parent ON runs(parent,until) WHERE parent NOT NULL;
CREATE INDEX runs_name ON runs(name,until) WHERE name NOT NULL;
CREATE TABLE records(seq INTEGER PRIMARY KEY,chain TEXT,run TEXT,time INT,class TEXT,kind TEXT,` +
	`payload TEXT,premises TEXT,dest TEXT,note TEXT,link BLOB) STRICT;
CREATE INDEX records_chain ON records(chain);
CREATE TABLE tallies(run TEXT,tool TEXT,code TEXT,count INT,last INT,PRIMARY KEY(run,tool,code)) STRICT,WITHOUT ROWID;
CREATE TABLE credentials(hash TEXT PRIMARY KEY,id TEXT UNIQUE,doc TEXT) STRICT,WITHOUT ROWID;
CREATE TABLE grants(run TEXT,nonce TEXT,doc TEXT,PRIMARY KEY(run,nonce)) STRICT,WITHOUT ROWID;
CREATE TABLE requests(id TEXT UNIQUE,run TEXT,doc TEXT,pad BLOB,arguments BLOB) STRICT;
CREATE INDEX requests_run ON requests(run)`

// NORMAL syncs around checkpoints, which keeps the database sound through a
// power cut. A commit that must outlast one has the log synced after it.
const pragmas = `PRAGMA synchronous=NORMAL;PRAGMA checkpoint_fullfsync=ON;PRAGMA wal_autocheckpoint=0;
PRAGMA journal_size_limit=33554432;PRAGMA secure_delete=ON;PRAGMA temp_store=MEMORY`

// checkHeader tells our databases from other files before SQLite, which may
// write to a file that it opens, gets to see them.
func checkHeader(file *os.File) error {
	var header [100]byte
	n, _ := file.ReadAt(header[:], 0)
	switch {
	case n < len(header) || string(header[:16]) != "SQLite format 3\x00":
		return fmt.Errorf("%s is damaged, or is not a database; restore the store's folder, or set DEADBOLT_DB to a new path", file.Name())
	case binary.BigEndian.Uint32(header[68:]) != applicationID:
		return fmt.Errorf("%s was made by another program, and is left as it is; "+
			"if that was DeadBolt 2.0, run 'deadbolt import %[1]s', or else set DEADBOLT_DB to a new path", file.Name())
	case header[18] != 2:
		return fmt.Errorf("%s was taken out of WAL mode; put it back with 'PRAGMA journal_mode=WAL'", file.Name())
	}
	return checkVersion(file.Name(), int64(binary.BigEndian.Uint32(header[60:])))
}

func checkVersion(path string, version int64) error {
	if version < 1 {
		return fmt.Errorf("%s is damaged: it has no format version", path)
	}
	if err := migrations.CheckFormat(version); err != nil {
		return fmt.Errorf("%s %w", path, err)
	}
	return nil
}

// checkVersionInLog asks SQLite, since the log may be ahead of the header.
func checkVersionInLog(c *conn, path string) error {
	version, err := c.integer("PRAGMA user_version")
	if err != nil {
		return err
	}
	return checkVersion(path, version)
}

func checkFormat(c *conn, path string) error {
	if err := checkVersionInLog(c, path); err != nil {
		return err
	}
	found := map[string]bool{}
	err := c.query("SELECT sql FROM sqlite_schema", func(r row) error {
		found[r.text(0)] = true
		return nil
	})
	for statement := range strings.SplitSeq(schema, ";\n") {
		if err == nil && !found[statement] {
			what, _, _ := strings.Cut(strings.TrimPrefix(statement, "CREATE "), "(")
			err = damaged("%s is missing or altered", strings.ToLower(what))
		}
	}
	return err
}

func isEmpty(path string) bool {
	info, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0
}

// create makes the database unless another process does. It appears under its
// name complete, so no crash leaves half of one.
func create(ctx context.Context, cfg Config) error {
	quiet.Enter()
	defer quiet.Leave()
	folder, err := os.Open(filepath.Dir(cfg.Path))
	if err != nil {
		return err
	}
	defer folder.Close()
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if !isEmpty(cfg.Path) {
			return nil
		}
		if err == nil {
			break
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || ctx.Err() != nil || time.Since(start) > max(cfg.LockWait, readWait) {
			return fmt.Errorf("cannot lock %s to make a store there: %w", folder.Name(), errors.Join(err, ctx.Err()))
		}
	}
	// A child that is forked meanwhile shares the lock, so closing is not enough.
	defer unix.Flock(int(folder.Fd()), unix.LOCK_UN) //nolint:errcheck // the close releases it at the latest
	if err := cfg.MayCreate(); err != nil {
		return err
	}
	if _, err := os.Lstat(cfg.Path); err == nil && !isEmpty(cfg.Path+logSuffix) {
		return fmt.Errorf("%s is empty but has a log, so it was cut short; restore the store's folder, or remove the store", cfg.Path)
	}
	draft := cfg.Path + draftSuffix
	for _, stale := range []string{draft, draft + logSuffix, draft + indexSuffix, cfg.Path + logSuffix, cfg.Path + indexSuffix} {
		if err := os.Remove(stale); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := writeDraft(draft); err != nil {
		os.Remove(draft)
		return err
	}
	if err := os.Rename(draft, cfg.Path); err != nil {
		return err
	}
	return folder.Sync()
}

func writeDraft(path string) error {
	file, err := private.Open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	defer file.Close()
	c, err := openConn(path, fmt.Sprintf(`PRAGMA page_size=%d;PRAGMA journal_mode=OFF;PRAGMA synchronous=OFF;
		BEGIN;PRAGMA application_id=%d;PRAGMA user_version=1;%s`, pageSize, applicationID, schema))
	if err != nil {
		return err
	}
	ledger, err := json.Marshal(store.Ledger{ID: strings.ToLower(rand.Text()[:12]), Gapless: true})
	err = errors.Join(err, c.exec("INSERT INTO ledger VALUES(?)", string(ledger)), applyMigrations(c, store.Time{}))
	err = errors.Join(err, c.script("COMMIT;PRAGMA journal_mode=WAL"))
	c.checkpointOnClose(true)
	c.close()
	return errors.Join(err, file.Sync())
}
