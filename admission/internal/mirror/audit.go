package mirror

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/private"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Mismatch is a line of the mirror that is not what the store says.
type Mismatch string

func (m Mismatch) Error() string { return string(m) }

// Compare checks that the mirror's lines are the store's first records, and counts
// them. A mirror that is missing is merely far behind.
func (m *Mirror) Compare(ctx context.Context) (matched int64, err error) {
	// The mirror is measured first, so that all of it is in the store's snapshot.
	err = readExisting(m.path, func(file *os.File, size int64) error {
		return m.store.View(ctx, func(r store.Reader) (err error) {
			matched, err = m.compare(ctx, scanLines(io.LimitReader(file, size)), r)
			return err
		})
	})
	return matched, err
}

// readExisting calls read with the file at path and its size, unless it is missing or empty.
func readExisting(path string, read func(file *os.File, size int64) error) error {
	file, err := private.Open(path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	return read(file, info.Size())
}

// scanLines splits r into lines that keep their newlines.
func scanLines(r io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 256<<10), maxLine)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if i := bytes.IndexByte(data, '\n'); i >= 0 {
			return i + 1, data[:i+1], nil
		}
		if atEOF && len(data) > 0 {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	return lines
}

// compare lets lines of pruned records remain, and the last line be half written.
func (m *Mirror) compare(ctx context.Context, lines *bufio.Scanner, r store.Reader) (matched int64, err error) {
	ledger, err := r.Ledger()
	if err != nil {
		return 0, err
	}
	var want []byte
	number := 0
	// expect reads on to the next line that is not pruned, which must be want.
	expect := func(seq int64) error {
		for lines.Scan() {
			line := lines.Bytes()
			number++
			if bytes.Equal(line, want) {
				matched++
				return ctx.Err()
			}
			if bytes.HasPrefix(want, line) {
				break
			}
			found, chain, _ := chain.Locate(line)
			if gone, err := pruned(r, found, chain); err != nil {
				return err
			} else if !gone {
				return m.mismatch(number, found, seq)
			}
		}
		if errors.Is(lines.Err(), bufio.ErrTooLong) {
			return m.mismatch(number+1, 0, seq)
		}
		return errors.Join(lines.Err(), io.EOF)
	}
	err = r.Records(store.Query{Through: store.Forever}, func(record *store.Record) error {
		want = chain.AppendLine(want[:0], record, ledger.ID)
		return expect(record.Seq)
	})
	if err == nil {
		want = nil
		err = expect(0)
	}
	if errors.Is(err, io.EOF) {
		err = lines.Err()
	}
	return matched, err
}

func (m *Mirror) mismatch(number int, found, wanted int64) error {
	where := fmt.Sprintf("line %d of the mirror %s", number, m.path)
	switch {
	case found == 0:
		return Mismatch(where + " is not a record")
	case wanted == 0:
		return Mismatch(fmt.Sprintf("%s has record %d after the store's last: "+
			"it was added there, or the store lost it to a power cut or an edit", where, found))
	case found == wanted:
		return Mismatch(fmt.Sprintf("%s differs from the store's record %d: one of them was edited", where, found))
	}
	return Mismatch(fmt.Sprintf("%s has record %d where record %d belongs: a record was removed or moved", where, found, wanted))
}

// SetAside lists the files that hold former ends of the mirror.
func (m *Mirror) SetAside() (paths []string) {
	dir, name := filepath.Split(m.path)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), name+asideInfix) {
			paths = append(paths, dir+entry.Name())
		}
	}
	return paths
}
