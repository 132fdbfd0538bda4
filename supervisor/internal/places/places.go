// Package places decides where a confined job may write and what it may not read,
// and notices changes to the files in its reach that would later run outside it.
package places

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

// A Job is what its places are chosen from.
type Job struct {
	Env []string
	// Dir is its working folder, or empty for this process's.
	Dir string
	// These are what the user asked for.
	Write, Read, Hide []string
	ReadOnly          bool
	// Own are more folders for it to write to, and Secret more to hide, if they exist.
	Own, Secret []string
	// Needed are folders for it to write to, whatever is hidden around them.
	Needed []string
	// Sealed are deadbolt's own places, which no flag opens.
	Sealed []confine.Place
}

// Spec returns the job's confinement. Call it with the job's rights, as it makes
// the missing caches of the tools that the job has.
func (j Job) Spec() (*confine.Spec, error) {
	b := builder{spec: &confine.Spec{}}
	for _, place := range append(j.Sealed, kernelPlaces...) {
		b.hold(place)
	}
	b.sealed = slices.Clone(b.spec.Places)
	for _, place := range devices {
		b.set(place)
	}
	for _, path := range j.credentials() {
		b.hold(confine.Place{Path: path})
	}

	hide, hideErr := b.named("--hide", j.Hide, confine.Hidden)
	read, readErr := b.named("--read", j.Read, confine.Readable)
	write, writeErr := b.named("--write", j.Write, confine.Writable)
	dir, dirErr := existing(cmp.Or(j.Dir, "."))
	if dirErr != nil {
		dirErr = fmt.Errorf("working directory %q: %w", j.Dir, dirErr)
	}
	if err := cmp.Or(hideErr, readErr, writeErr, dirErr); err != nil {
		return nil, err
	}
	for _, place := range hide {
		for i, inside := range b.spec.Places {
			if place.Covers(inside.Path) {
				b.spec.Places[i].Access = confine.Hidden
			}
		}
		if b.opensSealed(place.Path, confine.Readable) == "" {
			b.set(place)
		}
	}
	caches := j.caches()
	for _, path := range caches {
		path = Resolve(path)
		readOnly := j.ReadOnly && confine.Place{Path: dir}.Covers(path)
		if b.spec.Access(path) != confine.Hidden && !b.isSealed(path) && !readOnly {
			b.set(confine.Place{Path: path, Access: confine.Writable})
		}
	}
	if err := b.addFolder(j, dir); err != nil {
		return nil, err
	}
	for _, path := range j.Needed {
		path = Resolve(path)
		if !b.isSealed(path) {
			b.set(confine.Place{Path: path, Access: confine.Writable})
		}
	}
	for _, place := range write {
		b.set(place)
	}
	for _, place := range read {
		if b.spec.Access(place.Path) == confine.Hidden {
			b.set(place)
		}
	}
	for _, path := range slices.Concat(j.Write, j.Read, caches, j.Needed, []string{cmp.Or(j.Dir, ".")}) {
		if err := checkLinks(b.spec, path); err != nil {
			return nil, err
		}
	}
	return b.spec, nil
}

type builder struct {
	spec   *confine.Spec
	sealed []confine.Place
	given  map[string]string // the flag that names each path
}

// set adds a place, in place of any at the same path.
func (b *builder) set(place confine.Place) {
	b.spec.Places = append(slices.DeleteFunc(b.spec.Places, func(p confine.Place) bool { return p.Path == place.Path }), place)
}

// hold adds a place that holds the job back. If it is a link, both ends are
// kept, or the job could put a file of its own there.
func (b *builder) hold(place confine.Place) {
	place.Path = filepath.Join(Resolve(filepath.Dir(place.Path)), filepath.Base(place.Path))
	b.set(place)
	place.Path = Resolve(place.Path)
	b.set(place)
}

func (b *builder) isSealed(path string) bool { return b.opensSealed(path, confine.Writable) != "" }

// opensSealed returns the sealed place that access at path would open, or "".
func (b *builder) opensSealed(path string, access confine.Access) string {
	for _, place := range b.sealed {
		if place.Covers(path) && access > place.Access {
			return place.Path
		}
	}
	return ""
}

// named returns the places that a flag names. A path that does not exist is most likely misspelt.
func (b *builder) named(flag string, paths []string, access confine.Access) (places []confine.Place, err error) {
	if b.given == nil {
		b.given = map[string]string{}
	}
	for _, given := range paths {
		path, err := existing(given)
		if err != nil {
			return nil, fmt.Errorf("%s %q: %w", flag, given, err)
		}
		if sealed := b.opensSealed(path, access); sealed != "" {
			return nil, fmt.Errorf("%s %q: from %s a job could undo its limits, so nothing opens it", flag, given, sealed)
		}
		if b.given[path] == "--hide" && flag != "--hide" {
			return nil, fmt.Errorf("%q is given to both --hide and %s: choose one", given, flag)
		}
		b.given[path] = flag
		places = append(places, confine.Place{Path: path, Access: access, Named: true})
	}
	return places, nil
}

// addFolder adds the working folder, and the folder of a linked worktree's repository.
func (b *builder) addFolder(j Job, dir string) error {
	access := confine.Writable
	if j.ReadOnly {
		access = confine.Readable
	}
	switch {
	case b.given[dir] == "--write" && j.ReadOnly:
		return errors.New("--read-only and --write of the working folder contradict each other: choose one")
	case b.given[dir] == "--hide":
		return nil
	case b.opensSealed(dir, access) != "":
		return fmt.Errorf("a confined job cannot work in %s, from where it could undo its limits: choose another folder", dir)
	case dir == "/" && !j.ReadOnly && b.given[dir] != "--write":
		return errors.New("the working folder is /, so the job could write anywhere: start it in another, or add --read-only")
	}
	b.set(confine.Place{Path: dir, Access: access})
	if common := commonGitFolder(dir); common != "" && !b.isSealed(common) && b.given[common] != "--hide" {
		b.set(confine.Place{Path: common, Access: access})
	}
	return nil
}
