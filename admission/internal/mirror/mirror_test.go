package mirror

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// numbered is a store of records that differ only in their numbers.
type numbered struct {
	store.Store
	store.Reader
	last      int64
	afterView func()
	onRecords func()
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
	if s.onRecords != nil {
		s.onRecords()
	}
	for seq := q.After + 1; seq <= min(s.last, q.Through); seq++ {
		if err := each(&store.Record{Seq: seq, Chain: "a"}); err != nil {
			return err
		}
	}
	return nil
}

// filled returns a mirror that has all ten records of its store.
func filled(t *testing.T) (*Mirror, *numbered) {
	s := &numbered{last: 10}
	m, err := Open(t.Context(), filepath.Join(t.TempDir(), "events.jsonl"), s)
	if err != nil {
		t.Fatal(err)
	}
	catchUp(t, m, s)
	return m, s
}

// catchUp also checks that the mirror then equals its store.
func catchUp(t *testing.T, m *Mirror, s *numbered) {
	t.Helper()
	if err := m.locked(0, func(file *os.File) error { return m.catchUp(t.Context(), file, s.last) }); err != nil {
		t.Fatal(err)
	}
	if matched, err := m.Compare(t.Context()); err != nil || matched != s.last {
		t.Errorf("the mirror has %d of %d records: %v", matched, s.last, err)
	}
}

// truncate acts as a log rotator, which does not take the file's lock.
func truncate(t *testing.T, m *Mirror, size int64) {
	if err := os.Truncate(m.path, size); err != nil {
		t.Error(err)
	}
}

func TestTruncationJustBeforeAWrite(t *testing.T) {
	for name, size := range map[string]int64{"to nothing": 0, "in the first line": 50, "in a later line": 500} {
		t.Run(name, func(t *testing.T) {
			m, s := filled(t)
			s.last, s.afterView = 12, func() { truncate(t, m, size) }
			catchUp(t, m, s)
		})
	}
}

// Cutting the damage off must not fill what the rotator has removed with zeros.
func TestTruncationWhileDamageIsSetAside(t *testing.T) {
	m, s := filled(t)
	if err := m.locked(0, func(file *os.File) error { _, err := file.WriteString("torn"); return err }); err != nil {
		t.Fatal(err)
	}
	s.last, s.onRecords = 12, sync.OnceFunc(func() { truncate(t, m, 0) })
	catchUp(t, m, s)
}
