package mirror

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// numbered is a store of records that differ only in their numbers.
type numbered struct {
	store.Store
	store.Reader
	last      int64
	afterView func()
}

func (s *numbered) View(_ context.Context, read func(store.Reader) error) error {
	err := read(s)
	if after := s.afterView; after != nil {
		s.afterView = nil
		after()
	}
	return err
}

func (*numbered) Ledger() (*store.Ledger, error) { return &store.Ledger{ID: "numbered"}, nil }

func (*numbered) Run(string) (*store.Run, error) { return nil, nil }

func (s *numbered) Records(q store.Query, each func(*store.Record) error) error {
	for seq := q.After + 1; seq <= min(s.last, q.Through); seq++ {
		if err := each(&store.Record{Seq: seq, Chain: "a"}); err != nil {
			return err
		}
	}
	return nil
}

// A log rotator truncates the file without taking its lock.
func TestTruncationJustBeforeAWrite(t *testing.T) {
	for name, size := range map[string]int64{"to nothing": 0, "in the first line": 50, "in a later line": 500} {
		t.Run(name, func(t *testing.T) {
			path, s := filepath.Join(t.TempDir(), "events.jsonl"), &numbered{last: 10}
			m, err := Open(t.Context(), path, s)
			if err != nil {
				t.Fatal(err)
			}
			catchUp := func() {
				if err := m.locked(0, func(file *os.File) error { return m.catchUp(t.Context(), file, s.last) }); err != nil {
					t.Fatal(err)
				}
			}
			catchUp()
			s.last, s.afterView = 12, func() {
				if err := os.Truncate(path, size); err != nil {
					t.Error(err)
				}
			}
			catchUp()
			if matched, err := m.Compare(t.Context()); err != nil || matched != s.last {
				t.Errorf("the mirror has %d of %d records: %v", matched, s.last, err)
			}
		})
	}
}
