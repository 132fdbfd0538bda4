package supervisor_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
)

func TestCtrlZRightAfterFgSuspendsAgain(t *testing.T) {
	if os.Getenv("SUSPEND_SAFELY") != "" {
		supervisor.SuspendSafely()
		fmt.Println("ready")
		time.Sleep(time.Minute)
		return
	}
	if err := procgroup.Cgroup.Available(); err != nil {
		t.Skip(err)
	}
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	tree, err := procgroup.Start(procgroup.Command{
		Args: []string{os.Args[0], "-test.run=^" + t.Name() + "$"}, Env: []string{"SUSPEND_SAFELY=1"},
		Stdout: w, Containment: procgroup.Cgroup,
	})
	w.Close()
	must(t, err)
	defer tree.Stop(t.Context(), 0)
	_, err = r.Read(make([]byte, 1))
	must(t, err)
	job := tree.Handle().Leader
	stops := func() {
		t.Helper()
		for limit := time.Now().Add(15 * time.Second); !job.Stopped(); time.Sleep(time.Millisecond) {
			if time.Now().After(limit) {
				t.Fatal("the job is not suspended")
			}
		}
	}
	must(t, job.Signal(syscall.SIGTSTP))
	stops()
	// Frozen, it cannot take the first signal before the second discards it.
	must(t, tree.Freeze(t.Context()))
	must(t, job.Signal(syscall.SIGCONT, syscall.SIGTSTP))
	tree.Thaw()
	stops()
}
