package confine

import (
	"path/filepath"
	"slices"
	"strings"
)

// A Spec confines a tree: to the files that its places allow, and to signalling,
// tracing and inspecting only itself. What no place covers is readable.
type Spec struct {
	// Places may lie inside one another. The innermost decides.
	Places []Place
}

// A Place is a file, or a folder with all below it.
type Place struct {
	// Path is absolute, and leads through no link.
	Path   string
	Access Access
	// Prefix adds the neighbours whose names begin with this one's, as a database's journals do.
	Prefix bool
	// Named says that the user asked for this place.
	Named bool
}

// Access is what a tree may do in a place.
type Access int

// The kinds of access, each of which includes those before it.
const (
	Hidden Access = iota // the names in a folder can be listed, but no file opened
	Readable
	Writable
)

// Covers reports whether path is p or lies in it.
func (p Place) Covers(path string) bool {
	rest, ok := strings.CutPrefix(path, p.Path)
	return ok && (rest == "" || rest[0] == '/' || p.Path == "/" || p.Prefix)
}

// Access returns what the tree may do at a path that leads through no link.
func (s *Spec) Access(path string) Access {
	innermost := Place{Access: Readable}
	for _, p := range s.Places {
		if p.Covers(path) && len(p.Path) > len(innermost.Path) {
			innermost = p
		}
	}
	return innermost.Access
}

// Grants reports whether the user named exactly this path as writable.
func (s *Spec) Grants(path string) bool {
	return slices.Contains(s.Places, Place{Path: path, Access: Writable, Named: true})
}

// Splits returns a place inside folder that has less than the given access, if there is one.
//
// Landlock can only grant, and what it grants in a folder holds all the way down.
// So such a folder gets that access only for the other entries that it has at the start.
func (s *Spec) Splits(folder string, access Access) (inside Place, found bool) {
	for _, p := range s.Places {
		if p.Access < access && (Place{Path: folder}).Covers(filepath.Dir(p.Path)) && p.Path != folder {
			return p, true
		}
	}
	return Place{}, false
}

// Writes reports whether the tree may change the file or folder at path in every way.
func (s *Spec) Writes(path string) bool {
	_, split := s.Splits(path, Writable)
	return !split && s.Access(path) == Writable
}
