package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

func init() {
	register("manage", func(b *B) {
		b.Part(benchWatchedRun)
		b.Part(func(b *B) { benchPs(b, 1) })
		b.Part(func(b *B) { benchPs(b, 200) })
		for _, containment := range []string{"cgroup", "subreaper"} {
			b.Part(func(b *B) { benchManyRuns(b, containment) })
			b.Part(func(b *B) { benchPause(b, containment) })
		}
		b.Part(func(b *B) { benchLogs(b, "large writes", "head -c 400000000 /dev/zero") })
		b.Part(func(b *B) { benchLogs(b, "buffered lines", "seq 20000000") })
		b.Part(func(b *B) {
			benchLogs(b, "a write per line", `i=0; while [ $((i += 1)) -le 300000 ]; do echo "line $i of a long job's log"; done`)
		})
	})
}

func benchWatchedRun(b *B) {
	w := b.World()
	healthy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	b.Cleanup(healthy.Close)
	var measures []string
	var sets [][]int
	for _, flags := range []string{
		"--health-cmd true --idle-timeout 10m",
		"--health-url URL --idle-timeout 10m",
		"--health-cmd true --idle-timeout 90s --health-interval 1s",
		"--health-cmd true --idle-timeout 90s --health-interval 1s --containment subreaper",
	} {
		measures = append(measures, "100 processes, "+flags)
		sets = append(sets, b.superviseSleepers(w, 100, strings.Fields(strings.Replace(flags, "URL", healthy.URL, 1))...).deadbolt())
	}
	for i, load := range b.loads(sets...) {
		b.Report(Row{Measure: measures[i], Unit: Cores, Figure: load, Target: AtMost(0.01)})
	}
}

func benchPs(b *B, runs int) {
	w := b.World()
	for range runs {
		w.OK("run", "--detach", "--deadline", "10m", "--", "sleep", "600")
	}
	defer w.OK("kill", "--all")
	for _, args := range [][]string{{"ps"}, {"ps", "--json"}} {
		b.Compare(Row{Measure: fmt.Sprintf("%s, live runs: %d", strings.Join(args, " "), runs), Peer: "ps -ef", Target: AtMostTimes(3)}, 30,
			func() time.Duration { return b.Time(w.Command(args...)) },
			func() time.Duration { return b.Time(w.Program("ps", "-ef")) })
	}
}

// benchManyRuns pauses and kills whole hosts of idle runs. An ordinary user has no cgroup.
func benchManyRuns(b *B, containment string) {
	user := harness.Root
	if containment == "subreaper" {
		user = harness.Unprivileged
	}
	w := b.World(user)
	pauses := map[int]Samples{}
	killAll := func(runs int) Trial {
		return func() time.Duration {
			for range runs {
				w.OK("run", "--detach", "--containment", containment, "--label", "a=b", "--deadline", "10m", "--", "sleep", "600")
			}
			time.Sleep(time.Second) // until they are idle
			pauses[runs] = append(pauses[runs], b.Time(w.Command("pause", "--label", "a=b")))
			w.OK("resume", "--label", "a=b")
			return b.Time(w.Command("kill", "--all"))
		}
	}
	b.Compare(Row{Measure: "kill --all, 200 runs, " + containment, Peer: "20 runs", Target: AtMostTimes(12)}, 3, killAll(200), killAll(20))
	b.Report(Row{Measure: "pause --label, 200 runs, " + containment, Unit: Seconds, Figure: pauses[200].Median(),
		Peer: "20 runs", PeerFigure: pauses[20].Median(), Target: AtMostTimes(12)})
}

func benchPause(b *B, containment string) {
	w := b.World()
	stop := func(tree *sleepers) time.Duration {
		defer tree.process.Wait()
		return b.Time(w.Command("kill", "--now", tree.id))
	}
	start := func() *sleepers { return b.superviseSleepers(w, 1000, "--containment", containment) }
	b.Compare(Row{Measure: "pause, 1000 processes, " + containment, Peer: "kill --now", Target: AtMostTimes(2)}, 10,
		func() time.Duration {
			tree := start()
			defer stop(tree)
			return b.Time(w.Command("pause", tree.id))
		},
		func() time.Duration { return stop(start()) })
}

// benchLogs times a writer from its launch until all of its output is stored.
// Each sample's files are removed before the next, outside the timing.
func benchLogs(b *B, kind, writer string) {
	var size, peak float64
	samples := b.Interleave(7, func() (took time.Duration) {
		b.Part(func(b *B) {
			w := b.World()
			w.OK("run", "--", "true")
			took = b.Time(w.Command("run", "--detach", "--agent", "job", "--", "sh", "-c",
				writer+"; cat /proc/$PPID/status >status || true")) +
				b.Time(w.Command("wait", "job"))
			if status := w.Read("status"); status != "" {
				peak = max(peak, b.sizeField(status, "VmHWM"))
			}
		})
		return took
	}, func() (took time.Duration) {
		b.Part(func(b *B) {
			w := b.World()
			took = b.Time(w.Shell("{ " + writer + "; } >log"))
			info, err := os.Stat(w.Path("log"))
			b.Must(err)
			size = float64(info.Size())
		})
		return took
	})
	b.Report(Row{Measure: "log of a detached run, " + kind, Unit: BytesPerSecond, Figure: size / samples[0].Median(),
		Peer: "redirect to a file", PeerFigure: size / samples[1].Median(), Target: AtLeastTimes(0.5)})
	b.Report(Row{Measure: "… peak RSS of the supervisor, for " + Bytes(size), Unit: Bytes, Figure: peak})
}
