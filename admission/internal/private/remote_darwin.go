package private

import "golang.org/x/sys/unix"

// networkFileSystem names the one that dir is on, if it is on one.
func networkFileSystem(dir string) string {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil {
		return ""
	}
	switch name := unix.ByteSliceToString(fs.Fstypename[:]); name {
	case "nfs", "smbfs", "afpfs", "webdav":
		return name
	}
	return ""
}
