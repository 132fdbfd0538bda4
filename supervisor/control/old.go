package control

import (
	"context"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

// An Enclosure is a [ParentRun].
type Enclosure struct {
	*ParentRun
	Run string
}

// Enclosing is [FindParentRun].
func Enclosing() (*Enclosure, error) { return EnclosingOn(admission.Paths{}) }

// EnclosingOn is [FindParentRun].
func EnclosingOn(store admission.Paths) (*Enclosure, error) {
	parent, err := FindParentRun(context.Background(), store)
	if parent == nil {
		return nil, err
	}
	return &Enclosure{parent, parent.ID}, nil
}

// EnclosingSocket is [FindParentRun].
func EnclosingSocket() (string, bool) {
	parent, err := Enclosing()
	if parent == nil {
		return "/dev/null", err != nil
	}
	return parent.Socket, true
}

// RuntimeFolder returns the registry's folder.
func RuntimeFolder() (string, error) { return registry.Path() }
