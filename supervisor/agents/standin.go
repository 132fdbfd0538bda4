package agents

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A writer makes every change that a sync needs. A dry one fails instead.
type writer struct{ dry bool }

var errUnsynced = errors.New("a change is needed")

func (w writer) change(act func() error) error {
	if w.dry {
		return errUnsynced
	}
	return act()
}

// keep sees to it that a file holds text.
func (w writer) keep(path, text string) error {
	if readSmall(path) == text {
		return nil
	}
	return w.change(func() error { return replace(path, strings.NewReader(text), 0o600) })
}

// A standIn is a folder that links to all that the user's home holds, so that an
// agent finds its logins and sessions there, and our hook beside them. Its lists
// hold paths relative to both.
type standIn struct {
	writer
	dir, home string
	// ours are neither linked nor saved back. The folders above them are real ones.
	ours []string
	// expected are linked even while the home lacks them, as the job may yet write them there.
	expected []string
}

// sync brings both sides up to date below name. A write through a link is in the home
// already, but a new file is not, and neither is one saved by renaming over its link,
// as logins are. Those move to the home and become links. Nothing in the home is removed.
func (s standIn) sync(name string) error {
	here, err := os.ReadDir(filepath.Join(s.dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		err = s.change(func() error { return os.MkdirAll(filepath.Join(s.dir, name), 0o700) })
	}
	there, homeErr := namesIn(filepath.Join(s.home, name))
	if err := errors.Join(err, homeErr); err != nil {
		return err
	}
	wanted := map[string]bool{}
	for _, base := range there {
		wanted[filepath.Join(name, base)] = true
	}
	for _, path := range s.expected {
		if filepath.Dir(path) == name {
			wanted[path] = true
		}
	}
	for _, entry := range here {
		path := filepath.Join(name, entry.Name())
		err = errors.Join(err, s.saveBack(path, entry.Type(), wanted[path])) // one failure must not cost the other files
		delete(wanted, path)
	}
	for path := range wanted {
		if !s.passesOver(path) {
			err = errors.Join(err, s.link(path))
		}
	}
	return err
}

// namesIn lists a folder, which need not exist.
func namesIn(path string) ([]string, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0) // a pipe in its place would never open
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(-1)
}

// passesOver reports whether a path is ours, or one that a live agent is about to rename or remove.
func (s standIn) passesOver(path string) bool {
	return slices.Contains(s.ours, path) || strings.HasSuffix(path, ".lock") || strings.Contains(filepath.Base(path), ".tmp")
}

func (s standIn) link(path string) error {
	err := s.change(func() error { return os.Symlink(filepath.Join(s.home, path), filepath.Join(s.dir, path)) })
	if errors.Is(err, fs.ErrExist) { // a live agent was faster
		return nil
	}
	return err
}

// saveBack deals with one entry of the stand-in.
func (s standIn) saveBack(path string, kind fs.FileMode, wanted bool) error {
	switch {
	case s.passesOver(path), kind == fs.ModeSymlink && wanted:
		return nil
	case kind.IsDir() && (wanted || slices.ContainsFunc(s.ours, func(ours string) bool { return strings.HasPrefix(ours, path+"/") })):
		return s.sync(path)
	}
	return s.change(func() error { return s.moveHome(path, kind) })
}

// moveHome leaves a link in place of an entry. Of two versions of a file the newer
// stays, as it would have without a stand-in.
func (s standIn) moveHome(path string, kind fs.FileMode) error {
	from, to := filepath.Join(s.dir, path), filepath.Join(s.home, path)
	switch {
	case kind == fs.ModeSymlink:
		target, err := os.Readlink(from)
		if err != nil || target == to {
			return errors.Join(err, os.Remove(from)) // the user has deleted it
		}
	case kind.IsDir():
		if move(from, to) != nil {
			return s.sync(path)
		}
		return s.link(path)
	case !kind.IsRegular():
		return nil
	case isNewer(to, from):
		return errors.Join(os.Remove(from), s.link(path))
	}
	err := move(from, to)
	if errors.Is(err, syscall.EXDEV) {
		err = copyFile(from, to)
		if err != nil || strings.HasSuffix(path, ".jsonl") { // an agent of another run may be adding to it
			return err
		}
		err = os.Remove(from)
	}
	if err != nil {
		return err
	}
	return s.link(path)
}

func isNewer(path, than string) bool {
	first, err := os.Stat(path)
	second, secondErr := os.Stat(than)
	return err == nil && secondErr == nil && first.ModTime().After(second.ModTime())
}

func move(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	return os.Rename(from, resolved(to))
}

// resolved follows a path's links, such as the one by which a user keeps a file among their dotfiles.
func resolved(path string) string {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return path
	}
	return target
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if present, err := os.Stat(to); err == nil && present.ModTime().Equal(info.ModTime()) {
		return nil
	}
	return errors.Join(replace(resolved(to), source, info.Mode().Perm()), os.Chtimes(to, time.Time{}, info.ModTime()))
}

// keep is for a file outside a sync.
func keep(path, text string) error { return writer{}.keep(path, text) }

// replace writes a file so that no reader sees a part of it.
func replace(path string, content io.Reader, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".tmp-deadbolt-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = io.Copy(draft, content)
	if err := errors.Join(err, draft.Chmod(mode), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
