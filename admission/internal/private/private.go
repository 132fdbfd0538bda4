// Package private checks that the store's files are out of other users' reach.
// It refuses what is not, and repairs nothing.
package private

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Resolve returns an absolute path with the symbolic links in its folder
// followed, as far as the folder exists, and in the file system's own spelling.
func Resolve(path string) string {
	if runtime.GOOS == "darwin" {
		return respell(followLinks(path), os.Lstat)
	}
	return followLinks(path)
}

func followLinks(path string) string {
	dir, rest := filepath.Dir(path), filepath.Base(path)
	for {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			return filepath.Join(resolved, rest)
		}
		if dir == filepath.Dir(dir) {
			return path
		}
		dir, rest = filepath.Dir(dir), filepath.Join(filepath.Base(dir), rest)
	}
}

// Prepare makes the folders of a database and its mirror if they are missing,
// checks them and the files that exist, and returns both paths resolved.
// companions are the suffixes of the files that belong to the database.
func Prepare(db, mirror string, companions ...string) (string, string, error) {
	folder, err := prepareFolder(filepath.Dir(db))
	if err != nil {
		return "", "", err
	}
	// Each host would have an index of the log to itself, and miss the others' kills.
	if kind := networkFileSystem(folder); kind != "" {
		return "", "", fmt.Errorf("the store's folder %s is on %s, where SQLite can lose commits; set DEADBOLT_DB and DEADBOLT_EVENTS to "+
			"paths on a local disk, or use PostgreSQL", folder, kind)
	}
	mirrorFolder := folder
	if filepath.Dir(mirror) != filepath.Dir(db) {
		mirrorFolder, err = prepareFolder(filepath.Dir(mirror))
		if err != nil {
			return "", "", err
		}
	}
	db, mirror = filepath.Join(folder, filepath.Base(db)), filepath.Join(mirrorFolder, filepath.Base(mirror))
	files := []string{db}
	for _, suffix := range companions {
		files = append(files, db+suffix)
	}
	for _, file := range files {
		// Many file systems ignore case, and the files may not exist yet.
		if strings.EqualFold(filepath.Base(file), filepath.Base(mirror)) && sameFile(folder, mirrorFolder) {
			return "", "", fmt.Errorf("the mirror %s is one of the database's own files; set DEADBOLT_EVENTS to another path", mirror)
		}
	}
	for _, file := range append(files, mirror) {
		_, err := Stat(file)
		if err == nil {
			err = checkACL(file)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", "", err
		}
	}
	return db, mirror, nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// prepareFolder makes a missing folder only where it would be accepted, so that a
// refusal leaves nothing of this user's in another's way.
func prepareFolder(dir string) (string, error) {
	if nearest := nearestExisting(dir); nearest != dir {
		if _, err := checkAncestry(nearest); err != nil {
			return "", err
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", fmt.Errorf("cannot make the store's folder: %w", err)
	}
	return checkFolder(dir)
}

func nearestExisting(dir string) string {
	for unix.Access(dir, unix.F_OK) == unix.ENOENT && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return dir
}

// CheckNewFolder returns the error that Prepare would for a folder, and makes nothing.
func CheckNewFolder(dir string) error {
	nearest, check := nearestExisting(dir), checkAncestry
	if nearest == dir {
		check = checkFolder
	}
	if _, err := check(nearest); err != nil {
		return err
	}
	if err := unix.Access(nearest+"/.", unix.W_OK); err != nil {
		return fmt.Errorf("cannot make the store in %s: %w", nearest, err)
	}
	return nil
}

// checkFolder checks and resolves the store's own folder.
func checkFolder(dir string) (string, error) {
	st, err := statFolder(dir)
	switch {
	case err != nil:
		return "", err
	case int(st.Uid) != os.Geteuid():
		return "", fmt.Errorf("the store's folder %s belongs to user %d, not to you; keep the store in a folder of your own", dir, st.Uid)
	case othersCanWrite(dir, &st):
		return "", fmt.Errorf("others can write to the store's folder %s (mode %04o); keep the store in a folder of mode 0700",
			dir, st.Mode&0o7777)
	}
	resolved, err := checkAncestry(dir)
	if err != nil {
		return "", err
	}
	return resolved, checkACL(resolved)
}

// checkAncestry resolves dir, and refuses it if another user could replace what
// is in it: by owning a folder on the way there, or by writing to one.
func checkAncestry(dir string) (string, error) {
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return "", err
	}
	// In a user namespace, root's folders can seem to be nobody's.
	top, err := statFolder("/")
	if err != nil {
		return "", err
	}
	for _, path := range slices.Compact([]string{resolved, dir}) {
		for folder, below := path, ""; folder != below; folder, below = filepath.Dir(folder), folder {
			st, err := statFolder(folder)
			switch {
			case err != nil:
				return "", err
			case st.Uid != 0 && st.Uid != top.Uid && int(st.Uid) != os.Geteuid():
				return "", fmt.Errorf("%s belongs to user %d, who could replace the store below it; "+
					"set HOME, or DEADBOLT_DB and DEADBOLT_EVENTS, to a place of your own, as 'sudo -H' does", folder, st.Uid)
			case path == resolved && st.Mode&unix.S_ISVTX == 0 && othersCanWrite(folder, &st) && !sameFile(folder, os.Getenv(trustVariable)):
				return "", fmt.Errorf("others can write to %s (mode %04o), and so could replace the store below it; "+
					"use 'chmod go-w' or move the store, or if you trust them all, as on a container's volume, set %s to that folder",
					folder, st.Mode&0o7777, trustVariable)
			}
		}
	}
	return resolved, nil
}

func statFolder(dir string) (st unix.Stat_t, err error) {
	if err := unix.Stat(dir, &st); err != nil {
		return st, &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	return st, nil
}

// Stat describes a file, and returns an error if it is not a plain file that
// only this user can use.
func Stat(path string) (st unix.Stat_t, err error) {
	if err := unix.Lstat(path, &st); err != nil {
		return st, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return st, check(path, &st)
}

func check(path string, st *unix.Stat_t) error {
	switch {
	case st.Mode&unix.S_IFMT == unix.S_IFLNK:
		return fmt.Errorf("%s is a symbolic link; give the path of the file itself", path)
	case st.Mode&unix.S_IFMT != unix.S_IFREG:
		return fmt.Errorf("%s is not a regular file; choose another path", path)
	case st.Nlink > 1:
		return fmt.Errorf("%s has %d hard links; remove the others", path, st.Nlink)
	case int(st.Uid) != os.Geteuid():
		return fmt.Errorf("%s belongs to user %d, not to you; use a store of your own", path, st.Uid)
	case st.Mode&0o7777 != 0o600:
		return fmt.Errorf("%s has mode %04o; if you trust what it holds, use 'chmod 600'", path, st.Mode&0o7777)
	}
	return nil
}

// Open opens a private file, with mode 0600 if flag creates it.
func Open(path string, flag int) (*os.File, error) {
	// O_NONBLOCK keeps a FIFO at the path from blocking the open.
	fd, err := unix.Open(path, flag|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	var st unix.Stat_t
	err = errors.Join(unix.Fstat(fd, &st), unix.SetNonblock(fd, false))
	if err == nil {
		err = check(path, &st)
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

// SyncFolder makes a folder's entries outlast a power cut.
func SyncFolder(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
