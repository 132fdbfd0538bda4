package launch

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func TestLackOfDescriptorsIsNamed(t *testing.T) {
	var usual syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &usual); err != nil {
		t.Fatal(err)
	}
	defer syscall.Setrlimit(syscall.RLIMIT_NOFILE, &usual) //nolint:errcheck // raising the soft limit again cannot fail
	for limit := uint64(3); ; limit++ {
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: usual.Max}); err != nil {
			t.Fatal(err)
		}
		// A stream that changes its number needs scratch space.
		pid, err := Process("/bin/sh", []string{"sh", "-c", ":"}, syscall.ProcAttr{}, Files{0: os.Stdin, 1: os.Stdout, 2: os.Stdout})
		if err == nil {
			_, _ = syscall.Wait4(pid, nil, 0, nil)
			return
		}
		if !errors.Is(err, syscall.EMFILE) {
			t.Fatalf("with %d descriptors: %v", limit, err)
		}
	}
}

func TestACommandWaitsUntilItIsAnnounced(t *testing.T) {
	mark, announced := filepath.Join(t.TempDir(), "ran"), 0
	step := Step{Announce: func(pid int) {
		announced = pid
		time.Sleep(100 * time.Millisecond)
		if _, err := os.Stat(mark); err == nil {
			t.Error("the command ran first")
		}
	}}
	pid, err := step.Process("/bin/sh", []string{"sh", "-c", `: > "$0"`, mark}, syscall.ProcAttr{Sys: &syscall.SysProcAttr{}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	Reap(pid)
	if _, err := os.Stat(mark); err != nil || announced != pid {
		t.Errorf("announced %d, started %d: %v", announced, pid, err)
	}
}
