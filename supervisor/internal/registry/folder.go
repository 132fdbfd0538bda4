// Package registry is the per-user folder through which deadbolt's processes
// find each other: a record of each live tree, and its supervisor's sockets.
//
// The folder's path is fixed. It depends on no store, so that a stop works when
// the store does not, and on no variable, because agents strip the environment
// of the tools that they start. It has no fallback, because every confined job
// must have been kept out of it, and they all write to /dev/shm.
//
// Its files are a convenience, and their absence proves nothing. A supervisor
// makes them again, and is found and reached without them.
package registry

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// A folder is trusted only if it has exactly this owner and mode.
type folder struct {
	path  string
	owner int
	mode  fs.FileMode
}

// private is this user's folder.
func private() folder { return folderOf(os.Geteuid()) }

func folderOf(uid int) folder { return folder{"/tmp/deadbolt-" + strconv.Itoa(uid), uid, 0o700} }

// lent holds the sockets of the runs that root starts as other users. Each
// socket is open to its one user.
func lent() folder { return folder{"/tmp/deadbolt-0-users", 0, 0o711} }

// Folders returns those that a job of the given user must not change.
func Folders(uid int) []string { return []string{private().path, folderOf(uid).path, lent().path} }

// explain adds the remedy to a failure to write in a folder.
func (f folder) explain(err error) error {
	var remedy string
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ENOSPC, syscall.EDQUOT:
		remedy = "free some space in " + filepath.Dir(f.path)
	case syscall.EROFS, syscall.EACCES, syscall.ENOENT:
		remedy = "make /tmp writable, as 'docker run --tmpfs /tmp' or an emptyDir volume does"
	default:
		return err
	}
	return fmt.Errorf("runs cannot be entered in %s, where a kill finds them: %w; %s", f.path, errno, remedy)
}

// Path returns this user's folder, making it if need be.
func Path() (string, error) {
	f := private()
	return f.path, f.explain(f.make())
}

// Check is [Path], but also makes sure that an entry could be written.
func Check() (string, error) {
	path, err := Path()
	if err != nil {
		return path, err
	}
	probe, err := os.CreateTemp(path, "probe-")
	if err == nil {
		_, err = probe.WriteString("\n")
		err = errors.Join(err, probe.Close(), os.Remove(probe.Name()))
	}
	return path, folder{path: path}.explain(err)
}

// check returns an error that is fs.ErrNotExist if there is no folder yet.
func (f folder) check() error {
	info, err := os.Lstat(f.path)
	if err != nil {
		return err
	}
	if !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != f.owner || info.Mode().Perm()&^f.mode != 0 {
		return fmt.Errorf("%s is not a folder of mode %#o that belongs to user %d: have its owner remove it", f.path, f.mode, f.owner)
	}
	return nil
}

func (f folder) make() error {
	err := f.check()
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Mkdir(f.path, f.mode); err == nil {
		return os.Chmod(f.path, f.mode) // whatever the umask
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	return f.check()
}

// pin makes the folder and keeps it from being aged out: systemd-tmpfiles
// skips a folder that is locked. Closing the result lets go.
func (f folder) pin() (*os.File, error) {
	if err := f.make(); err != nil {
		return nil, err
	}
	dir, err := os.Open(f.path)
	if err == nil {
		_ = syscall.Flock(int(dir.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) // only a courtesy to cleaners
	}
	return dir, err
}
