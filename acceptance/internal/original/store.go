// Package original writes stores as DeadBolt 2.0 is described to.
package original

import (
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"os"

	_ "modernc.org/sqlite" // the driver
)

// The order of the columns is not that of any list, as they were added over time.
const schema = `PRAGMA journal_mode=WAL; PRAGMA user_version=1; PRAGMA synchronous=OFF; PRAGMA wal_autocheckpoint=0;
CREATE TABLE leases(agent_id TEXT PRIMARY KEY, parent_id TEXT, state TEXT DEFAULT 'active', expires_at INTEGER DEFAULT (unixepoch()+3600),
	clips TEXT DEFAULT '[]', clip_cids TEXT DEFAULT '{}', swarm_task_id TEXT, updated_at INTEGER DEFAULT (unixepoch()), spend_cap_usd REAL,
	spend_usd REAL DEFAULT 0, tools_allow TEXT, dest_allow TEXT, irreversible TEXT, approvals TEXT, offline_tools TEXT,
	hard_deadline_at INTEGER, supervision_root TEXT);
CREATE TABLE exact_action_requirements(agent_id TEXT, tool TEXT, PRIMARY KEY(agent_id, tool));
CREATE TABLE action_grants(agent_id TEXT, nonce TEXT, tool TEXT, fingerprint TEXT, expires_at INTEGER, consumed_at INTEGER,
	revoked_at INTEGER, created_at INTEGER, PRIMARY KEY(agent_id, nonce));
CREATE TABLE admission_credentials(credential_id TEXT PRIMARY KEY, agent_id TEXT, token_hash TEXT, expires_at INTEGER, revoked_at INTEGER,
	created_at INTEGER, scope TEXT DEFAULT 'admission');
CREATE TABLE events(seq INTEGER PRIMARY KEY, cid TEXT, payload_sha256 TEXT, class TEXT, kind TEXT, payload TEXT, premises TEXT, ts INTEGER);
CREATE TABLE event_sequence(id INTEGER PRIMARY KEY, seq INTEGER)`

// A Store is being written. Its first error is kept for Save.
type Store struct {
	path string
	db   *sql.DB
	seq  int64
	err  error
}

// New begins a store, using a scratch file at path.
func New(path string) *Store {
	s := &Store{path: path}
	s.db, s.err = sql.Open("sqlite", path)
	s.db.SetMaxOpenConns(1)
	s.Exec(schema + ";BEGIN")
	return s
}

// Exec runs statements.
func (s *Store) Exec(statements string, args ...any) {
	if s.err == nil {
		_, s.err = s.db.Exec(statements, args...)
	}
}

// Record adds evidence, and returns its content id. The payload has sorted keys.
func (s *Store) Record(kind, payload string) string {
	s.seq++
	cid := Hash(fmt.Sprintf(`{"class":"observed","kind":%q,"payload":%s,"premises":[],"seq":%d}`, kind, payload, s.seq))
	s.Exec("INSERT INTO events VALUES(?,?,?,'observed',?,?,'[]',1700000000)", s.seq, cid, Hash(payload), kind, payload)
	return cid
}

// Hash returns "sha256:" and the hash of text.
func Hash(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }

// Save writes the store so far to path, as a killed server leaves it: with its
// changes still in the log.
func (s *Store) Save(path string) error {
	s.Exec("COMMIT;BEGIN")
	for _, suffix := range []string{"", "-wal"} {
		content, err := os.ReadFile(s.path + suffix)
		s.err = errors.Join(s.err, err, os.WriteFile(path+suffix, content, 0o600))
	}
	return s.err
}

// Close ends the writing.
func (s *Store) Close() { s.db.Close() }
