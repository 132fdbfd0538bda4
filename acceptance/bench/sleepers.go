package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// sleepers is a tree of sleeping processes on a lifeline.
type sleepers struct {
	b       *B
	id      string
	tree    hostile.Tree
	line    *hostile.Lifeline
	command []string
	process *harness.Process
}

func (b *B) plantSleepers(w *harness.World, size int) *sleepers {
	s := &sleepers{b: b, id: rand.Text()}
	s.tree = hostile.Script(size, fmt.Sprintf(`i=0; while [ $((i += 1)) -lt %d ]; do nap & done; nap`, size))
	var err error
	s.line, err = hostile.NewLifeline(w.Path(s.id))
	b.Must(err)
	b.Cleanup(func() { s.line.Close() })
	s.command = s.tree.Command(s.line, nil)
	return s
}

// superviseSleepers starts the tree under deadbolt run.
func (b *B) superviseSleepers(w *harness.World, size int, flags ...string) *sleepers {
	if slices.Contains(flags, "cgroup") && procgroup.Cgroup.Available() != nil {
		b.Skipf("cgroup containment: %v", procgroup.Cgroup.Available())
	}
	s := b.plantSleepers(w, size)
	s.start(w, w.Command(slices.Concat([]string{"run", "--agent", s.id}, flags, []string{"--"}, s.command)...))
	return s
}

// start returns once the tree has formed and gone quiet.
func (s *sleepers) start(w *harness.World, cmd *exec.Cmd) {
	s.process = w.Launch(cmd)
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	if err := s.line.Ready(ctx, s.tree); err != nil {
		s.b.Fatalf("%v: %s", err, s.process.Stderr())
	}
	time.Sleep(100*time.Millisecond + time.Duration(s.tree.Leaves)*200*time.Microsecond) // each reports before its exec
}

// goneAfter waits for the last process to go, and returns the time since start.
func (s *sleepers) goneAfter(start time.Time) time.Duration {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	s.b.Must(s.line.Gone(ctx))
	return time.Since(start)
}

// deadbolt returns the PIDs of the guard and the supervisor.
func (s *sleepers) deadbolt() []int { return []int{s.process.PID(), s.line.Parent} }

// loads returns the share of a core that each set of processes uses, with the
// children that they reap, over a minute: long enough to take in renewals.
func (b *B) loads(sets ...[]int) []float64 {
	window := time.Minute
	if b.Quick {
		window /= 10
	}
	fmt.Fprintf(os.Stderr, "watching for %v\n", window)
	time.Sleep(time.Second) // starting up is timed elsewhere
	loads, start := make([]float64, len(sets)), time.Now()
	for i, pids := range sets {
		loads[i] = b.cpuSeconds(pids)
	}
	time.Sleep(window)
	for i, pids := range sets {
		loads[i] = (b.cpuSeconds(pids) - loads[i]) / time.Since(start).Seconds()
	}
	return loads
}

// cpuSeconds counts the processes' own time in the scheduler's nanoseconds. That
// of their reaped children is kept only in hundredths of a second.
func (b *B) cpuSeconds(pids []int) (seconds float64) {
	const childrensUser, childrensSystem = 13, 14 // fields after the name
	for _, pid := range pids {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		for _, thread := range threads {
			seconds += b.number(strings.Fields(b.readProc(thread))[0]) / 1e9
		}
		stat := b.readProc(fmt.Sprintf("/proc/%d/stat", pid))
		fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
		seconds += (b.number(fields[childrensUser]) + b.number(fields[childrensSystem])) / 100
	}
	return seconds
}

// privateMemory returns the bytes that the processes' end would free. It leaves
// out pages of the binary, which are the page cache's and serve every run.
func (b *B) privateMemory(pids ...int) (size float64) {
	for _, pid := range pids {
		rollup := b.readProc(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		size += b.sizeField(rollup, "Anonymous") + b.sizeField(rollup, "Swap")
	}
	return size
}

// pss returns the processes' proportional set size in bytes.
func (b *B) pss(pids ...int) (size float64) {
	for _, pid := range pids {
		size += b.sizeField(b.readProc(fmt.Sprintf("/proc/%d/smaps_rollup", pid)), "Pss")
	}
	return size
}

// sizeField reads a line such as "Pss:  12 kB" as bytes.
func (b *B) sizeField(text, name string) float64 {
	_, rest, _ := strings.Cut(text, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "kB")
	return 1024 * b.number(strings.TrimSpace(value))
}

func (b *B) readProc(path string) string {
	if _, err := os.Stat("/proc/self"); err != nil {
		b.Skipf("memory and CPU are read from Linux's /proc")
	}
	text, err := os.ReadFile(path)
	b.Must(err)
	return string(text)
}

func (b *B) number(text string) float64 {
	n, err := strconv.ParseFloat(text, 64)
	b.Must(err)
	return n
}
