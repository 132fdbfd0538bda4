package procgroup_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// cgroupParent returns the cgroup in which this process's trees get theirs.
func cgroupParent(t *testing.T) string {
	t.Helper()
	if err := procgroup.Cgroup.Available(); err != nil {
		t.Skip(err)
	}
	s := start(t, procgroup.Cgroup, "echo")
	s.Stop(t.Context(), 0)
	return filepath.Dir(s.Handle().Cgroup)
}

// spareCgroup makes a cgroup that belongs to no tree.
func spareCgroup(t *testing.T) string {
	t.Helper()
	folder, err := os.MkdirTemp(cgroupParent(t), "procgroup-test-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = os.WriteFile(folder+"/cgroup.kill", []byte("1"), 0) // if this fails, so does the removal
		eventually(t, "the spare cgroup can be removed", func() bool { return syscall.Rmdir(folder) == nil })
	})
	return folder
}

// leave returns a shell command that moves its shell out of the tree's cgroup.
func leave(t *testing.T) string { return `echo 0 >"` + spareCgroup(t) + `/cgroup.procs"` }

func TestWithoutAKeeperWhatLeftTheCgroupIsStillStopped(t *testing.T) {
	for name, text := range map[string]string{
		"a child in a new session":        `setsid sh -c '%s; echo; exec sleep 20' & wait`,
		"an orphan in the leader's group": `( (%s; sleep 20 &) ); echo; sleep 20`,
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, procgroup.Cgroup, fmt.Sprintf(text, leave(t)))
			s.loseKeeper()
			s.Stop(t.Context(), 0)
			s.rest()
		})
	}
}

func TestWithoutAKeeperAnEmptyCgroupIsNoProof(t *testing.T) {
	s := start(t, procgroup.Cgroup, `setsid sh -c '`+leave(t)+`; sleep 20 &'; echo; sleep 20`)
	s.loseKeeper()
	if result := s.Stop(t.Context(), 0); result.Proved {
		t.Errorf("a daemon is left, and the result is %+v", result)
	}
}

func TestTheShortestGraceReachesWhatLeftTheCgroup(t *testing.T) {
	s := start(t, procgroup.Cgroup, leave(t)+`; echo; exec sleep 20`)
	if status := s.Stop(t.Context(), time.Nanosecond).Leader; status.Signal() != syscall.SIGTERM {
		t.Errorf("the leader ended with %v", status.Signal())
	}
}

// A caller checks before it catches signals, and one could leave the cgroup behind.
func TestCheckMakesNoCgroup(t *testing.T) {
	parent := cgroupParent(t)
	watch, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		t.Skip(err)
	}
	defer unix.Close(watch)
	if _, err := unix.InotifyAddWatch(watch, parent, unix.IN_CREATE); err != nil {
		t.Skip(err)
	}
	made := func(err error) bool {
		if err != nil {
			t.Fatal(err)
		}
		events := make([]byte, 1<<20)
		n, _ := unix.Read(watch, events) // fails if there are none
		return bytes.Contains(events[:max(n, 0)], fmt.Appendf(nil, "-%d\x00", os.Getpid()))
	}
	if !made(procgroup.Cgroup.Available()) {
		t.Fatal("the watch does not see a trial cgroup")
	}
	if made(procgroup.Command{Args: []string{"true"}, Containment: procgroup.Cgroup}.Check()) {
		t.Error("Check made a cgroup")
	}
}
