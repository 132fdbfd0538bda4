package procgroup_test

import (
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

func TestAnIdentityIsTheSameInEveryTimeNamespace(t *testing.T) {
	me, err := procgroup.Self()
	if err != nil {
		t.Fatal(err)
	}
	shifted := []string{"--time", "--boottime", "86400", "--fork"}
	if err := exec.Command("unshare", append(shifted, "true")...).Run(); err != nil {
		t.Skip("needs the right to make a time namespace: ", err)
	}
	seen, err := exec.Command("unshare", append(shifted, os.Args[0], "identify", strconv.Itoa(me.PID))...).Output()
	if err != nil || string(seen) != me.String() {
		t.Errorf("%s is seen as %s, %v", me, seen, err)
	}
}
