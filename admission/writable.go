package admission

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// CheckWritable returns ErrUnavailable if a decision could not be recorded now,
// as when the store is locked or its disk is full. It leaves no record.
func (o Operator) CheckWritable(ctx context.Context) error {
	err := o.gate.update(ctx, store.Routine, func(t *txn) error {
		_, err := t.ledger() // which is written back
		return err
	})
	if err != nil || o.gate.paths.Shared() {
		return err
	}
	// That commit may have found room in a file that cannot grow.
	for _, path := range []string{o.gate.paths.DB, o.gate.paths.Events} {
		if err := checkRoom(filepath.Dir(path)); err != nil {
			return unavailable(fmt.Errorf("%s cannot grow: %w; free some space, as 'deadbolt prune' does", path, err))
		}
	}
	return nil
}

// checkRoom writes a file, as the free space alone says nothing of a quota.
func checkRoom(dir string) error {
	const enough = 64 << 10
	probe, err := os.CreateTemp(dir, ".probe-")
	if err != nil {
		return err
	}
	defer os.Remove(probe.Name())
	_, err = io.CopyN(probe, rand.Reader, enough)
	return errors.Join(err, probe.Close())
}
