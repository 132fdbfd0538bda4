package acceptance_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
)

var memorySettings = []setting{{"root", "cgroup"}, {"user", "subreaper"}}

func TestLackOfMemoryTakesTheJobAndNotItsHelpers(t *testing.T) {
	under(t, memorySettings, func(_ *testing.T, r rig) {
		limit, p := r.LimitMemory(64<<20), r.plant(hostile.Workers(40))
		guard := r.Launch(r.Shell(limit.Join() + "; exec " + r.line("") + r.script(p)))
		p.formed()
		guard.Until("three kills for lack of memory", func() bool { return limit.Kills() >= 3 })
		guard.Signal(syscall.SIGTERM)
		guard.Wait()
		p.gone("after deadbolt run")
		r.reported()
	})
}

// Killing a process gives back none of the memory that its files hold.
func TestAFullTmpfsTakesTheJobAndNotItsHelpers(t *testing.T) {
	under(t, memorySettings, func(t *testing.T, r rig) {
		filler, err := os.CreateTemp("/dev/shm", "deadbolt-test-")
		if err != nil {
			t.Skip(err)
		}
		defer filler.Close()
		defer os.Remove(filler.Name())
		if err := filler.Chmod(0o622); err != nil {
			t.Fatal(err)
		}
		limit := r.LimitMemory(48 << 20)
		p := r.plant(hostile.Script(3, `trap '' TERM; (nap &); (nap &); (nap &); formed; head -c 60000000 /dev/zero >`+filler.Name()))
		guard := r.Launch(r.Shell(limit.Join() + "; exec " + r.line("") + r.script(p)))
		p.formed()
		result := guard.Wait()
		result.Check(limit.Kills() > 0, "memory did not run out")
		result.Check(result.Signal != syscall.SIGKILL || r.Read("report.json") != "", "both helpers were killed")
		p.gone("after deadbolt run")
		r.reported("completed", "supervisor_lost", "guard_lost")
	})
}

func TestEveryCommandIsAheadOfItsKeeperForTheOOMKiller(t *testing.T) {
	under(t, memorySettings, func(t *testing.T, r rig) {
		if own := r.Read("/proc/self/oom_score_adj"); own != "0\n" {
			t.Skip("this process has a score of its own: " + own)
		}
		r.Setenv("DEADBOLT_TOKEN", "makes-the-helpers-refuse-inspection")
		// The parent's score is raised for the moment of the fork.
		r.Script("note", `read own </proc/$$/oom_score_adj
			until read keeper </proc/$PPID/oom_score_adj; [ $keeper -lt $own ] || [ $((n += 1)) -gt 500 ]; do sleep 0.02; done
			name=$1; shift; echo $own $keeper >$name.new; mv $name.new $name; exec "$@"`)
		nest := []string{"./note", "outer", "deadbolt", "run", "--", "./note", "nested", "deadbolt", "run", "--", "./note", "innermost"}
		command := append(nest, "sh", "-c", awaitFile("check"))
		r.OK(append([]string{"run", "--health-interval", "100ms", "--health-cmd", "exec ./note check true"}, r.run("", command...)[1:]...)...)
		var got []string
		for _, name := range []string{"outer", "nested", "innermost", "check"} {
			got = append(got, fmt.Sprint(name, " ", r.Await(name)))
		}
		if got, want := strings.Join(got, ", "), "outer 500 0, nested 1000 500, innermost 1000 500, check 500 0"; got != want {
			t.Errorf("the scores of each command and its keeper are %q, want %q", got, want)
		}
	})
}
