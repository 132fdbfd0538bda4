package registry

import (
	"crypto/rand"
	"os/exec"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

func TestUnsupervisedListsOnlyEntriesWhoseSupervisorIsGone(t *testing.T) {
	alive, err := procgroup.Self()
	if err != nil {
		t.Fatal(err)
	}
	ended := exec.Command("/bin/sh", "-c", ":")
	if err := ended.Run(); err != nil {
		t.Fatal(err)
	}
	gone, store := alive, rand.Text()
	gone.PID = ended.Process.Pid
	for run, supervisor := range map[string]procgroup.Identity{"alive": alive, "gone": gone} {
		e := Entry{Store: store, Run: run, Supervisor: supervisor}
		if err := e.Save(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(e.Remove)
	}
	if found := Unsupervised(store); len(found) != 1 || found[0].Run != "gone" {
		t.Errorf("found %+v, want only the run named gone", found)
	}
}
