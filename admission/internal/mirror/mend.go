package mirror

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/private"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

const asideInfix = ".aside-"

// mend returns the number and the end of the last line that the store vouches
// for. Whatever follows that line is moved to a file of its own: after a power
// cut the mirror may be torn, or have records that the database lost.
func (m *Mirror) mend(r store.Reader, file *os.File) (last, end int64, err error) {
	info, err := file.Stat()
	if err != nil {
		return 0, 0, err
	}
	end = info.Size()
	for end > 0 {
		line, err := lineBefore(file, end)
		if err != nil {
			return 0, 0, err
		}
		last, err = m.vouch(r, line)
		if err != nil {
			return 0, 0, err
		}
		if last > 0 {
			break
		}
		if end == info.Size() {
			if err := m.checkOurs(file); err != nil {
				return 0, 0, err
			}
		}
		end -= int64(len(line))
	}
	if end == info.Size() {
		return last, end, nil
	}
	return last, end, m.setAside(file, end, info.Size())
}

// maxLine is far more than the longest record. Longer lines are read in pieces.
const maxLine = 64 << 20

// lineBefore returns the line that ends at end, with its newline if it has one.
func lineBefore(file *os.File, end int64) ([]byte, error) {
	for size := int64(2048); ; size *= 8 {
		buf := make([]byte, min(size, end, maxLine))
		if _, err := file.ReadAt(buf, end-int64(len(buf))); err != nil {
			return nil, err
		}
		if i := bytes.LastIndexByte(buf[:len(buf)-1], '\n'); i >= 0 || size >= min(end, maxLine) {
			return buf[i+1:], nil
		}
	}
}

// vouch returns the number of line if the store has that very record, or has
// pruned it, and otherwise 0.
func (m *Mirror) vouch(r store.Reader, line []byte) (int64, error) {
	seq, root, ok := chain.Locate(line)
	if !ok || !bytes.HasSuffix(line, []byte("\n")) {
		return 0, nil
	}
	same := false
	err := r.Records(store.Query{After: seq - 1, Through: seq}, func(record *store.Record) error {
		same = bytes.Equal(line, chain.AppendLine(nil, record, m.storeID))
		return nil
	})
	if err == nil && !same {
		same, err = pruned(r, seq, root)
	}
	if !same {
		return 0, err
	}
	return seq, err
}

func pruned(r store.Reader, seq int64, chain string) (bool, error) {
	root, err := r.Run(chain)
	return root != nil && 0 < seq && seq <= root.Pruned.Seq, err
}

func (m *Mirror) setAside(file *os.File, from, to int64) error {
	path := m.path + asideInfix + time.Now().UTC().Format("20060102T150405.000000")
	aside, err := private.Open(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	_, err = io.Copy(aside, io.NewSectionReader(file, from, to-from))
	if err := errors.Join(err, aside.Sync(), aside.Close()); err != nil {
		os.Remove(path)
		return fmt.Errorf("cannot set aside the mirror's damaged end: %w", err)
	}
	return shorten(file, from)
}

// shorten cuts the file to size. If a log rotator has cut it further meanwhile,
// Truncate alone would fill it up with zeros.
func shorten(file *os.File, size int64) error {
	info, err := file.Stat()
	if err != nil || info.Size() <= size {
		return err
	}
	return file.Truncate(size)
}
