package procgroup

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// procHides reports whether /proc may be mounted with hidepid. It then shows
// neither other users' processes nor those of our own that refuse inspection,
// as ssh-agent and every setuid program do.
var procHides = sync.OnceValue(func() bool {
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	hides := err != nil
	for mount := range strings.Lines(string(mounts)) {
		if strings.Contains(mount, " / /proc ") { // the last one covers the others
			hides = strings.Contains(mount, "hidepid=")
		}
	}
	return hides
})

// lookupHidden is what lookup returns for a PID whose status cannot be read,
// for the given cause. It asks the kernel in ways that /proc does not govern.
func lookupHidden(id Identity, cause error) (Process, error) {
	absent := errors.Is(cause, os.ErrProcessDone)
	if id.PID <= 0 || !absent && !errors.Is(cause, os.ErrPermission) {
		return Process{}, cause
	}
	group, err := unix.Getpgid(id.PID)
	if errors.Is(err, unix.ESRCH) || absent && !procHides() || isThread(id.PID) {
		return Process{}, os.ErrProcessDone
	}
	p := Process{Identity: id, Group: group, Name: unknownName, hidden: true}
	if fd, err := unix.PidfdOpen(id.PID, 0); err == nil {
		defer unix.Close(fd)
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); ready > 0 {
			p.state = exited
		}
	}
	return p, errHidden
}

// childrenOf lists the children of a process that /proc shows, hidden ones too.
func childrenOf(pid int) ([]int, error) {
	tasks := "/proc/" + strconv.Itoa(pid) + "/task/"
	threads, err := numbersIn(tasks)
	if err != nil {
		return nil, gone(err)
	}
	var children []int
	for _, thread := range threads {
		list, err := os.ReadFile(tasks + strconv.Itoa(thread) + "/children")
		if err != nil && (thread == pid || ignoreGone(gone(err)) != nil) { // any other thread may have ended
			return children, err
		}
		children = append(children, numbersOf(list)...)
	}
	return children, nil
}

// parentOfHidden returns the PID of a hidden process's parent, or zero.
func parentOfHidden(pid int) int {
	if fd, err := unix.PidfdOpen(pid, 0); err == nil {
		defer unix.Close(fd)
		var info unix.PidfdInfo
		if unix.IoctlPidfdInfo(fd, &info) == nil {
			return int(info.Ppid)
		}
	}
	// Before Linux 6.13, only a parent that /proc shows can be found.
	candidates, _ := numbersIn("/proc") // a failure finds none
	for _, candidate := range candidates {
		if children, _ := childrenOf(candidate); slices.Contains(children, pid) {
			return candidate
		}
	}
	return 0
}
