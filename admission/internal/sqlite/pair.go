package sqlite

import (
	"bytes"
	"encoding/binary"
	"fmt"

	lib "modernc.org/sqlite/lib"
)

// The sizes of the headers in the log.
const logHeader, frameHeader = 32, 24

// checkPair returns an error if the database is older than its log, as when it
// was restored alone. SQLite lays a log over whatever database is beside it, and
// the changes between the two would be lost unnoticed. Databases in use only grow, so
// the sign is that the page after the file's last is needed and not in the log.
func (f *files) checkPair(c *conn) error {
	_, copied, _ := c.checkpoint(lib.SQLITE_CHECKPOINT_NOOP) // only says where to look first
	// While the snapshot is held, no page that it needs leaves the log.
	if err := c.exec("BEGIN"); err != nil {
		return err
	}
	defer c.rollback()
	pages, err := c.integer("PRAGMA page_count")
	if err != nil {
		return err
	}
	info, err := f.db.file.Stat()
	if err != nil {
		return err
	}
	const lockPage = 1<<30/pageSize + 1 // SQLite never writes it
	next := info.Size()/pageSize + 1
	if next > pages || next == lockPage || f.logHas(next, max(copied, 0)) || f.logHas(next, 0) {
		return nil
	}
	return fmt.Errorf("%s is older than %s, or was cut short; restore the store's whole folder", f.path, f.paths[1])
}

// logHas searches the log from a frame on. A new page is usually within a few
// frames of the last that was copied, as pages are added all the time.
func (f *files) logHas(page int64, from int) bool {
	var head [logHeader]byte
	var frame [frameHeader]byte
	_, err := f.log.ReadAt(head[:], 0)
	for at := logHeader + int64(from)*(frameHeader+pageSize); err == nil; at += frameHeader + pageSize {
		_, err = f.log.ReadAt(frame[:], at)
		// Frames with another salt are left from before the log started over.
		if err != nil || !bytes.Equal(frame[8:16], head[16:24]) {
			break
		}
		if int64(binary.BigEndian.Uint32(frame[:])) == page {
			return true
		}
	}
	return false
}
