package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

func init() {
	register("run", func(b *B) {
		b.Part(benchLaunch)
		for _, containment := range []string{"cgroup", "subreaper"} {
			b.Part(func(b *B) { benchKill(b, containment, 100, 60, AtMostTimes(2)) })
			b.Part(func(b *B) { benchKill(b, containment, 1000, 40, AtMostTimes(1.3)) })
		}
		b.Part(benchObedientStop)
		b.Part(benchIdleRun)
	})
}

func benchLaunch(b *B) {
	w := b.World()
	for _, args := range []string{"run -- true", "run --containment subreaper -- true"} {
		b.Compare(Row{Measure: args + ", by hyperfine", Peer: "timeout 10 true", Target: AtMostTimes(10)}, 6,
			hyperfine(b, w, w.Bin+" "+args), hyperfine(b, w, "timeout 10 true"))
	}
}

// benchKill times both sides to the hang-up of the tree's lifeline. The peer is
// one write from this process, so only deadbolt pays for starting a program.
func benchKill(b *B, containment string, size, rounds int, target Target) {
	w := b.World()
	var returns Samples
	row := Row{Measure: fmt.Sprintf("kill --now to an empty tree, %d processes, %s", size, containment), Peer: "write to cgroup.kill",
		Target: target}
	b.Compare(row, rounds, func() time.Duration {
		tree := b.superviseSleepers(w, size, "--containment", containment)
		kill := w.Command("kill", "--now", tree.id)
		start := time.Now()
		b.Must(kill.Start())
		took := tree.goneAfter(start)
		b.Must(kill.Wait())
		returns = append(returns, time.Since(start))
		tree.process.Wait()
		return took
	}, func() time.Duration {
		cgroup, err := harness.NewCgroup()
		if err != nil {
			b.Skipf("the peer needs a cgroup: %v", err)
		}
		defer func() { b.Must(cgroup.Remove()) }()
		tree := b.plantSleepers(w, size)
		cmd := w.Program(tree.command[0], tree.command[1:]...)
		cgroup.Enter(cmd.SysProcAttr)
		tree.start(w, cmd)
		start := time.Now()
		b.Must(os.WriteFile(filepath.Join(cgroup.Dir, "cgroup.kill"), []byte("1"), 0))
		return tree.goneAfter(start)
	})
	b.Report(Row{Measure: "… until kill has proved and recorded it, and exits", Figure: returns[1:].Median(), Unit: Seconds})
}

func benchObedientStop(b *B) {
	const size, grace = 100, 2 * time.Second
	w := b.World()
	b.Compare(Row{Measure: "kill of 100 processes that obey TERM, grace 2 s", Peer: "TERM to their group",
		Target: AtMost(grace.Seconds())}, 20,
		func() time.Duration {
			return b.Time(w.Command("kill", b.superviseSleepers(w, size, "--grace", grace.String()).id))
		}, func() time.Duration {
			tree := b.plantSleepers(w, size)
			tree.start(w, w.Program(tree.command[0], tree.command[1:]...))
			start := time.Now()
			b.Must(syscall.Kill(-tree.process.PID(), syscall.SIGTERM))
			return tree.goneAfter(start)
		})
}

func benchIdleRun(b *B) {
	w := b.World()
	tree := b.superviseSleepers(w, 1)
	peer := w.Launch(w.Program("timeout", "120", "sleep", "120"))
	b.Cleanup(func() { peer.Signal(syscall.SIGTERM); peer.Wait() })
	loads := b.loads(tree.deadbolt())
	b.Report(Row{Measure: "idle run, private memory of both processes", Unit: Bytes, Figure: b.privateMemory(tree.deadbolt()...),
		Peer: "timeout", PeerFigure: b.privateMemory(peer.PID()), Target: AtMost(6e6)})
	b.Report(Row{Measure: "idle run, CPU of both processes", Unit: Cores, Figure: loads[0], Target: AtMost(0.001)})
}
