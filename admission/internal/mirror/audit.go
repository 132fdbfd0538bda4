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

// Snapshot is the mirror as far as it went at one moment.
type Snapshot struct {
	file  *os.File
	lines *bufio.Scanner
}

// Snapshot opens the mirror. One that is missing is merely far behind.
func (m *Mirror) Snapshot() (*Snapshot, error) {
	file, err := private.Open(m.path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return &Snapshot{lines: scanLines(strings.NewReader(""))}, nil
	}
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Snapshot{file, scanLines(io.LimitReader(file, info.Size()))}, nil
}

// Close releases the file.
func (s *Snapshot) Close() {
	if s.file != nil {
		s.file.Close()
	}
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

// Compare checks that the lines are the store's first records, and counts them.
// Lines of pruned records may remain, and the last line may be half written.
func (s *Snapshot) Compare(ctx context.Context, r store.Reader) (matched int64, err error) {
	ledger, err := r.Ledger()
	if err != nil {
		return 0, err
	}
	var want []byte
	number := 0
	// expect reads on to the next line that is not pruned, which must be want.
	expect := func(seq int64) error {
		for s.lines.Scan() {
			line := s.lines.Bytes()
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
				return s.mismatch(number, found, seq)
			}
		}
		if errors.Is(s.lines.Err(), bufio.ErrTooLong) {
			return s.mismatch(number+1, 0, seq)
		}
		return errors.Join(s.lines.Err(), io.EOF)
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
		err = s.lines.Err()
	}
	return matched, err
}

func (s *Snapshot) mismatch(number int, found, wanted int64) error {
	where := fmt.Sprintf("line %d of the mirror %s", number, s.file.Name())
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
