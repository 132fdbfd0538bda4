package private

import (
	"fmt"
	"io/fs"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

func checkACL(path string) error {
	name, err := unix.BytePtrFromString(path)
	if err != nil {
		return err
	}
	request := unix.Attrlist{Bitmapcount: unix.ATTR_BIT_MAP_COUNT, Commonattr: unix.ATTR_CMN_EXTENDED_SECURITY}
	var reply [4096]byte // a list has at most 128 entries
	_, _, errno := syscall.Syscall6(syscall.SYS_GETATTRLIST, uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(&request)),
		uintptr(unsafe.Pointer(&reply)), unsafe.Sizeof(reply), unix.FSOPT_NOFOLLOW, 0)
	switch {
	case errno == unix.ENOTSUP:
		return nil
	case errno != 0:
		return &fs.PathError{Op: "read the access control list of", Path: path, Err: errno}
	case allowsAnyone(reply[:]):
		return fmt.Errorf("%s has an access control list that lets others in; remove it with 'chmod -N'", path)
	}
	return nil
}

// listsOtherWriters is false, as a list here is apart from the mode.
func listsOtherWriters(string) bool { return false }
