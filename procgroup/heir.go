package procgroup

import (
	"os"
	"path/filepath"
)

// An Heir stands behind a child that owns a tree. If that child dies, the tree
// falls to the heir instead of to init.
type Heir struct{ subreaper bool }

// CanInherit reports whether every child that this process will have is one
// that it starts from now on. That is not so if it kept children across exec,
// or if it is init, to which strangers' orphans come.
func CanInherit() bool { return os.Getpid() != 1 && !hasChild(0) }

// ReapChildren reaps every child of this process as it ends, from now on, as
// init must. It takes their statuses from whoever else waits for them, except
// from this package.
func ReapChildren() { reaper.adopt() }

// NewHeir makes this process the heir of a child that it is about to start, and
// that will own a tree under the given containment. The process must start no
// other children; see [CanInherit].
func NewHeir(containment Containment) (Heir, error) {
	if containment == Group || canSubreap() != nil {
		return Heir{}, nil
	}
	return Heir{subreaper: true}, becomeSubreaper()
}

// Collects reports whether the tree's orphans will come to the heir, which
// makes it one of the tree's keepers.
func (h Heir) Collects() bool { return h.subreaper }

// Inherit returns the tree of owner, which has died and been reaped. last is
// the latest handle that it sent, if any.
func (h Heir) Inherit(owner Identity, last Handle) *Tree {
	last.Keepers = []Identity{owner}
	if last.Containment == "" {
		last.Containment = Group
		if h.subreaper {
			last.Containment = Subreaper
		}
	}
	if parent, err := ownCgroup(); err == nil {
		last.Cgroup = filepath.Join(parent, cgroupName(owner)) // harmless if never made
	}
	if h.subreaper {
		me, _ := Self() // NewHeir has checked
		last.Keepers = append(last.Keepers, me)
		reaper.adopt()
	}
	return &Tree{handle: last, adopted: h.subreaper}
}
