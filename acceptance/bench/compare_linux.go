package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
)

const (
	comparePackages = "coreutils tini dumb-init supervisor s6 bubblewrap"

	// compareGrace is the shortest time between TERM and KILL that all can be given.
	compareGrace = time.Second
	// survivalWait is how long after a stop a process counts as a survivor.
	survivalWait = 5 * time.Second
	// survivalTrials run at once. They mostly wait.
	survivalTrials = 20
)

func init() {
	onRequest["compare"] = true
	register("compare", func(b *B) {
		for _, program := range []string{"timeout", "tini", "dumb-init", "supervisord", "s6-supervise", "bwrap"} {
			if _, err := exec.LookPath(program); err != nil {
				b.Fatalf("%s is missing; on Debian: apt-get install %s", program, comparePackages)
			}
		}
		query := append([]string{"-W", "-f", "${Package} ${Version}, "}, strings.Fields(comparePackages)...)
		if versions, err := exec.Command("dpkg-query", query...).Output(); err == nil {
			b.Notef("%s.", strings.TrimSuffix(string(versions), ", "))
		}
		b.contained(contenders[0]) // fails once here, not in every trial
		compareSurvival(b)
		compareCosts(b)
	})
}

// contained makes a world whose own cgroup takes away what c leaves running.
func (b *B) contained(c contender) *harness.World {
	options := []harness.Option{harness.Root}
	if !c.root {
		options = append(options, harness.Unprivileged)
	}
	w := harness.New(b, options...)
	if w.Cgroup == nil {
		b.Fatalf("the survivors cannot be cleared away without a cgroup v2 that has cgroup.kill")
	}
	return w
}

// compareSurvival reports which trees outlive which contender's stop.
func compareSurvival(b *B) {
	fmt.Fprintln(os.Stderr, "stopping the hard trees")
	trees := hostile.Trees()
	table := [][]string{{"Tree"}}
	for _, c := range contenders {
		table[0] = append(table[0], c.name)
	}
	var trials sync.WaitGroup
	slots := make(chan struct{}, survivalTrials)
	addRow := func(name string, verdict func(contender) string) {
		row := append([]string{name}, make([]string, len(contenders))...)
		table = append(table, row)
		for i, c := range contenders {
			slots <- struct{}{}
			trials.Go(func() {
				row[i+1] = verdict(c)
				<-slots
			})
		}
	}
	for _, tree := range trees {
		addRow(tree.Name, func(c contender) string {
			if tree.Exits {
				return b.outcome(c, tree, false, func(*job) {})
			}
			stop := func(j *job) { j.stop() }
			verdict := b.outcome(c, tree, false, stop)
			if verdict == left && !c.cannotForce && b.outcome(c, tree, true, stop) == gone {
				return "forced"
			}
			return verdict
		})
	}
	addRow("plain tree, wrapper killed", func(c contender) string {
		return b.outcome(c, trees[0], false, func(j *job) { j.wrapper.Signal(syscall.SIGKILL) })
	})
	trials.Wait()
	b.noteTable(table)
}

const gone, left = "gone", "**left**"

// outcome grows a tree under c, calls end, and says what became of the tree.
func (b *B) outcome(c contender, tree hostile.Tree, forced bool, end func(*job)) string {
	verdict := "FAILED"
	b.Part(func(b *B) {
		w := b.contained(c)
		line, err := hostile.NewLifeline(w.Path("lifeline"))
		b.Must(err)
		b.Cleanup(func() { line.Close() })
		j := c.prepare(w, tree.Command(line, []string{w.Bin, "drill", "--play"}), forced)
		j.start()
		b.awaitTree(c, j, line, tree)
		end(j)
		ctx, cancel := context.WithTimeout(context.Background(), survivalWait)
		defer cancel()
		verdict = left
		if line.Gone(ctx) == nil {
			verdict = gone
		}
	})
	return verdict
}

// awaitTree returns once the tree has formed and gone quiet.
func (b *B) awaitTree(c contender, j *job, line *hostile.Lifeline, tree hostile.Tree) {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	if err := line.Ready(ctx, tree); err != nil {
		b.Fatalf("%s under %s: %v: %s", tree.Name, c.name, err, j.wrapper.Stderr())
	}
	time.Sleep(100 * time.Millisecond) // each reports before its exec
}

// compareCosts reports each contender's times and memory.
func compareCosts(b *B) {
	worlds := map[string]*harness.World{}
	for _, c := range contenders {
		worlds[c.name] = b.contained(c)
	}
	measure := func(what string, rounds int, once func(*B, *harness.World, contender) time.Duration) []Samples {
		fmt.Fprintln(os.Stderr, "measuring", what)
		var trials []Trial
		for _, c := range contenders {
			trials = append(trials, func() (took time.Duration) {
				b.Part(func(b *B) { took = once(b, worlds[c.name].With(b), c) })
				return took
			})
		}
		return b.Interleave(rounds, trials...)
	}
	memory := map[string]float64{}
	launches := measure("launch", 15, timeLaunch)
	stops := measure("stop", 5, func(b *B, w *harness.World, c contender) (took time.Duration) {
		took, memory[c.name] = timeStop(b, w, c, false)
		return took
	})
	forcedStops := measure("forced stop", 5, func(b *B, w *harness.World, c contender) (took time.Duration) {
		if !c.cannotForce {
			took, _ = timeStop(b, w, c, true)
		}
		return took
	})

	table := [][]string{{"Under", "Launch", "Stop of 100 processes", "Forced stop", "Memory (PSS)"}}
	for i, c := range contenders {
		forced := Seconds(forcedStops[i].Median())
		if c.cannotForce {
			forced = "none"
		}
		table = append(table, []string{c.name, Seconds(launches[i].Median()), Seconds(stops[i].Median()), forced, Bytes(memory[c.name])})
	}
	b.noteTable(table)
}

// timeLaunch times from the request to start a shell until its first output.
func timeLaunch(b *B, w *harness.World, c contender) time.Duration {
	path := w.Path(rand.Text())
	b.Must(syscall.Mkfifo(path, 0o600))
	b.Must(os.Chmod(path, 0o622))
	fifo, err := os.OpenFile(path, os.O_RDWR, 0)
	b.Must(err)
	defer fifo.Close()
	b.Must(fifo.SetReadDeadline(time.Now().Add(harness.Patience)))

	j := c.prepare(w, []string{"/bin/sh", "-c", `echo >"$0"`, path}, false)
	start := time.Now()
	j.start()
	_, err = fifo.Read(make([]byte, 1))
	took := time.Since(start)
	b.Must(err)
	j.settle()
	return took
}

// timeStop times from the request to stop 100 processes that obey TERM until
// the last is gone. It also weighs the contender's own processes.
func timeStop(b *B, w *harness.World, c contender, forced bool) (took time.Duration, memory float64) {
	tree := b.plantSleepers(w, 100)
	j := c.prepare(w, tree.command, forced)
	j.start()
	b.awaitTree(c, j, tree.line, tree.tree)
	j.awaitRequests()
	memory = b.pss(slices.DeleteFunc(w.Cgroup.PIDs(), func(pid int) bool {
		name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		return err != nil || string(name) == "sleep\n" || string(name) == "sh\n"
	})...)

	start := time.Now()
	j.stop()
	took = tree.goneAfter(start)
	j.settle()
	return took, memory
}

// noteTable prints a Markdown table whose first row is the heading.
func (b *B) noteTable(rows [][]string) {
	var lines []string
	for _, row := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		lines = append(lines, "| "+strings.Join(row, " | ")+" |")
	}
	b.Notef("%s", strings.Join(lines, "\n"))
}
