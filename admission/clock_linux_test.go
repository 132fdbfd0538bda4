package admission

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"
)

// A clock that was ahead would end the host's runs, and one that was behind
// would revive their leases.
func TestTheClockIsTheSameInEveryTimeNamespace(t *testing.T) {
	const printEnv = "ADMISSION_PRINT_CLOCK"
	clock, err := hostClock()
	if err != nil {
		t.Fatal(err)
	}
	if os.Getenv(printEnv) != "" {
		at := clock()
		fmt.Println(int64(at.Uptime), int64(at.Awake))
		return
	}
	for _, shift := range [][2]int{{86400, 3600}, {-2, -1}} {
		unshare := []string{"--time", "--boottime=" + strconv.Itoa(shift[0]), "--monotonic=" + strconv.Itoa(shift[1]), "--fork"}
		if err := exec.Command("unshare", append(unshare, "true")...).Run(); err != nil {
			t.Skip("needs the right to make a time namespace: ", err)
		}
		child := exec.Command("unshare", append(unshare, os.Args[0], "-test.run=^"+t.Name()+"$")...)
		child.Env = append(os.Environ(), printEnv+"=1")
		before := clock()
		out, err := child.Output()
		after := clock()
		var uptime, awake time.Duration
		if _, scanErr := fmt.Sscan(string(out), &uptime, &awake); err != nil || scanErr != nil {
			t.Fatalf("%v: %s", err, out)
		}
		if uptime < before.Uptime || uptime > after.Uptime || awake < before.Awake || awake > after.Awake {
			t.Errorf("shifted by %v, it read %v and %v between %+v and %+v", shift, uptime, awake, before, after)
		}
	}
}

func TestParseOffsets(t *testing.T) {
	uptime, awake := parseOffsets("monotonic          -2 500000000\nboottime       604800         0\n")
	if uptime != 7*24*time.Hour || awake != -1500*time.Millisecond {
		t.Errorf("got %v and %v", uptime, awake)
	}
}
