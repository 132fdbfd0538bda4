//go:build interop && linux

package acceptance_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/fleet"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// fleetPatience lets a kill wait for hosts on a machine that is overloaded.
const fleetPatience = "--wait=40s"

// fleetHosts makes a network with three hosts that run agents, and the operator's.
func fleetHosts(t *testing.T) (network *fleet.Network, hosts []*fleet.Host, operator *fleet.Host) {
	t.Parallel()
	network = fleet.NewNetwork(t)
	for _, name := range []string{"ant", "bee", "cat"} {
		hosts = append(hosts, network.NewHost(name))
	}
	return network, hosts, network.NewHost("operator")
}

// fleetRun starts a script as the run id, and returns once it has begun.
func fleetRun(w *harness.World, id, script string, flags ...string) *harness.Process {
	args := append(append([]string{"run", "--agent", id}, flags...), "--", "sh", "-c", "echo begun; "+script)
	return w.Start(args...).Await("begun")
}

// fleetStubborn is a tree that ignores SIGTERM, and has left its session.
const fleetStubborn = `trap '' TERM; setsid sleep 171 & sleep 171`

func fleetSleepers(h *fleet.Host) int {
	return strings.Count(h.Launch(h.Inside("sh", "-c", "cat /proc/[0-9]*/cmdline")).Wait().Stdout, "sleep\x00171\x00")
}

func fleetCalls(w *harness.World, id string) (calls int) {
	var runs []struct {
		ID    string `json:"agent_id"`
		Calls int    `json:"calls"`
	}
	w.OK("ps", "--all", "--json").JSON(&runs)
	for _, run := range runs {
		if run.ID == id {
			calls = run.Calls
		}
	}
	return calls
}

func TestInteropFleetHaltWithAHostCutOff(t *testing.T) {
	_, hosts, operator := fleetHosts(t)
	cat := hosts[2]
	const lease, grace = 30, time.Second
	flags := []string{"--lease-ttl-secs", strconv.Itoa(lease), "--grace", grace.String(), "--report", "report.json"}
	runs := []*harness.Process{
		fleetRun(hosts[0].World, "a", fleetStubborn, flags...),
		fleetRun(hosts[1].World, "b", fleetStubborn, flags...),
		fleetRun(cat.World, "c", `(until [ -e cut ]; do sleep 0.05; done; deadbolt admit x; echo "admit: $?") & `+fleetStubborn, flags...),
	}
	harness.Until(t, "the tree to form", func() bool { return fleetSleepers(cat) == 2 })
	cat.Cut()
	cut := time.Now()
	cat.Write("cut", "")

	halt := operator.Run("halt", "--reason", "drill", "--wait=10s").Exits(1)
	halt.StderrHas("host ant: confirmed", "host bee: confirmed", "host cat: unreachable")
	for i := range 2 {
		runs[i].Wait().Exits(137)
		halt.Check(fleetSleepers(hosts[i]) == 0, "a confirmed host has processes left")
	}
	runs[2].Await("admit: 1").Await("deadbolt:store_unavailable")

	// It stops by itself, no later than the operator was told.
	runs[2].Wait().Exits(137)
	var report struct {
		Reason   string    `json:"reason"`
		Proved   bool      `json:"proved"`
		Stopping time.Time `json:"stopping_at"`
	}
	fleetOK(t, json.Unmarshal([]byte(cat.Read("report.json")), &report))
	promised, err := time.Parse(time.RFC3339, regexp.MustCompile(`\d{4}-\S+Z`).FindString(halt.Stderr))
	fleetOK(t, err)
	if report.Reason != "lease_expired" || !report.Proved || fleetSleepers(cat) != 0 ||
		report.Stopping.After(promised) || promised.After(cut.Add(lease*time.Second+grace+time.Second)) {
		t.Errorf("cut off at %v, to be stopped by %v: %+v", cut, promised, report)
	}

	cat.Mend()
	for _, h := range hosts {
		h.Run("run", "--", "touch", "started").Exits(125).StderrHas("deadbolt:halted", "drill").Check(!h.Exists("started"), "it was started")
	}
	cat.OK("ps") // which records the proof that the host had to keep
	operator.OK("halt", fleetPatience)
	operator.OK("rearm")
	cat.OK("run", "--", "true")
	operator.OK("verify")
}

