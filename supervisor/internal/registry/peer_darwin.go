package registry

import (
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// identifyPeer names the last process that used the other end, which XNU keeps
// in place of its maker. It fails once that end is closed.
func identifyPeer(fd int) (procgroup.Identity, error) {
	pid, err := unix.GetsockoptInt(fd, unix.SOL_LOCAL, unix.LOCAL_PEERPID)
	if err != nil {
		return procgroup.Identity{}, err
	}
	return procgroup.Identify(pid)
}
