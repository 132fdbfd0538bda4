package registry

import (
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// identifyPeer names the last process that used the other end, which XNU keeps
// in place of its maker. It fails once that end is closed.
func identifyPeer(fd int) (procgroup.Identity, error) {
	pid, err := peerPID(fd)
	if err != nil {
		return procgroup.Identity{}, err
	}
	return procgroup.Identify(pid)
}

func peerPID(fd int) (int, error) { return unix.GetsockoptInt(fd, unix.SOL_LOCAL, unix.LOCAL_PEERPID) }

func peerUser(fd int) (int, error) {
	cred, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return -1, err
	}
	return int(cred.Uid), nil
}

// arguments returns bytes that hold a process's arguments, each ended by a zero
// byte, or nothing.
func arguments(pid int) []byte {
	args, _ := unix.SysctlRaw("kern.procargs2", pid)
	return args
}
