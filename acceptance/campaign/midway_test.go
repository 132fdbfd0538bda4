//go:build campaign && linux

package campaign

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// ampleGrace is more than a job that cleans up needs, unless the stop leaves it waiting.
const ampleGrace = "20s"

// A midway is a round that stops a job in the middle of its work, in a world and
// a network of its own.
type midway struct {
	stop
	*network
	w       *harness.World
	counts  *tally
	choices *rand.Rand
	line    *hostile.Lifeline
	// nested puts the run inside another, whose supervisor serves it and lives on.
	nested, stubborn bool
	// acknowledged is when kill returned, or else run.
	acknowledged time.Time
}

func playMidway(t *testing.T, rounds int, body func(*midway)) {
	begin(t)
	counts := newTally(t)
	playAll(t, rounds, 4, func(n int) {
		choices := random(t, n)
		m := &midway{counts: counts, choices: choices, stubborn: choices.IntN(3) == 0, stop: stop{
			id: "job", containment: pick(choices, "cgroup", "subreaper"), formed: choices.IntN(8) > 0, fault: "none",
			means: pick(choices, "kill", "kill", "kill", "kill --now", "deadline", "TERM"),
			delay: time.Duration(choices.Int64N(int64(60 * time.Millisecond))),
		}}
		switch n % 3 {
		case 1:
			m.fault = []string{"supervisor killed", "guard killed", "supervisor frozen", "supervisor killed", "guard frozen"}[n/3%5]
			m.stubborn = m.stubborn || m.fault == "supervisor frozen" // else it waits out its grace for an answer
		case 2:
			m.nested, m.fault = true, pick(choices, "none", "none", "none", "supervisor killed", "guard killed")
		}
		m.faultDelay = time.Duration(choices.Int64N(int64(m.delay + 10*time.Millisecond)))
		user, options := "root", []harness.Option{harness.Delegated}
		if choices.IntN(2) == 0 {
			user, options = "user", append(options, harness.Unprivileged)
		}
		name := fmt.Sprintf("round %d as %s, %s: by %s after %v, fault %s, nested %t, stubborn %t",
			n, user, m.containment, m.means, m.delay, m.fault, m.nested, m.stubborn)
		play(t, name, func(r *round) {
			m.network, m.w = newNetwork(r), harness.New(r, options...)
			m.w.Env = slices.DeleteFunc(m.w.Env, func(v string) bool {
				name, _, _ := strings.Cut(v, "=")
				return !slices.Contains([]string{"PATH", "HOME", "TMPDIR", "DEADBOLT_DB"}, name) // no proxy, key or upstream
			})
			m.w.Mkdir("work")
			line, err := hostile.NewLifeline(m.w.Path("work", "lifeline"))
			r.must(err)
			r.Cleanup(line.Remove)
			m.line = line
			body(m)
			if !harness.Eventually(func() bool { return len(m.w.Cgroup.PIDs())+len(m.w.Cgroup.Below()) == 0 }) {
				r.Fatalf("a process is left, or a cgroup: %v %v", m.w.Cgroup.PIDs(), m.w.Cgroup.Below())
			}
			counts.add("stops", "by "+m.means, "fault "+m.fault)
		})
	})
}

// run starts a worker under the limits that flags give, and stops it.
func (m *midway) run(flags []string, role harness.Role, args ...string) {
	r, w := m.r, m.w
	own := []string{"--agent", m.id, "--grace", ampleGrace, "--lease-ttl-secs", "30"}
	if m.stubborn {
		own[3] = "60ms"
	}
	if m.means == "deadline" {
		own = append(own, "--deadline", (time.Second + m.delay).String())
	}
	job := w.Play(role, append([]string{fmt.Sprint(m.stubborn)}, args...)...)
	if m.nested {
		const script = `deadbolt run "$@" & echo $! >guard; wait $!; echo $? >status; exec sleep 80`
		job = slices.Concat([]string{"sh", "-c", script, "sh"}, own, []string{"--"}, job)
		own = []string{"--agent", "outer"}
	}
	run := w.Start(slices.Concat([]string{"run", "--cwd", "work", "--containment", m.containment}, flags, own, []string{"--"}, job)...)
	guard, _ := procgroup.Identify(run.PID()) // it may have ended already
	running := run.Running
	if m.nested {
		guard = m.identify("work/guard")
		running = func() bool { return w.Read("work/status") == "" }
	}
	m.interrupt(guard, running)
	harness.Until(r, "run returns", func() bool { return !running() })
	if m.fault != "guard killed" {
		m.acknowledge("run returned")
	}
	r.must(m.line.Gone(m.patience()))
	if m.nested {
		m.counts.add("nested")
		time.Sleep(30 * time.Millisecond) // for the outer supervisor to send what it should not
		w.OK("kill", "outer")
	}
	result := run.Wait()
	result.Check(!strings.Contains(result.Stderr, "STILL RUNNING") && !strings.Contains(result.Stderr, "no proof"), "run did not confirm its stop")
	result.Check(result.Status != 2 && result.Status != 125 || m.fault != "none" || !m.formed, "the launch was refused")
	if m.graceful() {
		result.Check(slices.Contains(m.notes(), "cleaned up"), "the stop left the job waiting through its grace")
	}
}

