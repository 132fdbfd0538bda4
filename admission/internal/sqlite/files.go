package sqlite

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	lib "modernc.org/sqlite/lib"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/private"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

const (
	logSuffix     = "-wal"
	indexSuffix   = "-shm"
	turnSuffix    = "-turn"
	draftSuffix   = "-new"
	ballastSuffix = "-ballast"
)

// Companions returns the suffixes of the files that belong to a database.
func Companions() []string {
	return []string{logSuffix, indexSuffix, "-journal", turnSuffix, draftSuffix, ballastSuffix}
}

type identity struct{ device, inode uint64 }

func identify(st *unix.Stat_t) identity {
	return identity{uint64(st.Dev), st.Ino} //nolint:unconvert // Dev is narrower on macOS
}

// files is the store as it lay on disk when it was opened. SQLite goes on
// writing to a file that has been deleted or replaced, so before each use the
// paths are checked to lead to these files still.
type files struct {
	path    string
	paths   [3]string // of the database, its log and the log's index
	seen    [3]unix.Stat_t
	db      *pin
	log     *os.File
	turns   turns
	ballast ballast

	folderSynced atomic.Bool // the log's own name must outlast a power cut too

	// The Store's mutex guards these, and seen.
	idle    []*conn // the last is the one that wrote last, and has warm caches
	users   int
	retired bool
}

// openFiles gives up the ballast if even opening needs room, as it does for the log's index.
func openFiles(cfg Config) (*files, error) {
	f, err := tryFiles(cfg)
	if store.IsFull(err) && os.Truncate(cfg.Path+ballastSuffix, 0) == nil {
		return tryFiles(cfg)
	}
	return f, err
}

func tryFiles(cfg Config) (_ *files, err error) {
	path := cfg.Path
	f := &files{path: path, paths: [3]string{path, path + logSuffix, path + indexSuffix}}
	defer func() {
		if err != nil {
			f.close()
		}
	}()
	f.db, f.seen[0], err = pinFile(path)
	if err != nil {
		return nil, err
	}
	if err := checkHeader(f.db.file); err != nil {
		return nil, err
	}
	c, err := openConn(path, pragmas)
	if err != nil {
		return nil, err
	}
	f.idle = []*conn{c}
	if err := checkFormat(c, path); err != nil {
		return nil, err
	}
	// Having read, the connection keeps others from removing the log.
	for i := 1; i < len(f.paths); i++ {
		f.seen[i], err = private.Stat(f.paths[i])
		if err != nil {
			return nil, err
		}
	}
	f.seen[0].Size = 0 // and from compacting the database, which it may have waited for
	f.log, err = private.Open(path+logSuffix, os.O_RDWR)
	if err != nil {
		return nil, err
	}
	if err := f.db.share(identify(&f.seen[2])); err != nil {
		return nil, err
	}
	if err := f.checkPair(c); err != nil {
		return nil, err
	}
	if err := cfg.MayUse(&reader{c: c}); err != nil {
		return nil, err
	}
	f.turns.file, err = private.Open(path+turnSuffix, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	f.ballast.file, err = private.Open(path+ballastSuffix, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if err := f.migrate(c, cfg); err != nil {
		return nil, err
	}
	return f, f.check()
}

// check returns an error if the files are no longer what was opened.
func (f *files) check() error {
	for i, path := range f.paths {
		var st unix.Stat_t
		err := unix.Lstat(path, &st)
		// What was private when last seen is so still, unless one of these changed.
		if seen := &f.seen[i]; err != nil || st.Mode != seen.Mode || st.Uid != seen.Uid || st.Nlink != seen.Nlink {
			st, err = private.Stat(path)
			if err != nil {
				return err
			}
		}
		// Only the log ever shrinks.
		if identify(&st) != identify(&f.seen[i]) || st.Size < f.seen[i].Size && i != 1 {
			return fmt.Errorf("%s was replaced or cut short while in use", path)
		}
		if i == 0 && st.Mtim != f.seen[0].Mtim {
			if err := checkHeader(f.db.file); err != nil {
				return err
			}
		}
		f.seen[i] = st
	}
	return nil
}

// checkLog returns an error if the log is shorter than its index says, or has
// lost its header because a commit in progress made it long again. SQLite would
// write on from its cache, past a hole that makes the commit unreadable.
func (f *files) checkLog(c *conn) error {
	// The log may be emptied in good order between two readings, so look twice.
	for range 2 {
		frames, _, err := c.checkpoint(lib.SQLITE_CHECKPOINT_NOOP)
		if err != nil || frames <= 0 {
			return nil // what is wrong with the index, the transaction will report
		}
		var st unix.Stat_t
		if err := unix.Fstat(int(f.log.Fd()), &st); err != nil {
			return err
		}
		var magic [4]byte
		_, _ = unix.Pread(int(f.log.Fd()), magic[:], 0) // what cannot be read stays zero
		if st.Size >= logHeader+int64(frames)*(frameHeader+pageSize) && magic != [4]byte{} {
			return nil
		}
	}
	return fmt.Errorf("%s was cut short while in use; restore the store's folder", f.paths[1])
}

// sync makes every commit so far outlast a power cut. SQLite can only be told
// to do so before a transaction, when it is not yet known whether there is need.
func (f *files) sync() error {
	if err := f.log.Sync(); err != nil || f.folderSynced.Load() {
		return err
	}
	if err := private.SyncFolder(filepath.Dir(f.path)); err != nil {
		return err
	}
	f.folderSynced.Store(true)
	return nil
}

func (f *files) close() {
	for _, c := range f.idle {
		c.close()
	}
	f.idle = nil
	for _, file := range []*os.File{f.log, f.turns.file, f.ballast.file} {
		file.Close() // harmless if nil
	}
	if f.db != nil {
		f.db.release()
	}
}

// pin is this process's one descriptor of a database outside SQLite. Closing
// any descriptor of a file drops all of the process's locks on it, so this one
// stays open for as long as any Store here has the file open.
type pin struct {
	file  *os.File
	id    identity
	index identity // of the log's index, once a user has opened that
	users int
}

var pins = struct {
	sync.Mutex
	byID map[identity]*pin
}{byID: map[identity]*pin{}}

func pinFile(path string) (*pin, unix.Stat_t, error) {
	pins.Lock()
	defer pins.Unlock()
	st, err := private.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s was removed while in use; put it back, or start again with a new store", path)
	}
	if err != nil {
		return nil, st, err
	}
	p := pins.byID[identify(&st)]
	if p == nil {
		file, err := private.Open(path, os.O_RDONLY)
		if err != nil {
			return nil, st, err
		}
		p = &pin{file: file, id: identify(&st)}
		pins.byID[p.id] = p
	}
	p.users++
	return p, st, nil
}

// share returns an error unless the pin's other users opened this very index.
// SQLite gives a process one index for each database, so a new connection would
// use their stale one, and write unseen by other processes and their locks.
func (p *pin) share(index identity) error {
	pins.Lock()
	defer pins.Unlock()
	if p.index != (identity{}) && p.index != index {
		return fmt.Errorf("%s was replaced while another gate of this process uses it; close that one", p.file.Name()+indexSuffix)
	}
	p.index = index
	return nil
}

func (p *pin) release() {
	pins.Lock()
	defer pins.Unlock()
	p.users--
	if p.users == 0 {
		delete(pins.byID, p.id)
		p.file.Close()
	}
}
