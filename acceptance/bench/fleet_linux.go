package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/fleet"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func init() { register("fleet", fleetSuite) }

func fleetSuite(b *B) {
	for _, program := range []string{"initdb", "postgres", "pgbench", "pgbouncer"} {
		if _, err := exec.LookPath(program); err != nil {
			b.Skipf("%s is not on PATH; on Debian, add /usr/lib/postgresql/*/bin and /usr/sbin", program)
		}
	}
	b.Part(fleetAdmissions)
	b.Part(func(b *B) { fleetOfRuns(b, false) })
	b.Part(func(b *B) { fleetOfRuns(b, true) })
	b.Part(fleetOfLeases)
	b.Notef("The server and all its clients share this machine's cores. Every commit is synced.")
}

// scaled shortens a time of measuring for a quick run.
func (b *B) scaled(d time.Duration) time.Duration {
	if b.Quick {
		return d / 5
	}
	return d
}

func (b *B) sharedGate(url string, connections int) *admission.Gate {
	gate, err := admission.Open(context.Background(), admission.Options{Paths: admission.Paths{DB: url}, Connections: connections})
	b.Must(err)
	b.Cleanup(func() { gate.Close() })
	return gate
}

// pgbenchScript is the least that a gate could do: a locked read and an insert.
const pgbenchScript = `BEGIN;
SELECT calls FROM floor_runs WHERE id = :client_id FOR UPDATE;
INSERT INTO floor_records (run, payload) VALUES (:client_id, '{"code":"ok","outcome":"allow","tool":"read"}');
COMMIT;
`

func fleetAdmissions(b *B) {
	server, w := fleet.NewServer(b), b.World()
	url := server.URL() + "&sslmode=disable"
	server.SQL("fleet", "SET ROLE "+fleet.User+`; CREATE TABLE floor_runs(id int PRIMARY KEY, calls bigint);
		INSERT INTO floor_runs SELECT generate_series(0, 99), 0; CREATE TABLE floor_records(seq bigserial PRIMARY KEY, run int,
			payload text)`)
	script := w.Write("floor.sql", pgbenchScript)

	// Both kinds of trial last two seconds, and return the time of one transaction.
	pgbench := func(clients int, mode string) Trial {
		return func() time.Duration {
			cmd := w.Program("pgbench", "-n", "-T2", "-j2", "-c", strconv.Itoa(clients), "-M", mode, "-f", script, url)
			_, rest, _ := strings.Cut(w.Launch(cmd).Wait().Exits(0).Stdout, "tps = ")
			return time.Duration(float64(time.Second) / b.number(strings.Fields(rest)[0]))
		}
	}
	for _, clients := range []int{1, 8} {
		fmt.Fprintf(os.Stderr, "measuring admissions of %d runs\n", clients)
		samples := b.Interleave(5, b.admitFor(url, clients, 2*time.Second), pgbench(clients, "simple"), pgbench(clients, "prepared"))
		for i, peer := range []string{"pgbench, a locked read and an insert", "the same, prepared"} {
			b.Report(Row{
				Measure: fmt.Sprintf("Admissions, unrelated runs: %d", clients), Unit: PerSecond, Figure: 1 / samples[0].Median(),
				Peer: peer, PeerFigure: 1 / samples[1+i].Median(), Target: AtLeastTimes(0.5),
			})
		}
	}
}

// admitFor gives each of several runs a gate of its own, as its supervisor would have.
func (b *B) admitFor(url string, runs int, window time.Duration) Trial {
	ctx, gates := context.Background(), map[string]*admission.Gate{}
	for range runs {
		gate := b.sharedGate(url, 1)
		claimed, err := gate.Supervision().Claim(ctx, admission.Claim{TTL: time.Hour})
		b.Must(err)
		_, err = gate.Supervision().Watch(ctx, claimed.Run.ID)
		b.Must(err)
		gates[claimed.Run.ID] = gate
	}
	return func() time.Duration {
		var allowed atomic.Int64
		var callers sync.WaitGroup
		start := time.Now()
		for id, gate := range gates {
			callers.Go(func() {
				for time.Since(start) < window {
					b.Must(gate.Dispatch(ctx, admission.Request{Run: id, Tool: "read"}, func(context.Context) error { return nil }))
					allowed.Add(1)
				}
			})
		}
		callers.Wait()
		return time.Since(start) / time.Duration(max(allowed.Load(), 1))
	}
}

