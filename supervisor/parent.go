package supervisor

import (
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/supervise"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// firstParent is compared with what the kernel says later. That changes only when the
// whole of the parent has ended, and never to the same number, so neither the end of a
// thread nor a reused PID can mislead.
var firstParent = os.Getppid()

const parentCheckEvery = 50 * time.Millisecond

func (c *Config) checkParent() error {
	switch {
	case !c.DieWithParent:
		return nil
	case firstParent == 0:
		return errors.New("--die-with-parent cannot hold: the parent is outside this PID namespace, as under 'docker exec'; leave the flag out")
	case os.Getppid() != firstParent || wasAdopted():
		return errors.New("--die-with-parent: the process that started this one has already died")
	}
	return nil
}

// wasAdopted reports whether the parent died even before this program began.
func wasAdopted() bool {
	parent, _ := procgroup.Identify(firstParent) // one that is hidden has no arguments
	if slices.Index(parent.Program().Args, supervise.Helper().Name) == 0 {
		// A supervisor starts one command at a time, and adopts the rest of its tree.
		command := registry.CommandOf(parent)
		return command.PID != os.Getpid() && command.Alive()
	}
	// A process that leads no session is in that of the one that made it, and whatever else adopts orphans has another.
	ours, _ := unix.Getsid(0) // a process can always ask about itself
	theirs, err := unix.Getsid(firstParent)
	return err == nil && ours != theirs && ours != os.Getpid()
}

func (j *Job) watchParent() {
	for checks := time.Tick(parentCheckEvery); os.Getppid() == firstParent; {
		select {
		case <-checks:
		case <-j.done:
			return
		}
	}
	j.Stop(outcome.ParentDied)
}
