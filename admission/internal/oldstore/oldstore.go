// Package oldstore reads the store of DeadBolt 2.0. It refuses whatever it does
// not understand, since an unread column may hold a limit.
package oldstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	_ "modernc.org/sqlite" // the driver
)

// tables lists the columns of each table, in the order in which they are read.
var tables = map[string]string{
	"leases": "agent_id parent_id state expires_at updated_at hard_deadline_at supervision_root swarm_task_id " +
		"clips clip_cids tools_allow dest_allow offline_tools irreversible approvals spend_cap_usd spend_usd",
	"exact_action_requirements": "agent_id tool",
	"action_grants":             "agent_id nonce tool fingerprint expires_at consumed_at revoked_at created_at",
	"admission_credentials":     "credential_id agent_id token_hash scope expires_at revoked_at created_at",
	"events":                    "seq cid payload_sha256 class kind payload premises ts",
	"event_sequence":            "id seq",
}

// Store is a private copy of an old store. SQLite writes beside a database even
// to read it, and the original must stay as it is.
type Store struct {
	db     *sql.DB
	folder string
}

// Open copies and checks the store at path.
func Open(ctx context.Context, path string) (_ *Store, err error) {
	s := &Store{}
	s.folder, err = os.MkdirTemp("", "deadbolt-import-")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	// The log lies beside the file itself, not beside a link to it.
	path, err = filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	copied := filepath.Join(s.folder, "old.db")
	if err := copyUnused(path, copied); err != nil {
		return nil, err
	}
	if err := copyUnused(path+"-wal", copied+"-wal"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	s.db, err = sql.Open("sqlite", copied)
	if err != nil {
		return nil, err
	}
	return s, s.check(ctx)
}

// Close removes the copy.
func (s *Store) Close() {
	if s.db != nil {
		s.db.Close()
	}
	os.RemoveAll(s.folder)
}

// copyUnused refuses a file that is in use, whose later kills would be lost.
func copyUnused(from, to string) error {
	source, err := os.OpenFile(from, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return errors.Join(err, errors.New("it is not a file"))
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(source.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK {
		return fmt.Errorf("process %d has it open; stop DeadBolt 2.0's server and proxies first", lock.Pid)
	}
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

func (s *Store) check(ctx context.Context) error {
	var application, version int64
	var verdict string
	const about = "SELECT * FROM pragma_application_id, pragma_user_version, pragma_quick_check"
	err := s.db.QueryRowContext(ctx, about).Scan(&application, &version, &verdict)
	switch {
	case err != nil:
		return err
	case verdict != "ok":
		return fmt.Errorf("it is damaged: %s", verdict)
	case application != 0:
		return errors.New("it is not a store of DeadBolt 2.0")
	case version > 1:
		return fmt.Errorf("its format is %d, and that of DeadBolt 2.0 is 1", version)
	}

	found := map[string][]string{}
	var table, column string
	const columns = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type='table' AND t.name NOT GLOB 'sqlite_*'"
	err = s.query(ctx, columns, []any{&table, &column}, func() error {
		found[table] = append(found[table], column)
		if !slices.Contains(strings.Fields(tables[table]), column) {
			return fmt.Errorf("it has a column %s.%s, which DeadBolt 2.0 has not", table, column)
		}
		return nil
	})
	for _, table := range slices.Sorted(maps.Keys(tables)) {
		for column := range strings.FieldsSeq(tables[table]) {
			if err == nil && !slices.Contains(found[table], column) {
				err = fmt.Errorf("it lacks the column %s.%s, which DeadBolt 2.0 has", table, column)
			}
		}
	}
	return err
}

// query scans each row into the given places, and then calls each.
func (s *Store) query(ctx context.Context, query string, into []any, each func() error, args ...any) error {
	rows, err := s.db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		if err := each(); err != nil {
			return err
		}
	}
	return rows.Err()
}

// scan is query for a whole table. Its errors name the row by its first column.
func (s *Store) scan(ctx context.Context, table string, into []any, each func() error) error {
	columns := strings.Fields(tables[table])
	var key any
	query := fmt.Sprintf("SELECT %s, %s FROM %s", columns[0], strings.Join(columns, ","), table)
	err := s.query(ctx, query, append([]any{&key}, into...), each)
	if err != nil {
		return fmt.Errorf("table %s, at %.140v: %w", table, key, err)
	}
	return nil
}
