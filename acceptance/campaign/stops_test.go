//go:build campaign && linux

package campaign

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// TestStops stops random trees at random moments. In a quarter of the rounds,
// one of the run's two deadbolt processes is also killed or frozen.
func TestStops(t *testing.T) {
	begin(t)
	rounds, counts := sized(80, 6000), newTally(t)
	var next atomic.Int64
	var workers sync.WaitGroup
	for worker := range 12 {
		user, containment := []string{"root", "user"}[worker%2], []string{"cgroup", "subreaper"}[worker/2%2]
		options := []harness.Option{harness.Delegated}
		if user == "user" {
			options = append(options, harness.Unprivileged)
		}
		// A store each: a frozen supervisor may hold its store's lock.
		w := harness.New(t, options...)
		workers.Go(func() {
			for n := int(next.Add(1)); n <= rounds && (*keepGoing || !t.Failed()); n = int(next.Add(1)) {
				s := chooseStop(random(t, n))
				s.id, s.containment = fmt.Sprint("round-", n), containment
				play(t, fmt.Sprintf("%s as %s: %+v", s.id, user, s), func(r *round) {
					if s.play(r, w.With(r)) {
						counts.add("had processes")
					}
					counts.add("stops", user, containment, "by "+s.means, "fault "+s.fault)
				})
			}
		})
	}
	workers.Wait()
}

// A stop is the plan of one round.
type stop struct {
	id, containment string
	tree            hostile.Tree
	means           string
	formed          bool          // wait for the tree to form, before the delay
	delay           time.Duration // before the stop
	fault           string
	faultDelay      time.Duration // from the same moment as delay
}

func chooseStop(r *rand.Rand) stop {
	s := stop{
		means: pick(r, "kill", "kill", "kill --now", "deadline", "TERM", "exit"), formed: r.IntN(5) < 2, fault: "none",
		// Most of a launch's windows are a few milliseconds from its start.
		delay: time.Duration(r.Float64() * r.Float64() * float64(150*time.Millisecond)),
	}
	if r.IntN(4) == 0 {
		s.fault = pick(r, "guard killed", "guard frozen", "supervisor killed", "supervisor frozen")
		s.faultDelay = time.Duration(r.Float64() * float64(s.delay+60*time.Millisecond))
	}
	s.tree = hostile.Random(r)
	switch s.means {
	case "exit":
		s.tree, s.formed = s.tree.ExitingAfter(s.delay), false
	case "deadline":
		s.formed = false
	}
	return s
}

// play reports whether the command got as far as starting.
func (s stop) play(r *round, w *harness.World) bool {
	line, err := hostile.NewLifeline(w.Path(s.id + ".fifo"))
	r.must(err)
	r.Cleanup(func() { line.Remove() })
	args := []string{"run", "--agent", s.id, "--containment", s.containment, "--grace", "40ms", "--lease-ttl-secs", "4"}
	if s.means == "deadline" {
		args = append(args, "--deadline", (s.delay + time.Millisecond).String())
	}
	cmd := w.Command(append(append(args, "--"), s.tree.Command(line, w.Play(player))...)...)
	bystander, err := hostile.Beside(cmd, w.Play(player))
	r.must(err)
	r.Cleanup(bystander.Close)
	run := w.Launch(cmd)
	guard, _ := procgroup.Identify(run.PID()) // it may have ended already
	r.must(bystander.Ready())

	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	if s.formed {
		harness.Until(r, "the tree forms", func() bool { line.Held(); return line.Heard() > s.tree.Leaves || !run.Running() })
	}
	var hurting sync.WaitGroup
	hurting.Go(func() {
		time.Sleep(s.faultDelay)
		s.hurt(guard)
	})
	time.Sleep(s.delay)
	heardAtKill := -1
	switch s.means {
	case "TERM":
		_ = guard.Signal(syscall.SIGTERM) // a fault may have ended it
	case "kill", "kill --now":
		if s.kill(r, w, run.Running, guard) {
			if line.Held() {
				r.Fatalf("kill confirmed the stop, but a process is left")
			}
			heardAtKill = line.Heard()
		}
	}
	hurting.Wait()
	if s.fault == "guard frozen" {
		// The rest must not depend on it, unless it holds the signal itself.
		if s.means != "TERM" {
			r.must(line.Gone(ctx))
		}
		_ = guard.Signal(syscall.SIGCONT)
	}

	result := run.Wait()
	if result.Signal == 0 && line.Held() {
		r.Fatalf("run returned, but a process is left\n%v", result)
	}
	unconfirmed := strings.Contains(result.Stderr, "STILL RUNNING") || strings.Contains(result.Stderr, "no proof")
	result.Check(!unconfirmed && (result.Signal != syscall.SIGKILL || s.fault == "guard killed"), "run did not confirm its stop in time")
	r.must(bystander.Untouched())
	if !harness.Eventually(func() bool { return len(w.Cgroup.PIDs()) == 0 && len(w.Cgroup.Below()) == 0 }) {
		r.Fatalf("a process is left, or a cgroup: %v %v\n%v", w.Cgroup.PIDs(), w.Cgroup.Below(), result)
	}
	if line.Held(); heardAtKill >= 0 && line.Heard() > heardAtKill {
		r.Fatalf("a process ran after kill had confirmed the stop")
	}
	return line.Heard() > 0
}

// kill reports whether there was a run to kill.
func (s stop) kill(r *round, w *harness.World, running func() bool, guard procgroup.Identity) (killed bool) {
	harness.Until(r, "kill finds the run", func() bool {
		ended := !running()
		result := w.Run(append(strings.Fields(s.means), "--agent", s.id)...)
		killed = result.Status == 0
		if !killed {
			// Frozen as it makes or opens the store, either process locks it before there is a run.
			if !strings.HasSuffix(s.fault, "frozen") || !strings.Contains(result.Stderr, "not recorded") {
				result.StderrHas("deadbolt:not_found\n")
			}
			_ = guard.Signal(syscall.SIGCONT) // frozen this early, it would never make the run
		}
		return killed || ended
	})
	return killed
}

func (s stop) hurt(guard procgroup.Identity) {
	victim, how, _ := strings.Cut(s.fault, " ")
	sig := map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP}[how]
	if victim == "guard" {
		_ = guard.Signal(sig) // it may have ended
	}
	for victim == "supervisor" && guard.Alive() {
		table, err := procgroup.ReadTable()
		if err != nil || !table.Alive(guard) {
			return
		}
		for _, child := range table.Children(guard.PID) {
			if args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", child.PID)); strings.HasPrefix(string(args), "run-supervisor") {
				_ = child.Signal(sig)
				return
			}
		}
		time.Sleep(time.Millisecond)
	}
}
