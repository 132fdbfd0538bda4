package procgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// waitAll makes wait4 see children that were cloned with no exit signal too.
const waitAll = unix.WALL

func canSubreap() error {
	_, err := Self()
	return err
}

func becomeSubreaper() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	return nil
}

// hasChild reports whether this process has an unreaped child with that PID,
// or any child if pid is zero. It reaps nothing.
func hasChild(pid int) bool {
	which := unix.P_PID
	if pid == 0 {
		which = unix.P_ALL
	}
	return unix.Waitid(which, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|waitAll, nil) == nil
}

// childPIDs lists this process's children. Asking waitid about each PID is
// twenty times cheaper than reading its status.
func childPIDs() ([]int, error) {
	pids, err := numbersIn("/proc")
	if procHides() {
		listed, listErr := childrenOf(os.Getpid())
		pids = slices.Compact(slices.Sorted(slices.Values(append(pids, listed...))))
		err = errors.Join(err, listErr)
	}
	var children []int
	for _, pid := range pids {
		if hasChild(pid) {
			children = append(children, pid)
		}
	}
	return children, err
}

// ownCgroup returns the folder of the cgroup v2 that this process is in.
var ownCgroup = sync.OnceValues(func() (string, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return "", err
	}
	return findCgroup(string(memberships), string(mounts))
})

func findCgroup(memberships, mounts string) (string, error) {
	_, path, found := strings.Cut("\n"+memberships, "\n0::")
	path, _, _ = strings.Cut(path, "\n")
	// A path that climbs lies outside our cgroup namespace.
	if found && !strings.HasPrefix(path, "/..") {
		for mount := range strings.Lines(mounts) {
			if !strings.Contains(mount, " - cgroup2 ") {
				continue
			}
			fields := strings.Fields(mount)
			if len(fields) < 5 {
				continue
			}
			if below, err := filepath.Rel(unescapeMount(fields[3]), path); err == nil && filepath.IsLocal(below) {
				return filepath.Join(unescapeMount(fields[4]), below), nil
			}
		}
	}
	return "", errors.New("this process's cgroup v2 is not mounted")
}

// unescapeMount undoes mountinfo's octal escapes, which are also Go's.
func unescapeMount(field string) string {
	if plain, err := strconv.Unquote(`"` + field + `"`); err == nil {
		return plain
	}
	return field
}

// cgroupParent returns our own cgroup, if this user may start processes below it.
func cgroupParent() (string, error) {
	parent, err := ownCgroup()
	if err != nil {
		return "", err
	}
	// Starting a process in the child counts as moving it out of the parent.
	if err := unix.Access(filepath.Join(parent, "cgroup.procs"), unix.W_OK); err != nil {
		return "", fmt.Errorf("cgroup %s is not delegated to this user: %w", parent, err)
	}
	return parent, nil
}

// checkDelegated fails in the cgroup of a systemd unit that has not been delegated, though
// it may well be writable. systemd-oomd picks only cgroups that have no child, so one
// of ours would hide the unit, such as the user's terminal, from it.
func checkDelegated() error {
	own, err := ownCgroup()
	if err != nil {
		return err
	}
	for folder := own; folder != "/" && !markedDelegated(folder); folder = filepath.Dir(folder) {
		if kind := filepath.Ext(folder); kind != ".service" && kind != ".scope" {
			continue
		}
		// Before version 251, the one sign that a user can see is that systemd has given the folder away.
		var unit, above unix.Stat_t
		if unix.Stat(folder, &unit) == nil && unix.Stat(filepath.Dir(folder), &above) == nil && unit.Uid != above.Uid {
			break
		}
		return fmt.Errorf("systemd has not delegated %s, which takes Delegate=yes", filepath.Base(folder))
	}
	return nil
}

func markedDelegated(folder string) bool {
	return slices.ContainsFunc([]string{"user.delegate", "trusted.delegate"}, func(name string) bool {
		var value [1]byte
		_, err := unix.Getxattr(folder, name, value[:])
		return err == nil && value[0] == '1'
	})
}

func createCgroup(name string) (cgroup, error) {
	parent, err := cgroupParent()
	if err != nil {
		return "", err
	}
	folder := filepath.Join(parent, name)
	if err := os.Mkdir(folder, 0o755); err != nil {
		return "", err
	}
	if unix.Access(filepath.Join(folder, "cgroup.kill"), unix.W_OK) != nil {
		return "", errors.Join(errors.New("this kernel has no cgroup.kill, which came in Linux 5.14"), cgroup(folder).remove())
	}
	return cgroup(folder), nil
}

// startInCgroup has the child begin inside the cgroup, with no moment outside it.
func startInCgroup(sys *syscall.SysProcAttr, cgroupFD int) {
	sys.UseCgroupFD, sys.CgroupFD = true, cgroupFD
}
