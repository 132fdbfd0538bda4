package mirror

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/private"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Ahead calls each, last first, for the lines of the mirror at path whose
// records the store once had and has no more. r must not have taken its
// snapshot yet. A missing mirror has no such lines.
func Ahead(path string, r store.Reader, each func(line []byte) error) error {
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
	last, err := r.LastSeq()
	if err != nil {
		return err
	}
	var ours []byte
	for end := info.Size(); end > 0; {
		line, err := lineBefore(file, end)
		if errors.Is(err, io.EOF) {
			return nil // another process has just mended it
		}
		if err != nil {
			return err
		}
		end -= int64(len(line))
		if !bytes.HasSuffix(line, []byte("\n")) {
			continue // torn, or still being written
		}
		seq, _, ok := chain.Locate(line)
		if !ok {
			continue // a damaged line says nothing of those before it
		}
		if seq <= last {
			return nil
		}
		if ours == nil {
			ledger, err := r.Ledger()
			if err != nil {
				return err
			}
			ours = signature(ledger.ID)
		}
		if !bytes.Contains(line, ours) {
			return nil
		}
		if err := each(line); err != nil {
			return err
		}
	}
	return nil
}

// signature is what each line of a store's mirror holds.
func signature(storeID string) []byte { return []byte(`"store":"` + storeID + `"`) }
