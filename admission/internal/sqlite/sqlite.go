// Package sqlite keeps the gate's store in an SQLite database in WAL mode.
package sqlite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	lib "modernc.org/sqlite/lib"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Config describes a store.
type Config struct {
	Path     string // absolute, with no symbolic link in it
	Now      func() store.Time
	LockWait time.Duration
	// MayCreate is asked before a missing database is made.
	MayCreate func() error
	// MayUse is asked whenever the files are opened. Each read sees the latest commit.
	MayUse func(store.Reader) error
}

const (
	maxReaders = 8
	maxIdle    = 4
)

// Store implements store.Store.
type Store struct {
	cfg          Config
	readers      chan struct{} // a token for each View under way
	lanes        [2]lane       // by priority
	checkpointer checkpointer
	inUse        sync.WaitGroup // counts borrowed connections

	mu     sync.Mutex
	files  *files // nil while the store cannot be opened
	closed bool
}

// Open opens the database, after making it if the file is missing or empty.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	s := &Store{cfg: cfg, readers: make(chan struct{}, maxReaders)}
	for i := range s.lanes {
		s.lanes[i].lead = make(chan struct{}, 1)
	}
	var err error
	if isEmpty(cfg.Path) {
		err = create(ctx, cfg)
	}
	if err == nil {
		s.files, err = openFiles(cfg)
	}
	if err != nil {
		return nil, s.explain(err)
	}
	return s, nil
}

// Close waits for the calls under way.
func (s *Store) Close() error {
	s.checkpointer.finish(s)
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.inUse.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.files != nil {
		s.files.foldLogOnClose()
		s.files.close()
		s.files = nil
		if s.checkpointer.compact {
			compact(s.cfg.Path)
		}
	}
	return nil
}

// View implements store.Store.
func (s *Store) View(ctx context.Context, read func(store.Reader) error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s.readers <- struct{}{}:
		defer func() { <-s.readers }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return s.explain(s.with(false, func(_ *files, c *conn) error {
		if err := c.exec("BEGIN"); err != nil {
			return err
		}
		defer c.rollback()
		// The time is read before the snapshot is taken. The other way round, a
		// lease that was renewed in between could seem to have run out.
		return read(&reader{c: c, now: s.cfg.Now()})
	}))
}

// Settled implements store.Store. Records are committed in the order of their numbers.
func (s *Store) Settled(context.Context) (int64, error) { return store.Forever, nil }

func (c *conn) rollback() {
	if c.inTransaction() {
		_ = c.exec("ROLLBACK") // if this fails, the connection is not used again
	}
}

// with lends use a connection to the files that are at the store's path now.
func (s *Store) with(writer bool, use func(*files, *conn) error) (err error) {
	f, c, err := s.borrow(writer)
	if err != nil {
		return err
	}
	defer func() { s.giveBack(f, c, writer, err) }()
	if c == nil {
		c, err = openConn(f.path, pragmas)
		if err != nil {
			return err
		}
	}
	return use(f, c)
}

func (s *Store) borrow(writer bool) (f *files, c *conn, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, nil, errors.New("the gate is closed")
	}
	f = s.files
	if f != nil && (f.retired || f.check() != nil) {
		// SQLite shares state between a process's connections to one file, so
		// all the old ones must go before a new one is opened.
		f.retired = true
		if f.users > 0 {
			return nil, nil, fmt.Errorf("%s failed or was replaced while in use, and is about to be opened again", f.path)
		}
		f.close()
		s.files = nil
	}
	if s.files == nil {
		s.files, err = openFiles(s.cfg)
		if err != nil {
			return nil, nil, err
		}
	}
	f = s.files
	if n := len(f.idle); n > 0 {
		i := 0
		if writer {
			i = n - 1
		}
		c = f.idle[i]
		f.idle = slices.Delete(f.idle, i, i+1)
	}
	f.users++
	s.inUse.Add(1)
	return f, c, nil
}

func (s *Store) giveBack(f *files, c *conn, writer bool, err error) {
	defer s.inUse.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	f.users--
	if c == nil {
		return
	}
	if c.inTransaction() || spoilsCache(err) {
		f.retired = true
	}
	switch {
	case f.retired:
		c.close()
	case writer:
		f.idle = append(f.idle, c)
	default:
		f.idle = slices.Insert(f.idle, 0, c)
	}
	if len(f.idle) > maxIdle {
		f.idle[0].close()
		f.idle = slices.Delete(f.idle, 0, 1)
	}
}

// spoilsCache reports whether, after err, what SQLite has cached is not to be trusted.
func spoilsCache(err error) bool {
	e, ok := errors.AsType[*sqlError](err)
	return ok && slices.Contains([]int32{lib.SQLITE_IOERR, lib.SQLITE_CORRUPT, lib.SQLITE_NOTADB, lib.SQLITE_READONLY}, e.code)
}

// explain adds the path and a remedy to SQLite's errors.
func (s *Store) explain(err error) error {
	e, ok := errors.AsType[*sqlError](err)
	if !ok {
		return err
	}
	switch e.code {
	case lib.SQLITE_CORRUPT, lib.SQLITE_NOTADB, lib.SQLITE_ERROR:
		return fmt.Errorf("%s is damaged: %w; restore the store's folder, or set DEADBOLT_DB to a new path", s.cfg.Path, err)
	case lib.SQLITE_FULL, lib.SQLITE_IOERR:
		return fmt.Errorf("%s: %w; check the free space, the quota and the disk", s.cfg.Path, err)
	case lib.SQLITE_BUSY:
		return errLocked(readWait)
	}
	return fmt.Errorf("%s: %w", s.cfg.Path, err)
}
