package main

import (
	"os"
	"strconv"
	"time"
)

func init() { register("agents", benchNoAgent) }

// benchNoAgent times what a policy costs a job that starts no agent: the hook's
// folder is checked at both ends, and the tree is watched. BENCH_PEER may name
// another deadbolt binary to compare with, in place of --hooks none.
func benchNoAgent(b *B) {
	w := b.World()
	for i := range 20 { // a home that has been lived in
		for _, dir := range []string{"home/", "home/.codex/", "home/.gemini/"} {
			w.Write(dir+"file"+strconv.Itoa(i), "")
		}
	}
	peer, peerName, peerArgs := w.Bin, "--hooks none", []string{"run", "--hooks", "none", "--tools", "Read", "--", "true"}
	if other := os.Getenv("BENCH_PEER"); other != "" {
		peer, peerName, peerArgs = other, "BENCH_PEER", []string{"run", "--tools", "Read", "--", "true"}
	}
	b.Compare(Row{Measure: "run --tools Read -- true", Peer: peerName, Target: AtMostTimes(1.1)}, 300,
		func() time.Duration { return b.Time(w.Command("run", "--tools", "Read", "--", "true")) },
		func() time.Duration { return b.Time(w.Program(peer, peerArgs...)) })

	watched, plain := b.superviseSleepers(w, 1, "--tools", "Read"), b.superviseSleepers(w, 1)
	loads := b.loads(watched.deadbolt(), plain.deadbolt())
	b.Report(Row{Measure: "idle run with a policy, CPU of both processes", Unit: Cores, Figure: loads[0],
		Peer: "no policy", PeerFigure: loads[1], Target: AtMost(0.002)})
}
