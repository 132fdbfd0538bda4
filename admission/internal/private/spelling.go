package private

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// respell gives each part of a path that exists the name under which its folder lists
// that file. macOS finds a file under other cases and Unicode forms of its name too.
func respell(path string, lstat func(string) (fs.FileInfo, error)) string {
	if path == filepath.Dir(path) {
		return path
	}
	dir, name := respell(filepath.Dir(path), lstat), filepath.Base(path)
	entries, _ := os.ReadDir(dir) // in one that cannot be listed, the name stays
	file, err := lstat(filepath.Join(dir, name))
	if err != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name }) {
		return filepath.Join(dir, name)
	}
	for _, entry := range entries {
		listed, err := entry.Info()
		if err == nil && os.SameFile(listed, file) {
			name = entry.Name()
		}
	}
	return filepath.Join(dir, name)
}
