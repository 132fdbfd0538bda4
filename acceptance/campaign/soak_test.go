//go:build campaign && linux

package campaign

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// maxLog is twice the size at which writers wait for the log to start over.
const maxLog = 64 << 20

// TestCrowd starts many runs at once on one store, has each make a call, and
// kills them all. Each wave must leave nothing behind.
func TestCrowd(t *testing.T) {
	begin(t)
	counts, size := newTally(t), 200
	if short() {
		size = 30
	}
	play(t, "crowd", func(r *round) {
		w := harness.NewStranger(r)
		w.Life = 5 * time.Minute
		for wave := range sized(1, 5) {
			play(t, fmt.Sprint("wave ", wave), func(r *round) {
				w := w.With(r)
				var runs []*harness.Process
				for n := range size {
					runs = append(runs, w.Start("run", "--containment", []string{"cgroup", "subreaper"}[n%2], "--",
						"sh", "-c", "deadbolt admit read || exit; sleep 300 & echo admitted; exec sleep 300"))
				}
				for _, run := range runs {
					run.Await("admitted")
				}
				listed := w.OK("ps", "--json")
				listed.Check(strings.Count(listed.Stdout, `"agent_id"`) == size, "want %d runs", size)
				w.OK("kill", "--all")
				for _, run := range runs {
					run.Wait().Exits(137)
				}
				nothingLeft(r, w)
				if use := measure(w); use["log bytes"] > maxLog || use["sockets and records"] > 0 {
					r.Fatalf("after the wave: %v", use)
				}
				counts.add(fmt.Sprint("waves of ", size, " runs"))
			})
		}
		w.OK("verify")
	})
}

// TestSoak keeps a server, a run and a proxy going while other runs, nested
// runs, proxies and connections come and go. What they use must level off: the
// last third of the time may need little more than the third before it.
func TestSoak(t *testing.T) {
	begin(t)
	counts, length := newTally(t), sized(0, 12*time.Minute)
	play(t, "soak", func(r *round) {
		w := harness.NewStranger(r)
		w.Life = length + 10*time.Minute
		w.OK("ensure", "--agent", "served", longLease)
		server := serve(r, w, w.Command("serve", "--bind", w.Path("gate.sock")), "gate.sock")
		w.Sh("mkfifo orders").Exits(0)
		outer, inside := startRun(r, w, "outer",
			`exec <>orders; while read n; do deadbolt run -- deadbolt admit read; echo "nested $n: $?"; done`)
		lasting := startProxy(r, w)
		routes := []caller{callerOf(operator(r, w, "gate.sock", "served")), callerOf(inside), lasting.call}

		var samples []map[string]int
		for start := time.Now(); time.Since(start) < length || len(samples) < 24; {
			step, began := len(samples), time.Now()
			play(t, fmt.Sprint("step ", step), func(r *round) {
				w.With(r).Sh(`echo $1 >orders`, fmt.Sprint(step)).Exits(0)
				comeAndGo(r, w.With(r), random(t, step), inside.Address)
			})
			outer.Await(fmt.Sprintf("nested %d: 0", step))
			for n := range 60 {
				if t.Failed() || !routes[n%len(routes)](fmt.Sprint("call-", n)) {
					r.Fatalf("step %d: call %d was not allowed", step, n)
				}
			}
			counts.sum("runs and proxies", 3)
			counts.sum("admissions", 62)
			samples = append(samples, measure(w))
			if length > 0 {
				time.Sleep(500*time.Millisecond - time.Since(began))
			}
		}
		levelsOff(r, samples, counts)

		lasting.hangUp().Exits(0)
		w.OK("kill", "outer")
		server.Signal(syscall.SIGTERM)
		nothingLeft(r, w)
		w.OK("verify")
	})
}

// comeAndGo is one run and one proxy from start to end, and a rude client.
func comeAndGo(r *round, w *harness.World, choices *rand.Rand, runSocket string) {
	run := w.Start("run", "--name", "visitor", "--containment", pick(choices, "cgroup", "subreaper"), "--", "sh", "-c",
		"echo up; exec sleep 60").Await("up")
	if choices.IntN(2) == 0 {
		w.OK("kill", "visitor")
	} else {
		run.Signal(syscall.SIGTERM)
	}
	run.Wait()

	visitor := startProxy(r, w)
	if !visitor.call("visitor") {
		r.Fatalf("a new proxy denied its call: %s", visitor.Stderr())
	}
	visitor.hangUp().Exits(0)

	for _, socket := range []string{w.Path("gate.sock"), runSocket} {
		conn, err := net.Dial("unix", socket)
		r.must(err)
		fmt.Fprint(conn, pick(choices, "", "POST /admit HTTP/1.1\r\nContent-Le", "nonsense\r\n\r\n"))
		conn.Close()
	}
}

// measure sums up what a stranger's world is using.
func measure(w *harness.World) map[string]int {
	watchers, _ := filepath.Glob(w.DB + "-watch/*")
	use := map[string]int{"cgroups": len(w.Cgroup.Below()), "sockets and records": len(w.Registered()) + len(watchers)}
	if log, err := os.Stat(w.DB + "-wal"); err == nil {
		use["log bytes"] = int(log.Size())
	}
	for _, pid := range w.Cgroup.PIDs() {
		descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, memory, _ := strings.Cut(string(status), "RssAnon:")
		var kB int
		_, _ = fmt.Sscan(memory, &kB) // one that has just gone uses none
		use["processes"]++
		use["descriptors"] += len(descriptors)
		use["memory kB"] += kB
	}
	return use
}

func levelsOff(r *round, samples []map[string]int, counts *tally) {
	third := len(samples) / 3
	// Caches take minutes to fill, so only a long soak can be strict about memory.
	memorySlack := 16 << 10
	if *full {
		memorySlack = 4 << 10
	}
	for name, slack := range map[string]int{
		"processes": 0, "cgroups": 0, "sockets and records": 0, "descriptors": 10, "memory kB": memorySlack, "log bytes": maxLog,
	} {
		var series []int
		for _, sample := range samples {
			series = append(series, sample[name])
		}
		before, after := median(series[third:2*third]), median(series[2*third:])
		counts.sum(name+" in the second third", before)
		counts.sum(name+" in the last third", after)
		if after > before+slack || name == "log bytes" && slices.Max(series) > maxLog {
			r.Fatalf("%s did not level off: from %d to %d, and at most %d", name, before, after, slices.Max(series))
		}
	}
}

func median(values []int) int { return slices.Sorted(slices.Values(values))[len(values)/2] }
