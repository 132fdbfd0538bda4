//go:build campaign && linux

package campaign

import (
	"fmt"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
)

// TestMemoryPressure has a job of small workers outgrow its memory cgroup, in
// a run that may be nested. The kernel must take workers and spare deadbolt.
func TestMemoryPressure(t *testing.T) {
	begin(t)
	counts := newTally(t)
	playAll(t, sized(6, 100), 2, func(n int) {
		megabytes, containment, depth := 48+random(t, n).IntN(48), []string{"cgroup", "subreaper"}[n%2], 1+n%3
		play(t, fmt.Sprintf("round %d, %d MB, %s, depth %d", n, megabytes, containment, depth), func(r *round) {
			w := harness.NewStranger(r)
			limit, line, tree := w.LimitMemory(megabytes<<20), newLifeline(r, w), hostile.Workers(megabytes/2+8)
			var args []string
			for level := range depth {
				args = append(args, w.Bin, "run", "--agent", fmt.Sprint("job", level), "--grace", "40ms", "--containment", containment,
					"--")
			}
			run := w.Launch(w.Shell(limit.Join()+`; exec "$@"`, append(args, tree.Command(line, nil)...)...))
			harness.Until(r, "memory to run out", func() bool { return limit.Kills() >= 3 || !run.Running() })
			stop := w.Run("kill", "job0")
			stop.Check(!line.Held(), "kill returned, but a process is left")
			result := run.Wait()
			result.Check(stop.Status == 0 && result.Signal == 0 && result.Status == 137, "a deadbolt process was killed for lack of memory")
			nothingLeft(r, w)
			counts.add("stops")
			counts.sum("processes killed by the kernel", limit.Kills())
		})
	})
}
