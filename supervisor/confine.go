package supervisor

import (
	"errors"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

func (c *Config) checkConfinement() error {
	switch {
	case !c.Confine && (c.ReadOnly || len(c.Write)+len(c.Read)+len(c.Hide) > 0):
		return errors.New("--write, --read, --hide and --read-only limit nothing without --confine: add it")
	case c.Confine && c.Containment == procgroup.Group:
		return errors.New("a process can leave group containment, so --confine needs subreaper or cgroup")
	}
	return nil
}

// confine adds the confinement to p, whose command is otherwise complete.
func (c *Config) confine(*protocol.Plan) error {
	if !c.Confine {
		return nil
	}
	return errors.New("--confine is not available in this build")
}
