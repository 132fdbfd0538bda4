package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/shirou/gopsutil/v3/process"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// floodVariable makes this program admit as the run that it names, flat out.
const floodVariable = "BENCH_FLOOD"

func init() {
	if run := os.Getenv(floodVariable); run != "" {
		fmt.Fprintln(os.Stderr, flood(run))
		os.Exit(1)
	}
	register("gate-load", benchKillUnderLoad)
	register("gate-large", benchLargeStore)
}

// flood ends with its parent, or when it is denied.
func flood(run string) error {
	ctx, parent := context.Background(), os.Getppid()
	gate, err := admission.Open(ctx, admission.Options{})
	if err != nil {
		return err
	}
	for calls := 0; calls%1000 != 0 || os.Getppid() == parent; calls++ {
		if decision, err := gate.Admit(ctx, admission.Request{Run: run, Tool: "fetch", Dest: &gateDests[0]}); !decision.Allowed {
			return fmt.Errorf("denied %s: %w", decision.Code, err)
		}
		if calls == 0 {
			fmt.Println("flooding")
		}
	}
	return gate.Close()
}

// benchKillUnderLoad also floods a different store, which shows how much of the
// delay is a busy machine and how much a busy store.
func benchKillUnderLoad(b *B) {
	self, err := os.Executable()
	b.Must(err)
	store, other := newGateStore(b), newGateStore(b)
	for i := range 8 {
		store.worker(fmt.Sprint("flood-", i))
		other.worker(fmt.Sprint("flood-", i))
	}
	kills := make([]Samples, 3)
	during := func(i int, flooded *gateStore, processes int) Trial {
		return func() time.Duration {
			for n := range processes {
				cmd := flooded.Program(self)
				cmd.Env = append(cmd.Env, fmt.Sprint(floodVariable, "=flood-", n))
				defer stopFlood(b, flooded.Launch(cmd).Await("flooding"))
			}
			for range 20 {
				kills[i] = append(kills[i], store.killTrial()())
			}
			return 0
		}
	}
	b.Interleave(5, during(0, store, 8), during(1, store, 0), during(2, other, 8))
	const measure = "kill while 8 processes admit flat out"
	reportCalls(b, measure, "a quiet store", kills, 50, AtMostTimes(3))
	reportCalls(b, measure+", p99", "a quiet store", kills, 99, Target{})
	reportCalls(b, measure, "they use another store", []Samples{kills[0], kills[2]}, 50, Target{})
}

func stopFlood(b *B, p *harness.Process) {
	if !p.Running() {
		b.Fatalf("a process stopped admitting: %s", p.Stderr())
	}
	b.Must(p.Cmd.Process.Kill())
	p.Wait()
}

// fill gives the store that many ended runs, and ten times as many records, of
// which four in ten are of the one live run "busy".
func (s *gateStore) fill(runs int) {
	ctx, busy := context.Background(), s.admits(s.worker("busy"))
	inParallel(256, runs, func(_, i int) {
		// Scattered, as generated ids are.
		id := fmt.Sprintf("%.6x", sha256.Sum256(fmt.Append(nil, i)))
		_, err := s.gate.Issue(ctx, id, admission.Lease{})
		s.b.Must(err)
		for range 2 {
			admitCall(s.b, s.gate.Admit, admission.Request{Run: id, Tool: "read"})()
			busy()
		}
		_, err = s.gate.Supervision().End(ctx, id, admission.Ending{Reason: "completed"})
		s.b.Must(err)
	})
	s.OK("status", "busy") // lets the mirror catch up before anything is timed
}

func benchLargeStore(b *B) {
	runs := 100_000
	if b.Quick {
		runs /= 10
	}
	size := fmt.Sprintf("%d ended runs and %d records", runs, 10*runs)
	fmt.Fprintln(os.Stderr, "making a store of", size)
	large, small, empty := newGateStore(b), newGateStore(b), newGateStore(b)
	large.fill(runs)
	small.fill(runs / 10)

	hashMirror := func() time.Duration {
		start := time.Now()
		mirror, err := os.Open(large.Events)
		b.Must(err)
		defer mirror.Close()
		_, err = io.Copy(sha256.New(), mirror)
		b.Must(err)
		return time.Since(start)
	}
	for _, c := range []struct {
		measure string
		args    []string
	}{{"verify, " + size, []string{"verify"}}, {fmt.Sprintf("export, %d records", 4*runs), []string{"export", "busy"}}} {
		took, peak := watchMemory(b, large.Command(c.args...))
		_, smallPeak := watchMemory(b, small.Command(c.args...))
		b.Report(Row{Measure: c.measure, Unit: Seconds, Figure: took.Seconds(), Peer: "SHA-256 of the whole mirror",
			PeerFigure: hashMirror().Seconds()})
		b.Report(Row{Measure: c.measure + ", peak memory", Unit: Bytes, Figure: peak, Peer: "a tenth of that", PeerFigure: smallPeak})
	}

	b.Compare(Row{Measure: "kill, " + size, Peer: "an empty store", Target: AtMostTimes(1.2)}, 200, large.killTrial(), empty.killTrial())
	ask := func(s *gateStore) func() { return s.serve(s.Path("gate.sock")).asking(s.worker("worker")).keptCall() }
	reportCalls(b, "admission, Unix socket, "+size, "an empty store", inBlocks(b, 20, 200, ask(large), ask(empty)), 50, AtMostTimes(1.2))
}

// watchMemory runs a command, and returns its time and the most resident memory
// that it was seen with. The kernel's own maximum would include this process's.
func watchMemory(b *B, cmd *exec.Cmd) (took time.Duration, peak float64) {
	start := time.Now()
	b.Must(cmd.Start())
	watched, ended := &process.Process{Pid: int32(cmd.Process.Pid)}, make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			b.Must(err)
			return time.Since(start), peak
		case <-time.After(5 * time.Millisecond):
			if memory, err := watched.MemoryInfo(); err == nil {
				peak = max(peak, float64(memory.RSS))
			}
		}
	}
}