func TestInteropFleetShortOutageCostsNoRun(t *testing.T) {
	_, hosts, operator := fleetHosts(t)
	ant := hosts[0]
	run := fleetRun(ant.World, "a", `while sleep 0.05; do if deadbolt admit x 2>/dev/null; then echo allowed; else echo denied; fi; done`).Await("allowed")
	local := fleetRun(ant.World, "local", fleetStubborn)
	ant.Cut()
	run.Await("denied")

	// A kill on the host itself needs no database, and says what it could not do.
	ant.Run("kill", "--now", "local").Exits(1).StderrHas("not recorded")
	local.Wait().Exits(137).Check(fleetSleepers(ant) == 0, "processes are left")

	ant.Mend()
	run.Until("calls to be allowed again", func() bool {
		return strings.HasSuffix(run.Stdout(), "denied\nallowed\n") || strings.HasSuffix(run.Stdout(), "allowed\nallowed\n")
	})
	operator.OK("kill", "a", fleetPatience).StderrHas("host ant: confirmed")
	run.Wait().Exits(137)
}

func TestInteropFleetSelection(t *testing.T) {
	_, hosts, operator := fleetHosts(t)
	runs := map[string]*harness.Process{}
	for i, h := range hosts {
		for _, team := range []string{"red", "blue"} {
			id := fmt.Sprint(team, i)
			runs[id] = fleetRun(h.World, id, "deadbolt admit read; sleep 171", "--label", "team="+team)
		}
	}
	for _, command := range []string{"ps", "report"} {
		listing := operator.OK(command, "--json", "--label", "team=red", "--host", "bee").StdoutHas("red1")
		listing.Check(!strings.Contains(listing.Stdout, "blue") && !strings.Contains(listing.Stdout, "red0"), "it lists other runs")
	}
	operator.OK("pause", "--host", "cat")
	operator.OK("status", "--agent", "blue2").StdoutHas("paused")
	operator.OK("resume", "--host", "cat")

	operator.OK("kill", "--label", "team=red", fleetPatience).StderrHas("host ant: confirmed", "host bee: confirmed", "host cat: confirmed")
	for i, h := range hosts {
		runs[fmt.Sprint("red", i)].Wait().Exits(137)
		harness.Until(t, "the other team's run to be all that is left", func() bool { return fleetSleepers(h) == 1 })
	}
	operator.OK("events").StdoutHas("red0 kill", "red2 outcome", "blue1 decision allow read", "host=cat")
	operator.OK("export", "--agent", "blue1").StdoutHas(`"decision":"allow"`)

	// A detached run's output stays on its host, and the others say so.
	hosts[1].OK("run", "--detach", "--agent", "away", "--", "echo", "hello")
	operator.OK("wait", "away")
	hosts[1].OK("logs", "away").StdoutHas("hello")
	operator.Run("logs", "away").Exits(1).StderrHas("bee")
	operator.OK("halt", fleetPatience)
	operator.OK("prune", "--before", "0s")
	operator.OK("verify")
}

func TestInteropFleetRaces(t *testing.T) {
	_, hosts, operator := fleetHosts(t)
	operator.OK("--lease-ttl-secs", "600", "ensure", "--agent", "team")
	operator.OK("policy", "--agent", "team", "--spend-cap", "10.5", "--irreversible", "deploy")

	// Each host offers the gate to eight callers of its own, all for one run.
	for _, h := range hosts {
		h.Setenv("DEADBOLT_TOKEN", strings.Repeat("t", 32))
		h.Setenv("DEADBOLT_SOCK", h.Path("gate.sock"))
		h.Setenv("DEADBOLT_AGENT", "team")
		h.Start("serve", "--bind", h.Path("gate.sock")).Listening("unix", h.Path("gate.sock"))
	}
	race := func(call string, want int) {
		t.Helper()
		var racers []*harness.Process
		for _, h := range hosts {
			racers = append(racers, h.Launch(h.Inside("sh", "-c", `for i in 1 2 3 4 5 6 7 8; do deadbolt admit `+call+` && echo allowed & done; wait`)))
		}
		var said string
		for _, racer := range racers {
			result := racer.Wait()
			said += result.Stdout + result.Stderr
		}
		if strings.Count(said, "allowed\n") != want || strings.Contains(said, "store_unavailable") {
			t.Fatalf("want %d allows of %s:\n%s", want, call, said)
		}
	}
	race("pay --cost 1", 10)
	operator.OK("approve", "--agent", "team", "--tool", "deploy")
	race("deploy", 1)

	// The 23 calls that were denied share one request, which any host can answer.
	requests := regexp.MustCompile(`req-\w+`).FindAllString(hosts[1].OK("pending", "--json").Stdout, -1)
	if len(requests) != 1 {
		t.Fatalf("the inbox has %v", requests)
	}
	operator.OK("approve", "--request", requests[0])
	race("deploy", 1)
	if calls := fleetCalls(operator.World, "team"); calls != 12 {
		t.Errorf("%d calls are counted", calls)
	}
	operator.OK("verify")
}

