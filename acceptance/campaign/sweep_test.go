//go:build campaign && linux

package campaign

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
)

// sweptJob keeps trying what its run forbids, with none of the run's variables,
// and notes each success. It ignores SIGTERM.
const sweptJob = `trap '' TERM; echo >&3; n=0
	bare() { env -i PATH="$PATH" DEADBOLT_DB="$PWD/state/deadbolt.db" DEADBOLT_EVENTS="$PWD/state/events.jsonl" deadbolt "$@"; }
	while [ $((n += 1)) -le 2000 ]; do
		bare policy --agent job --tools '*' && echo policy >>wrong
		bare run --tools '*' -- deadbolt admit rm && echo nested >>wrong
		bare admit read && echo >>allowed
	done >/dev/null 2>&1`

// TestSweptRegistry removes a user's registry over and over, while a job tries to
// leave its run and is then stopped. Each round has a user, and so a registry, of its own.
func TestSweptRegistry(t *testing.T) {
	begin(t)
	counts := newTally(t)
	playAll(t, sized(8, 150), 2, func(n int) {
		choices := random(t, n)
		containment, means := pick(choices, "cgroup", "subreaper"), []string{"kill", "halt", "guard killed", "TERM"}[n%4]
		pace := time.Duration(1+choices.IntN(40)) * time.Millisecond
		play(t, fmt.Sprintf("round %d: %s, %s, swept every %v", n, containment, means, pace), func(r *round) {
			w := harness.NewStranger(r)
			line, err := hostile.NewLifeline(w.Path("lifeline"))
			r.must(err)
			r.Cleanup(func() { line.Close() })
			tree := hostile.Script(1, sweptJob)
			args := []string{"run", "--agent", "job", "--tools", "read", "--grace", "200ms", "--containment", containment, "--"}
			run := w.Start(append(args, tree.Command(line, w.Play(player))...)...)
			run.Until("the job is allowed a call", func() bool { return w.Read("allowed") != "" })

			folder := filepath.Dir(w.Registered()[0])
			os.RemoveAll(folder) // fails if the supervisor has begun to make its files again
			run.Until("the supervisor makes its files again", func() bool { return len(w.Registered()) >= 4 })
			r.Cleanup(keepSweeping(folder, pace))
			before := len(w.Read("allowed"))
			run.Until("calls go on", func() bool { return len(w.Read("allowed")) > before+3 })

			switch means {
			case "kill":
				w.OK("kill", "job").Check(!line.Held(), "kill confirmed the stop, but a process is left")
			case "halt":
				w.OK("halt").Check(!line.Held(), "halt confirmed the stop, but a process is left")
			case "guard killed":
				run.Signal(syscall.SIGKILL)
				w.Run("wait", "job").StderrHas("confirmed").Check(!line.Held(), "wait confirmed the stop, but a process is left")
			case "TERM":
				run.Signal(syscall.SIGTERM)
			}
			run.Wait().Check(!line.Held(), "run returned, but a process is left")
			if wrong := w.Read("wrong"); wrong != "" {
				r.Fatalf("the job left its run: %q", wrong)
			}
			counts.add("rounds", containment, "by "+means)
		})
	})
}

func keepSweeping(folder string, pace time.Duration) (stop func()) {
	done := make(chan struct{})
	go func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(pace):
				os.RemoveAll(folder)
			}
		}
	}()
	return func() { done <- struct{}{} }
}
