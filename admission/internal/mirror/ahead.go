package mirror

import (
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Ahead calls each, last first, for the lines of the mirror at path whose
// records the store once had and has no more. r must not have taken its
// snapshot yet. A missing mirror has no such lines.
func Ahead(path string, r store.Reader, each func(line []byte) error) error {
	return readExisting(path, func(file *os.File, size int64) error { return ahead(file, size, r, each) })
}

func ahead(file *os.File, size int64, r store.Reader, each func(line []byte) error) error {
	last, err := r.LastSeq()
	if err != nil {
		return err
	}
	for end := size; end > 0; {
		line, err := lineBefore(file, end)
		if errors.Is(err, io.EOF) {
			return nil // another process has just mended it
		}
		if err != nil {
			return err
		}
		end -= int64(len(line))
		seq, _, ok := chain.Locate(line)
		if !ok || !bytes.HasSuffix(line, []byte("\n")) {
			continue // a line that is damaged, torn or still being written says nothing of those before it
		}
		if seq <= last {
			return nil
		}
		ledger, err := r.Ledger()
		if err != nil || !bytes.Contains(line, signature(ledger.ID)) {
			return err
		}
		if err := each(line); err != nil {
			return err
		}
	}
	return nil
}

// signature is what each line of a store's mirror holds.
func signature(storeID string) []byte { return []byte(`"store":"` + storeID + `"`) }