func TestInteropFleetSurvivesTheServersEnd(t *testing.T) {
	for name, end := range map[string]func(*fleet.Server){"restarted": (*fleet.Server).Stop, "killed": (*fleet.Server).Kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The gate must not rely on the server's own wish to sync.
			server := fleet.NewServer(t, "synchronous_commit=off", "wal_writer_delay=10s")
			operator := fleet.Apart(t, "operator", server.URL())
			const limit = 100
			const caller = `while :; do if why=$(deadbolt admit x 2>&1); then echo allowed; else echo "$why"; case $why in *spend_cap*) break;; esac; sleep 0.05; fi; done`
			runs := map[string]*harness.Process{}
			for _, host := range []string{"ant", "bee", "cat"} {
				w := fleet.Join(harness.New(t), host, server.URL())
				runs[host] = fleetRun(w, host, `until [ -e `+operator.Path("go")+` ]; do sleep 0.05; done; `+
					`call() { `+caller+`; }; call & call; wait; echo finished; sleep 171`, "--max-calls", strconv.Itoa(limit))
			}
			operator.OK("--lease-ttl-secs", "600", "ensure", "--agent", "dead")
			operator.OK("kill", "dead")
			operator.Write("go", "")
			for _, run := range runs {
				run.Await("allowed")
			}

			end(server)
			operator.Run("ps").Exits(1).StderrHas("deadbolt:store_unavailable")
			server.Start()

			for host, run := range runs {
				said := run.Await("finished").Stdout()
				allowed, doubtful := strings.Count(said, "allowed\n"), strings.Count(said, "deadbolt:store_unavailable")
				recorded := strings.Count(operator.OK("export", "--agent", host).Stdout, `"decision":"allow"`)
				// Each caller can have had one commit whose answer was lost.
				if allowed > limit || allowed < limit-min(2, doubtful) || recorded != limit || fleetCalls(operator, host) != limit {
					t.Errorf("%s was allowed %d calls of %d, with %d in doubt and %d on record", host, allowed, limit, doubtful, recorded)
				}
			}
			operator.OK("status", "--agent", "dead").StdoutHas("killed")
			operator.OK("verify")
			operator.OK("halt", fleetPatience).StderrHas("host ant: confirmed", "host bee: confirmed", "host cat: confirmed")
		})
	}
}

func TestInteropFleetHundredRunsThroughAPooler(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t)
	url := server.Pooler()
	operator := fleet.Apart(t, "operator", url)
	var runs []*harness.Process
	for host := range 4 {
		w := fleet.Join(harness.New(t), fmt.Sprint("host", host), url)
		w.Life *= 3
		for range 25 {
			runs = append(runs, w.Start("run", "--label", "team=a", "--", "sh", "-c", "deadbolt admit x && echo allowed && exec sleep 300").Await("allowed"))
		}
	}
	if n := server.Connections(); n > 20 {
		t.Errorf("the server has %d connections", n)
	}
	kill := operator.OK("kill", "--label", "team=a", fleetPatience)
	kill.Check(strings.Count(kill.Stderr, "confirmed, 25 runs") == 4, "want four hosts confirmed")
	for _, run := range runs {
		run.Wait().Exits(137)
	}
}
