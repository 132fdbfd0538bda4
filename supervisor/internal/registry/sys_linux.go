package registry

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

func identifyPeer(fd int) (procgroup.Identity, error) {
	pid, err := peerPID(fd)
	if err != nil {
		return procgroup.Identity{}, err
	}
	peer, err := procgroup.Identify(pid)
	if err != nil {
		return peer, err
	}
	// The connection may outlive its maker, whose PID may then be reused.
	// Since Linux 6.5 the kernel can say whether the maker is still there.
	pidfd, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PEERPIDFD)
	if errors.Is(err, unix.ENOPROTOOPT) {
		return peer, nil
	} else if err != nil {
		return procgroup.Identity{}, err
	}
	defer unix.Close(pidfd)
	if errors.Is(unix.PidfdSendSignal(pidfd, 0, nil, 0), unix.ESRCH) {
		return procgroup.Identity{}, os.ErrProcessDone
	}
	return peer, nil
}

func peerPID(fd int) (int, error) {
	cred, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(cred.Pid), nil
}

func peerUser(fd int) (int, error) {
	cred, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return -1, err
	}
	return int(cred.Uid), nil
}

// arguments returns a process's arguments, each ended by a zero byte, or nothing.
func arguments(pid int) []byte {
	args, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
	return args
}
