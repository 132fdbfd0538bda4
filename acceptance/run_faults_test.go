package acceptance_test

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
)

// lockStore holds the store's write lock until the test ends.
func (r rig) lockStore() {
	r.t.Helper()
	tx, err := r.openStore().Begin()
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = tx.Rollback() })
}

func TestKillStopsTheTreeWhenTheStoreIsUnusable(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(rig){
		"locked":  rig.lockStore,
		"unsafe":  func(r rig) { r.Sh(`chmod 644 "$DEADBOLT_DB"`).Exits(0) },
		"garbage": func(r rig) { r.Sh(`umask 077; rm "$DEADBOLT_DB"*; seq 5000 >"$DEADBOLT_DB"`).Exits(0) },
		"deleted": func(r rig) { r.Sh(`rm -r state`).Exits(0) },
	} {
		t.Run(name, func(t *testing.T) {
			under(t, []setting{{"root", "cgroup"}, {"user", "subreaper"}}, func(_ *testing.T, r rig) {
				run := r.startTree("", hostile.Script(2, `"$@" session & trap '' TERM; nap`))
				damage(r)
				result := r.Run("kill", "job")
				run.gone("after deadbolt kill")
				result.Exits(1).StdoutIs("").StderrHas("not recorded")
				ended := run.guard.Wait()
				ended.Check(ended.Status == exitStopped || ended.Status == exitRefused, "want the status of a stop or a failure")
			})
		})
	}
}

func TestALeaseThatCannotBeRenewedStopsTheRun(t *testing.T) {
	r := newRig(t)
	run := r.startTree("--lease-ttl-secs 3", napper)
	r.lockStore()
	run.goes()
	result := run.guard.Wait()
	result.Check(result.Status == exitStopped || result.Status == exitRefused, "want the status of a stop or a failure")
	r.reported("lease_expired")
}

// lose kills both deadbolt processes, before either can notice the other's end.
func (run treeRun) lose() {
	run.t.Helper()
	run.guard.Signal(syscall.SIGSTOP)
	run.signalSupervisor(syscall.SIGSTOP)
	time.Sleep(50 * time.Millisecond)
	run.signalSupervisor(syscall.SIGKILL)
	run.guard.Signal(syscall.SIGKILL)
	run.guard.Wait()
}

func TestALostRunIsShownAndCanBeKilled(t *testing.T) {
	under(t, allSettings, func(t *testing.T, r rig) {
		// Without a cgroup, only what still descends from the executor can be identified.
		tree := hostile.Script(2, `trap '' HUP TERM; "$@" session & nap`)
		if r.containment == "cgroup" {
			tree = hostile.Together(true)
		}
		run := r.startTree("", tree)
		run.lose()
		harness.Until(t, "ps to show the run as lost", func() bool { return strings.Contains(r.OK("ps").Stdout, "lost") })
		result := r.Run("kill", "job")
		if r.proves() { // an orphan may have left even a cgroup
			result.Exits(1).StderrHas("no proof")
		}
		result.Check(!run.Held(), "a process of the tree outlived deadbolt kill")
		r.closed("job")
		r.leftNoCgroup()
		if listed := r.OK("ps"); strings.Contains(listed.Stdout, "job") {
			t.Errorf("the run is still listed:\n%v", listed)
		}
	})
}

// This rewrites a dead run's record so that every PID in it is a bystander's.
// On Linux, TestAReusedPIDIsNotSignalled has the kernel do it for real.
func TestAStaleRecordSignalsNobody(t *testing.T) {
	under(t, allSettings, func(t *testing.T, r rig) {
		run := r.startTree("", hostile.Script(1, `trap '' HUP; echo >&3; `+awaitFile("leave")))
		record := run.record()
		run.lose()
		r.Write("leave", "")
		run.goes()

		bystander := r.Launch(r.Shell("exec " + shellWords(r.Play(signalLogger)))).Await("listening")
		pid := strconv.Itoa(bystander.PID())
		stale := r.Read(record)
		forged := regexp.MustCompile(`"pid":\d+`).ReplaceAllString(stale, `"pid":`+pid)
		if !strings.Contains(forged, `"pid":`+pid) {
			t.Fatalf("the record holds no PID: %s", forged)
		}
		moved := r.Write(strings.Replace(record, fmt.Sprintf(".%d-", run.Parent), "."+pid+"-", 1), forged)
		os.Remove(record)
		defer os.Remove(moved)

		r.Run("pause", "job")
		r.Run("kill", "job")
		bystander.Signal(syscall.SIGUSR1)
		bystander.Await("listening\n" + syscall.SIGUSR1.String())

		r.Write(record, stale) // so that deadbolt can clear away what it names
		r.Run("kill", "job")
	})
}