// interrupt stops the run and hurts it, as the round's plan says.
func (m *midway) interrupt(guard procgroup.Identity, running func() bool) {
	if m.formed || m.means == "deadline" {
		harness.Until(m.r, "the job is under way", func() bool { m.line.Held(); return m.line.Heard() > 0 || !running() })
	}
	var hurting sync.WaitGroup
	hurting.Go(func() {
		time.Sleep(m.faultDelay)
		m.hurt(guard)
	})
	time.Sleep(m.delay)
	switch m.means {
	case "TERM":
		_ = guard.Signal(syscall.SIGTERM) // a fault may have ended it
	case "kill", "kill --now":
		if m.kill(m.r, m.w, running, guard) {
			m.acknowledge("kill confirmed the stop")
		}
	}
	hurting.Wait()
	if m.fault == "guard frozen" {
		if m.means != "TERM" { // which the guard holds
			m.r.must(m.line.Gone(m.patience()))
		}
		_ = guard.Signal(syscall.SIGCONT)
	}
}

func (m *midway) acknowledge(how string) {
	if m.acknowledged.IsZero() {
		m.acknowledged = time.Now()
	}
	if m.line.Held() {
		m.r.Fatalf("%s, but a process is left", how)
	}
}

// graceful reports whether the job had its SIGTERM, and then time to clean up.
func (m *midway) graceful() bool {
	return m.formed && m.line.Heard() > 0 && !m.stubborn && m.means != "kill --now"
}

func (m *midway) lostSupervisor() bool { return strings.HasPrefix(m.fault, "supervisor") }

// silent checks that nothing reached a server once the stop was acknowledged.
func (m *midway) silent(s *server) {
	harness.Until(m.r, "the server's connections close", func() bool { return s.open.Load() == 0 })
	if latest := time.Unix(0, m.latest.Load()); !m.acknowledged.IsZero() && latest.After(m.acknowledged) {
		m.r.Fatalf("data was sent %v after the stop was acknowledged", latest.Sub(m.acknowledged))
	}
}

func (m *midway) patience() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	m.r.Cleanup(cancel)
	return ctx
}

// identify returns the process whose PID the job writes to a file, or nobody if that has ended.
func (m *midway) identify(file string) procgroup.Identity {
	var pid int
	_, err := fmt.Sscan(m.w.Await(file), &pid)
	m.r.must(err)
	id, _ := procgroup.Identify(pid)
	if !slices.ContainsFunc(slices.Collect(id.Ancestors()), func(a procgroup.Identity) bool { return slices.Contains(m.w.Cgroup.PIDs(), a.PID) }) {
		return procgroup.Identity{}
	}
	return id
}

func (m *midway) notes() []string {
	return strings.FieldsFunc(m.w.Read("work/notes"), func(c rune) bool { return c == '\n' })
}

// A fact is a record with its payload.
type fact struct {
	evidence.Record
	says evidence.Payload
}

// facts verifies the evidence, and returns it.
func (m *midway) facts() (all []fact) {
	if !m.w.Exists(m.w.DB) {
		return nil // the stop came before the store
	}
	m.w.OK("verify")
	for line := range strings.Lines(m.w.OK("events", "--json").Stdout) {
		var record admission.Record
		m.r.must(json.Unmarshal([]byte(line), &record))
		says, err := record.Fields()
		m.r.must(err)
		all = append(all, fact{record, says})
	}
	return all
}

func (f fact) allows(kind policy.Kind) bool {
	return f.Kind == evidence.Decision && f.says.CallKind == kind && f.says.Outcome == "allow"
}
