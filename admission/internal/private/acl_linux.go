package private

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// checkACL has nothing to check on Linux, where the group's bits of a mode cap every entry of a list.
func checkACL(string) error { return nil }

// listsOtherWriters reports whether a folder's access control list names someone else who may write to it.
func listsOtherWriters(folder string) bool {
	const header, entrySize, namedUser, namedGroup, write = 4, 8, 0x02, 0x08, 2
	list := make([]byte, 4096)
	size, err := unix.Getxattr(folder, "system.posix_acl_access", list)
	if err != nil || size < header {
		return !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.ENOTSUP)
	}
	for entry := range slices.Chunk(list[header:size], entrySize) {
		tag, rights, id := binary.LittleEndian.Uint16(entry), binary.LittleEndian.Uint16(entry[2:]), binary.LittleEndian.Uint32(entry[4:])
		if rights&write != 0 && (tag == namedUser && id != 0 && int(id) != os.Geteuid() || tag == namedGroup && !isOwnGroup(id)) {
			return true
		}
	}
	return false
}
