package agents

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// The folders of a stand-in home that are real, because our extension is inside
// them. Everything else is a link to the user's own.
const (
	geminiDir     = ".gemini"
	extensionsDir = ".gemini/extensions"
)

// standIn fills scratch with links to whatever home holds.
func standIn(scratch, home string) error {
	for _, dir := range []string{".", geminiDir, extensionsDir} {
		entries, err := os.ReadDir(filepath.Join(home, dir))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			name := filepath.Join(dir, entry.Name())
			if name == geminiDir || name == extensionsDir {
				continue
			}
			if err := os.Symlink(filepath.Join(home, name), filepath.Join(scratch, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// saveBackWord names SaveBack in [Plan.Finally].
const saveBackWord = "save-back"

// SaveBack copies to home what the agent saved in its stand-in, [Plan.Scratch].
// A write through a link is there already, but a new file is not, and neither
// is one saved by renaming over its link, as logins and settings are. Of two
// versions the newer stays, as it would have without a stand-in. Nothing in
// home is removed.
func SaveBack(scratch, home string) error {
	ours := filepath.Join(extensionsDir, filepath.Base(scratch))
	var failures error
	err := fs.WalkDir(os.DirFS(scratch), ".", func(name string, entry fs.DirEntry, err error) error {
		from, to := filepath.Join(scratch, name), filepath.Join(home, name)
		switch {
		case err != nil:
		case name == ours:
			return fs.SkipDir
		case entry.Type().IsRegular():
			err = saveFile(from, to)
		case entry.Type() == fs.ModeSymlink:
			err = saveLink(from, to, scratch, home)
		}
		failures = errors.Join(failures, err) // one failure must not cost the other files
		return nil
	})
	return errors.Join(err, failures)
}

func saveFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if present, err := os.Stat(to); err == nil && present.ModTime().After(info.ModTime()) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(to), ".deadbolt-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = io.Copy(draft, source)
	err = errors.Join(err, draft.Chmod(info.Mode().Perm()), draft.Close(), os.Chtimes(draft.Name(), time.Time{}, info.ModTime()))
	if err != nil {
		return err
	}
	return os.Rename(draft.Name(), to)
}

// saveLink copies a link that the agent made, as when it installs an extension.
func saveLink(from, to, scratch, home string) error {
	target, err := os.Readlink(from)
	if err != nil || target == to {
		return err // one of ours
	}
	if rest, ok := strings.CutPrefix(target, scratch+"/"); ok {
		target = filepath.Join(home, rest)
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	if err := os.Symlink(target, to); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
