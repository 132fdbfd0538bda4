// Package registry is the per-user folder through which deadbolt's processes
// find each other: a record of each live tree, and its supervisor's sockets.
//
// The folder's path is fixed. It depends on no store, so that a stop works when
// the store does not, and on no variable, because agents strip the environment
// of the tools that they start.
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
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A folder is trusted only if it has exactly this owner and mode.
type folder struct {
	path  string
	owner int
	mode  fs.FileMode
}

// A root is where the folders are.
type root string

// The spare root is for a host whose /tmp cannot be written to, such as a container with a
// read-only root. Nothing is read from it elsewhere, since a confined job may write there.
const usualRoot, spareRoot root = "/tmp", "/dev/shm"

// UsesSpare reports whether this process's runs are entered under the spare root.
var UsesSpare = sync.OnceValue(func() bool {
	writable := func(path string) bool { return unix.Access(path, unix.W_OK) == nil }
	return !writable(string(usualRoot)) && !writable(usualRoot.private().path) && writable(string(spareRoot))
})

// roots returns those in which this process looks.
func roots() []root {
	if UsesSpare() {
		return []root{usualRoot, spareRoot}
	}
	return []root{usualRoot}
}

func (e Entry) root() root {
	if e.Spare && UsesSpare() {
		return spareRoot
	}
	return usualRoot
}

// private is this user's folder.
func (r root) private() folder { return r.folderOf(os.Geteuid()) }

func (r root) folderOf(uid int) folder {
	return folder{string(r) + "/deadbolt-" + strconv.Itoa(uid), uid, 0o700}
}

// lent holds the sockets of the runs that root starts as other users. Each
// socket is open to its one user.
func (r root) lent() folder { return folder{string(r) + "/deadbolt-0-users", 0, 0o711} }

// Folders returns those that a job of the given user must not change.
func Folders(uid int) (paths []string) {
	for _, r := range roots() {
		paths = append(paths, r.private().path, r.folderOf(uid).path, r.lent().path)
	}
	return paths
}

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
	f := Entry{Spare: true}.root().private()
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
