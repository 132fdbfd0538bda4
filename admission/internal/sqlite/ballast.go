package sqlite

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// ballastSize is room in the log for about twenty stops.
const ballastSize = 256 << 10

// ballast is a file that holds disk space back, so that a kill, the end of a run
// and a prune can be committed on a full disk. Routine changes are refused until
// it is whole again, or they would use that space up. Only the holder of the
// write lock changes it.
type ballast struct{ file *os.File }

func (b ballast) release() error { return b.file.Truncate(0) }

// restore makes the ballast whole. It fails only if the disk has no room for that.
func (b ballast) restore() error {
	info, err := b.file.Stat()
	if err == nil && info.Size() >= ballastSize {
		return nil
	}
	filling := make([]byte, ballastSize)
	rand.Read(filling) // a file system that compresses would keep no room for zeros
	_, err = b.file.WriteAt(filling, 0)
	if !store.IsFull(err) {
		return nil
	}
	return errors.Join(fmt.Errorf("%w; free some space, as 'deadbolt prune' does", err), b.release())
}
