package sqlite

import (
	"fmt"
	"syscall"
	"time"

	"modernc.org/libc"
	lib "modernc.org/sqlite/lib"

	_ "modernc.org/sqlite" // its init adapts the library to the host
)

// conn is one connection, used by one goroutine at a time.
//
// It calls SQLite's own interface instead of database/sql, which can neither
// keep SQLite from checkpointing on close nor say how long the log is. The
// first is what lets a short-lived process get by without an fsync.
type conn struct {
	tls        *libc.TLS
	db         uintptr
	statements map[string]uintptr
	cache      cache
}

// sqlError is a failure reported by SQLite.
type sqlError struct {
	code    int32 // the primary result code
	message string
	cause   error // from the system, if that is known
}

func (e *sqlError) Unwrap() error { return e.cause }

func (e *sqlError) Error() string { return e.message }

// readWait is how long a read waits for the rare locks that block it, as when
// another process recovers the log.
const readWait = 5 * time.Second

func openConn(path, pragmas string) (*conn, error) {
	c := &conn{tls: libc.NewTLS(), statements: map[string]uintptr{}}
	name, out := c.push(path), c.tls.Alloc(8)
	code := lib.Xsqlite3_open_v2(c.tls, name, out, lib.SQLITE_OPEN_READWRITE|lib.SQLITE_OPEN_NOMUTEX|lib.SQLITE_OPEN_NOFOLLOW, 0)
	c.db = libc.AtomicLoadPUintptr(out)
	c.tls.Free(8)
	c.pop(path)
	err := c.check(code)
	if err == nil {
		c.checkpointOnClose(false)
		c.waitForLocks(readWait)
		err = c.script(pragmas)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *conn) close() {
	for _, statement := range c.statements {
		lib.Xsqlite3_finalize(c.tls, statement)
	}
	lib.Xsqlite3_close_v2(c.tls, c.db)
	c.tls.Close()
}

// push copies s, with a final NUL, to memory that SQLite may read until pop.
func (c *conn) push(s string) uintptr {
	p := c.tls.Alloc(len(s) + 1)
	buf := libc.GoBytes(p, len(s)+1)
	buf[copy(buf, s)] = 0
	return p
}

func (c *conn) pop(s string) { c.tls.Free(len(s) + 1) }

func (c *conn) check(code int32) error {
	if code == lib.SQLITE_OK || code == lib.SQLITE_ROW || code == lib.SQLITE_DONE {
		return nil
	}
	e := &sqlError{code: code & 0xff, message: libc.GoString(lib.Xsqlite3_errmsg(c.tls, c.db))}
	switch e.code {
	case lib.SQLITE_FULL:
		e.cause = syscall.ENOSPC
	case lib.SQLITE_CANTOPEN, lib.SQLITE_IOERR: // SQLite's own words for these leave out the cause
		if errno := lib.Xsqlite3_system_errno(c.tls, c.db); errno != 0 {
			e.cause = syscall.Errno(errno)
			e.message += ": " + e.cause.Error()
		}
	}
	return e
}

func (c *conn) waitForLocks(d time.Duration) {
	lib.Xsqlite3_busy_timeout(c.tls, c.db, int32(d.Milliseconds()))
}

func (c *conn) checkpointOnClose(on bool) {
	args := c.tls.Alloc(16)
	defer c.tls.Free(16)
	lib.Xsqlite3_db_config(c.tls, c.db, lib.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, libc.VaList(args, libc.Bool32(!on), uintptr(0)))
}

// checkpoint returns how many frames the log has, and how many of them are in
// the database too.
func (c *conn) checkpoint(mode int32) (frames, copied int, err error) {
	out := c.tls.Alloc(8)
	defer c.tls.Free(8)
	err = c.check(lib.Xsqlite3_wal_checkpoint_v2(c.tls, c.db, 0, mode, out, out+4))
	return int(libc.AtomicLoadPInt32(out)), int(libc.AtomicLoadPInt32(out + 4)), err
}

func (c *conn) inTransaction() bool { return lib.Xsqlite3_get_autocommit(c.tls, c.db) == 0 }

func (c *conn) lastRowID() int64 { return lib.Xsqlite3_last_insert_rowid(c.tls, c.db) }

// script runs statements that are not worth keeping.
func (c *conn) script(sql string) error {
	text := c.push(sql)
	defer c.pop(sql)
	return c.check(lib.Xsqlite3_exec(c.tls, c.db, text, 0, 0, 0))
}

func (c *conn) exec(sql string, args ...any) error { return c.query(sql, nil, args...) }

// query calls each for every row. each may run any statement but this one.
func (c *conn) query(sql string, each func(row) error, args ...any) error {
	statement, err := c.prepare(sql)
	if err != nil {
		return err
	}
	defer lib.Xsqlite3_reset(c.tls, statement)
	for i, arg := range args {
		if err := c.check(c.bind(statement, int32(i+1), arg)); err != nil {
			return err
		}
	}
	for {
		if code := lib.Xsqlite3_step(c.tls, statement); code != lib.SQLITE_ROW {
			return c.check(code)
		}
		if err := each(row{c.tls, statement}); err != nil {
			return err
		}
	}
}

func (c *conn) integer(sql string, args ...any) (n int64, err error) {
	err = c.query(sql, func(r row) error {
		n = r.integer(0)
		return nil
	}, args...)
	return n, err
}

func (c *conn) prepare(sql string) (uintptr, error) {
	if statement, ok := c.statements[sql]; ok {
		return statement, nil
	}
	text, out := c.push(sql), c.tls.Alloc(8)
	defer c.pop(sql)
	defer c.tls.Free(8)
	if err := c.check(lib.Xsqlite3_prepare_v3(c.tls, c.db, text, -1, lib.SQLITE_PREPARE_PERSISTENT, out, 0)); err != nil {
		return 0, err
	}
	c.statements[sql] = libc.AtomicLoadPUintptr(out)
	return c.statements[sql], nil
}

// copyNow is SQLITE_TRANSIENT.
const copyNow = ^uintptr(0)

func (c *conn) bind(statement uintptr, i int32, arg any) int32 {
	switch v := arg.(type) {
	case int64:
		return lib.Xsqlite3_bind_int64(c.tls, statement, i, v)
	case string:
		defer c.pop(v)
		return lib.Xsqlite3_bind_text(c.tls, statement, i, c.push(v), int32(len(v)), copyNow)
	case *string:
		if v != nil {
			return c.bind(statement, i, *v)
		}
	case []byte:
		if v != nil {
			p := c.tls.Alloc(len(v) + 1)
			defer c.tls.Free(len(v) + 1)
			copy(libc.GoBytes(p, len(v)), v)
			return lib.Xsqlite3_bind_blob(c.tls, statement, i, p, int32(len(v)), copyNow)
		}
	case nil:
	default:
		return lib.SQLITE_MISUSE
	}
	return lib.Xsqlite3_bind_null(c.tls, statement, i)
}

// row is the current row of a statement.
type row struct {
	tls       *libc.TLS
	statement uintptr
}

func (r row) integer(i int32) int64 { return lib.Xsqlite3_column_int64(r.tls, r.statement, i) }

func (r row) null(i int32) bool {
	return lib.Xsqlite3_column_type(r.tls, r.statement, i) == lib.SQLITE_NULL
}

// bytes returns memory that is SQLite's again at the next row.
func (r row) bytes(i int32) []byte {
	p := lib.Xsqlite3_column_blob(r.tls, r.statement, i)
	return libc.GoBytes(p, int(lib.Xsqlite3_column_bytes(r.tls, r.statement, i)))
}

func (r row) text(i int32) string { return string(r.bytes(i)) }

func damaged(format string, args ...any) error {
	return &sqlError{code: lib.SQLITE_CORRUPT, message: fmt.Sprintf(format, args...)}
}
