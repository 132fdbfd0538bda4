package registry

import (
	"crypto/rand"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// process starts one, and ends it at once unless it is to live.
func process(t *testing.T, live bool) procgroup.Identity {
	t.Helper()
	cmd := exec.Command("sleep", "60")
	must(t, cmd.Start())
	end := func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(end)
	id, err := procgroup.Identify(cmd.Process.Pid)
	must(t, err)
	if !live {
		end()
	}
	return id
}

func TestSweepTakesOnlyOldEntriesThatLeadToNoProcess(t *testing.T) {
	for _, tc := range []struct {
		name                                         string
		recent, supervisor, guard, leader, elsewhere bool
	}{
		{name: "stale"},
		{name: "recent", recent: true},
		{name: "supervised", supervisor: true},
		{name: "guarded", guard: true},
		{name: "lost but running", leader: true},
		{name: "in another namespace", elsewhere: true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			e := Entry{Store: rand.Text(), Supervisor: process(t, tc.supervisor), Guard: process(t, tc.guard)}
			if tc.elsewhere {
				e.Supervisor.Namespace++
			}
			e.Tree = procgroup.Handle{Keepers: []procgroup.Identity{e.Supervisor, e.Guard}, Leader: process(t, tc.leader)}
			t.Cleanup(e.Remove)
			record, err := Publish(e, os.Geteuid(), true)
			must(t, err)
			record.Release()
			record.Gate.Close()
			record.Control.Close()
			// The folder is the user's real one, in which nothing else is this old.
			longAgo := time.Unix(1000, 0)
			if !tc.recent {
				must(t, os.Chtimes(e.path(), longAgo, longAgo))
			}

			private().sweep(longAgo.Add(time.Second))
			for _, path := range []string{e.path(), e.GateSocket(), e.socket(e.Guard, gateSuffix)} {
				if _, err := os.Lstat(path); (err != nil) != (tc.name == "stale") {
					t.Errorf("%s: %v", path, err)
				}
			}
		})
	}
}
