// Package mirror keeps a JSON Lines copy of the store's records.
//
// The database is the truth. The mirror is appended to from committed rows, in
// the background and under a lock of its own, by whichever process gets there
// first. Its last line says how far it is, so it catches up after any crash.
package mirror

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/private"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/quiet"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

const (
	delay      = 20 * time.Millisecond // lets one write carry many records
	retryDelay = time.Second
	lockWait   = 250 * time.Millisecond
	pageLength = 512 // records read in one snapshot
)

var (
	errBusy      = errors.New("another process is writing the mirror")
	errTruncated = errors.New("the mirror was truncated")
)

// Mirror is one process's access to the file.
type Mirror struct {
	path    string
	store   store.Store
	storeID string
	writing sync.Mutex // held while this process appends

	mu              sync.Mutex
	timer           *time.Timer // set while a catch-up is due
	wanted, reached int64
	closed          bool
}

// CheckEmpty returns an error if there is a mirror with something in it. Then
// a missing database was lost, and a new one would forget every kill. With
// create, a missing mirror is made.
func CheckEmpty(path string, create bool) error {
	info, err := os.Lstat(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil && info.Size() > 0 {
		return fmt.Errorf("the database is missing or empty, but its mirror %s is not; "+
			"restore the database, or move the mirror away to start a new store", path)
	}
	if !create {
		return nil
	}
	file, err := private.Open(path, os.O_RDONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	return file.Close()
}

// Open makes the file if it is missing, and refuses one that is not s's mirror.
func Open(ctx context.Context, path string, s store.Store) (*Mirror, error) {
	m := &Mirror{path: path, store: s}
	err := s.View(ctx, func(r store.Reader) error {
		ledger, err := r.Ledger()
		if err == nil {
			m.storeID = ledger.ID
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	file, err := private.Open(path, os.O_RDONLY|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return m, m.checkOurs(file)
}

// checkOurs looks at both ends of the file, as damage to one does not make it
// somebody else's.
func (m *Mirror) checkOurs(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	buf := make([]byte, min(info.Size(), 4096))
	for _, at := range []int64{info.Size() - int64(len(buf)), 0} {
		n, _ := file.ReadAt(buf, at)
		buf = buf[:n]
		if bytes.Contains(buf, signature(m.storeID)) {
			return nil
		}
	}
	// A crash may have left part of a first line, or zeros in its place.
	start := bytes.TrimRight(buf[:min(len(buf), len(chain.LineStart))], "\x00")
	if bytes.HasPrefix([]byte(chain.LineStart), start) && !bytes.Contains(buf, []byte("\n")) {
		return nil
	}
	return fmt.Errorf("%s is not the mirror of this store, and is left as it is; "+
		"move it away, or set DEADBOLT_EVENTS to another path", m.path)
}

// Follow says that this process has committed the record numbered seq.
func (m *Mirror) Follow(seq int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wanted = max(m.wanted, seq)
	m.schedule(delay)
}

func (m *Mirror) schedule(after time.Duration) {
	if m.timer != nil || m.closed {
		return
	}
	m.timer = time.AfterFunc(after, func() {
		err := m.flush()
		m.mu.Lock()
		defer m.mu.Unlock()
		m.timer = nil
		if err != nil {
			m.schedule(retryDelay)
		} else if m.wanted > m.reached {
			m.schedule(delay)
		}
	})
}

// Close writes what this process committed, unless another is at it already.
func (m *Mirror) Close() error {
	m.mu.Lock()
	m.closed = true
	if m.timer != nil {
		m.timer.Stop()
	}
	m.mu.Unlock()
	if err := m.flush(); err != nil && !errors.Is(err, errBusy) {
		return fmt.Errorf("the mirror is behind the database, and will catch up when it can: %w", err)
	}
	return nil
}

func (m *Mirror) flush() error {
	m.writing.Lock()
	defer m.writing.Unlock()
	m.mu.Lock()
	wanted, reached := m.wanted, m.reached
	m.mu.Unlock()
	if wanted <= reached {
		return nil
	}
	quiet.Enter()
	defer quiet.Leave()
	err := m.locked(lockWait, func(file *os.File) error { return m.catchUp(context.Background(), file, wanted) })
	if err == nil {
		m.mu.Lock()
		m.reached = wanted
		m.mu.Unlock()
	}
	return err
}

// locked calls use with the file that is at the path now, under its lock.
func (m *Mirror) locked(wait time.Duration, use func(*os.File) error) error {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		if err := m.tryLocked(use); !errors.Is(err, errBusy) || time.Since(start) > wait {
			return err
		}
	}
}

func (m *Mirror) tryLocked(use func(*os.File) error) error {
	file, err := private.Open(m.path, os.O_RDWR|os.O_APPEND|os.O_CREATE)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return errBusy
	} else if err != nil {
		return &fs.PathError{Op: "lock", Path: m.path, Err: err}
	}
	// A child that is forked meanwhile shares the lock, so closing is not enough.
	defer unix.Flock(int(file.Fd()), unix.LOCK_UN) //nolint:errcheck // the close releases it at the latest
	opened, err := file.Stat()
	if err != nil {
		return err
	}
	if current, err := os.Lstat(m.path); err != nil || !os.SameFile(opened, current) {
		return errBusy // a prune has just replaced it
	}
	return use(file)
}

// catchUp appends records until the file has the one numbered wanted.
func (m *Mirror) catchUp(ctx context.Context, file *os.File, wanted int64) error {
	var buf []byte
	var end int64
	for last, more := int64(-1), true; more; {
		buf, more = buf[:0], false
		err := m.store.View(ctx, func(r store.Reader) (err error) {
			// The store may have been replaced since it was opened.
			ledger, err := r.Ledger()
			if err != nil {
				return err
			}
			m.storeID = ledger.ID
			if last < 0 {
				last, end, err = m.mend(r, file)
				if err != nil || last >= wanted {
					return err
				}
			}
			return r.Records(store.Query{After: last, Through: store.Forever, Limit: pageLength}, func(record *store.Record) error {
				buf, last, more = chain.AppendLine(buf, record, m.storeID), record.Seq, record.Seq < wanted
				return nil
			})
		})
		if err == nil && len(buf) > 0 {
			end, err = appendWhole(file, end, buf)
		}
		if errors.Is(err, errTruncated) {
			last, more = -1, true
		} else if err != nil {
			return err
		}
	}
	return nil
}

// appendWhole adds lines to a file that ended at end, and returns the new end.
// It takes back a write that fails part-way, since on a full disk there would be
// no room to set a torn line aside. It also takes back one that follows a
// truncation: a log rotator takes no lock, and mend would not see the gap.
func appendWhole(file *os.File, end int64, lines []byte) (int64, error) {
	written, err := file.Write(lines)
	if written == 0 {
		return end, err
	}
	newEnd, seekErr := file.Seek(0, io.SeekCurrent)
	if seekErr != nil {
		return end, errors.Join(err, seekErr)
	}
	start := newEnd - int64(written)
	if err == nil && start >= end {
		return newEnd, nil
	}
	if undoErr := shorten(file, start); err != nil || undoErr != nil {
		return end, errors.Join(err, undoErr)
	}
	return end, errTruncated
}