// fleetOfRuns measures 100 real runs on four hosts, idle and then killed from a fifth.
func fleetOfRuns(b *B, pooled bool) {
	const hosts, runs = 4, 100
	way, settings := "direct", []string{"max_connections=120"}
	if pooled {
		way, settings = "through PgBouncer", nil
	}
	network := fleet.NewNetwork(b, settings...)
	url := network.URL()
	if pooled {
		url = network.Pooler()
	}
	var machines []*fleet.Host
	for i := range hosts + 1 {
		machines = append(machines, network.NewHost(fmt.Sprint("host", i)))
		machines[i].Setenv("DEADBOLT_DB", url)
	}
	start := func() (started []*harness.Process) {
		for i := range runs {
			started = append(started,
				machines[i%hosts].Start("run", "--label", "team=a", "--", "sh", "-c", "echo begun; exec sleep 600").Await("begun"))
		}
		time.Sleep(time.Second)
		return started
	}
	kill := func(started []*harness.Process) time.Duration {
		took := b.Time(machines[hosts].Command("kill", "--label", "team=a"))
		for _, run := range started {
			run.Wait().Exits(137)
		}
		return took
	}

	fmt.Fprintf(os.Stderr, "measuring %d runs, %s\n", runs, way)
	started := start()
	window, before := b.scaled(30*time.Second), network.CPU()
	time.Sleep(window)
	b.Report(Row{Measure: "Server's load from 100 idle runs, " + way, Unit: Cores,
		Figure: (network.CPU() - before).Seconds() / window.Seconds()})
	b.Report(Row{Measure: "Server's connections for 100 runs, " + way, Unit: Count, Figure: float64(network.Connections())})
	kill(started)
	kills := b.Interleave(5, func() time.Duration { return kill(start()) })
	b.Report(Row{Measure: "kill --label to all confirmed, 100 runs on 4 hosts, " + way, Unit: Seconds, Figure: kills[0].Median(),
		Target: AtMost(1)})
}

// fleetOfLeases has 10,000 goroutines ask of the server what idle supervisors
// with the default lease do, over as many connections as a pooler would use.
func fleetOfLeases(b *B) {
	const holders, lookEvery, keepEvery = 10_000, time.Second, admission.DefaultTTL / 6
	server := fleet.NewServer(b)
	url := server.URL() + "&sslmode=disable"
	gate, team := b.sharedGate(url, 20), map[string]string{"team": "a"}
	ctx, stop := context.WithCancel(context.Background())
	var holding sync.WaitGroup
	defer holding.Wait()
	defer stop()
	every := func(interval time.Duration, do func()) {
		holding.Go(func() {
			for next := time.Now().Add(rand.N(interval)); ctx.Err() == nil; next = next.Add(interval) {
				select {
				case <-time.After(time.Until(next)):
					do()
				case <-ctx.Done():
				}
			}
		})
	}

	fmt.Fprintf(os.Stderr, "measuring %d lease holders\n", holders)
	var mu sync.Mutex
	var keeps Samples
	var looks atomic.Int64
	ids := make([]string, holders)
	for i := range ids {
		claimed, err := gate.Supervision().Claim(ctx, admission.Claim{Labels: team})
		b.Must(err)
		ids[i] = claimed.Run.ID
		every(keepEvery, func() {
			start := time.Now()
			_ = gate.Supervision().Keep(ctx, ids[i]) // what counts is whether leases are lost
			mu.Lock()
			defer mu.Unlock()
			keeps = append(keeps, time.Since(start))
		})
	}
	for _, id := range ids {
		every(lookEvery, func() {
			if _, err := gate.Supervision().Standing(ctx, id); err == nil {
				looks.Add(1)
			}
		})
	}
	window, before := b.scaled(admission.DefaultTTL+keepEvery), server.CPU()
	mu.Lock()
	keeps = nil
	mu.Unlock()
	time.Sleep(window)
	load, looked := (server.CPU()-before).Seconds()/window.Seconds(), float64(looks.Load())/window.Seconds()
	mu.Lock()
	slowKeep := keeps.Percentile(99)
	mu.Unlock()

	start := time.Now()
	killed, err := b.sharedGate(url, 1).KillWhere(ctx, admission.Filter{Labels: team})
	took := time.Since(start)
	b.Must(err)
	lost := holders
	for _, run := range killed.Owned {
		if run.Reason == admission.ReasonKilled {
			lost--
		}
	}
	const of = "10,000 lease holders: "
	b.Report(Row{Measure: of + "leases lost", Unit: Count, Figure: float64(lost)})
	b.Report(Row{Measure: of + "renewal, 99th percentile", Unit: Seconds, Figure: slowKeep})
	b.Report(Row{Measure: of + "looks answered", Unit: PerSecond, Figure: looked, Peer: "looks due",
		PeerFigure: holders / lookEvery.Seconds()})
	b.Report(Row{Measure: of + "server's load", Unit: Cores, Figure: load})
	b.Report(Row{Measure: of + "one commit that kills all", Unit: Seconds, Figure: took.Seconds()})
}
