package places

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

// checkLinks fails if a granted path leaves a writable folder by a link. An earlier
// job could have made that link, and so have chosen what this one is granted.
func checkLinks(spec *confine.Spec, path string) error {
	const mostLinks = 40 // as in the kernel
	end, err := existing(path)
	if err != nil {
		return nil // it grants nothing
	}
	at, rest := "/", path
	if !filepath.IsAbs(path) {
		at, _ = existing(".") // it was found just now
	}
	for links := 0; rest != "" && links < mostLinks; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(at, name)
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		if spec.Writes(at) && !oneWritablePlaceHolds(spec, at, end) {
			return fmt.Errorf("%q leads through the link %s, which a confined job could have made: if you mean %s, give that path", path, next, end)
		}
		if filepath.IsAbs(target) {
			at = "/"
		}
		rest, links = target+"/"+rest, links+1
	}
	return nil
}

// oneWritablePlaceHolds reports whether a link from folder to end gains a job nothing.
func oneWritablePlaceHolds(spec *confine.Spec, folder, end string) bool {
	for _, place := range spec.Places {
		if place.Path != end && place.Covers(folder) && place.Covers(end) && spec.Writes(place.Path) {
			return true
		}
	}
	return false
}

// ChangeableScript returns a script or program that a shell command of this process names,
// and that the job could change or replace, or "". It catches a slip, and not every spelling.
func ChangeableScript(spec *confine.Spec, command string) string {
	for word := range strings.FieldsFuncSeq(command, func(r rune) bool { return strings.ContainsRune(" \t\n;&|()<>'\"", r) }) {
		if rest, ok := strings.CutPrefix(word, "~/"); ok {
			word = "$HOME/" + rest
		}
		path, _ := filepath.Abs(os.ExpandEnv(word)) // without a folder, nothing is found
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		runs := info.Mode()&0o111 != 0 || slices.Contains([]string{".sh", ".py", ".js", ".mjs"}, filepath.Ext(path))
		if runs && (spec.Writes(Resolve(path)) || spec.Writes(Resolve(filepath.Dir(path)))) {
			return path
		}
	}
	return ""
}

// existing returns the absolute path, without links, of a file that must exist.
func existing(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty")
	}
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = dir + "/" + path
	}
	path, err := filepath.EvalSymlinks(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return path, err
}

// Resolve follows the links in as much of an absolute path as exists.
func Resolve(path string) string {
	resolved, err := filepath.EvalSymlinks(path)
	if err == nil {
		return resolved
	} else if filepath.Dir(path) == path {
		return path
	}
	return filepath.Join(Resolve(filepath.Dir(path)), filepath.Base(path))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// readSmall returns the start of a regular file, or "". The job may have put anything in its place.
func readSmall(path string) string {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(file, largestRead))
	return string(text)
}
