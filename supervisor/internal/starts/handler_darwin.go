package starts

import (
	"errors"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// Ahead is only for Linux.
func Ahead(procgroup.Command) (Start, error) { return Start{}, errors.ErrUnsupported }
