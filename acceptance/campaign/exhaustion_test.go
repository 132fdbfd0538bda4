//go:build campaign && linux

package campaign

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
)

// A shortage is a resource limit, and the range in which it begins to bite.
type shortage struct {
	name, flag string
	low, high  int
	cause      string // a pattern for what a clear failure says
}

const lackOfMemory = `out of memory|\bOOM\b|cannot allocate memory|failed to (reserve|allocate)`

var shortages = []shortage{
	{"descriptors", "--nofile", 4, 40, `too many open files|runtime: \w+ failed with 24`},
	{"processes", "--nproc", 1, 45, `resource temporarily unavailable|max user processes|fork`},
	// With less memory than this the kernel cannot load the binary.
	{"memory", "--data", 40 << 20, 220 << 20, lackOfMemory},
}

// TestExhaustion runs each command with too little, or barely enough, of each
// resource. It must work, or else fail and name the cause, and leave nothing.
func TestExhaustion(t *testing.T) {
	begin(t)
	counts := newTally(t)
	subjects := []struct {
		name string
		play func(*starved) harness.Result
	}{{"run", (*starved).run}, {"kill", (*starved).kill}, {"serve", (*starved).serve}, {"proxy", (*starved).proxy}}
	playAll(t, len(shortages)*len(subjects)*sized(2, 100), 3, func(n int) {
		choices, subject := random(t, n), subjects[n%len(subjects)]
		s := starved{shortage: shortages[n/len(subjects)%len(shortages)], containment: pick(choices, "cgroup", "subreaper")}
		s.limit = s.low + choices.IntN(s.high-s.low)
		play(t, fmt.Sprintf("round %d, %s with %s=%d in %s", n, subject.name, s.flag, s.limit, s.containment), func(r *round) {
			s.r, s.w = r, harness.NewStranger(r)
			s.line = newLifeline(r, s.w)
			s.w.OK("ensure", "--agent", "served", longLease)
			result := subject.play(&s)
			if result.Status == 0 {
				counts.add("worked")
			} else {
				result.Check(regexp.MustCompile("(?i)"+s.cause).MatchString(result.Stderr), "the failure does not name its cause")
				counts.add("failed for lack of " + s.name)
				if strings.Contains(result.Stderr, "fatal error: ") || strings.Contains(result.Stderr, "panic: ") {
					counts.add("failures with a stack trace")
				}
			}
			result.Check(harness.Eventually(func() bool { return len(s.w.Cgroup.PIDs()) == 0 }), "processes were left behind")
			// This clears away the record of a run that was lost, whose stop cannot be proved.
			if cleared := s.w.Run("kill", "--all"); cleared.Status != 0 {
				cleared.StderrHas("had both died", "no proof")
			}
			nothingLeft(r, s.w)
			s.w.OK("verify")
		})
	})
}

// TestHeadroom lowers each limit on memory step by step. Both helpers have the same one,
// so a job may start only while they have room to stop it.
func TestHeadroom(t *testing.T) {
	begin(t)
	w := harness.New(t)
	for _, limit := range []struct {
		flag, counts string
		ample        int // in megabytes
	}{{"--data", "VmData", 300}, {"--as", "VmSize", 1600}} {
		least := limit.ample // a supervisor that is larger has already taken its next 64 MB of heap
		for megabytes, refusals := limit.ample, 0; refusals < 8; megabytes -= 4 {
			result := w.Launch(w.Program("prlimit", fmt.Sprint(limit.flag, "=", megabytes<<20), w.Bin, "run", "--",
				"sh", "-c", "grep $0 /proc/$PPID/status", limit.counts)).Wait()
			var kilobytes int
			if _, err := fmt.Sscanf(result.Stdout, limit.counts+": %d", &kilobytes); err != nil {
				result.Check(megabytes < limit.ample, "an ample limit was refused")
				result.Check(regexp.MustCompile(lackOfMemory).MatchString(result.Stderr), "the failure does not name its cause")
				refusals++
				continue
			}
			refusals = 0
			least = min(least, kilobytes>>10)
			result.Check(megabytes-least >= 80, "a job was started with no memory left to stop it")
		}
	}
}

type starved struct {
	shortage
	r           *round
	w           *harness.World
	line        *hostile.Lifeline
	limit       int
	containment string
}

func (s *starved) command(args ...string) *exec.Cmd {
	return s.w.Program("prlimit", append([]string{fmt.Sprint(s.flag, "=", s.limit), s.w.Bin}, args...)...)
}

// stubborn needs next to nothing itself, so that deadbolt is what runs short.
func (s *starved) stubborn(last string) []string {
	return []string{"--grace", "40ms", "--containment", s.containment, "--",
		"sh", "-c", `exec 3>"$0"; trap '' TERM; sleep 120 & echo >&3; ` + last, s.line.Path}
}

func (s *starved) run() harness.Result {
	result := s.w.Launch(s.command(append([]string{"run"}, s.stubborn("exit 0")...)...)).Wait()
	return result.Check(result.Status != 0 || !s.line.Held(), "run succeeded, but a process is left")
}

func (s *starved) kill() harness.Result {
	run := s.w.Start(append([]string{"run", "--agent", "job"}, s.stubborn("wait")...)...)
	run.Until("the tree forms", func() bool { s.line.Held(); return s.line.Heard() > 0 })
	result := s.w.Launch(s.command("kill", "job")).Wait()
	result.Check(result.Status != 0 || !s.line.Held(), "kill succeeded, but a process is left")
	s.w.OK("kill", "job")
	run.Wait().Exits(137)
	return result
}

// serve also has more idle clients than the server has descriptors.
func (s *starved) serve() harness.Result {
	server := serve(s.r, s.w, s.command("serve", "--bind", s.w.Path("gate.sock")), "gate.sock")
	for range 50 {
		if conn, err := net.Dial("unix", s.w.Path("gate.sock")); err == nil {
			defer conn.Close()
		}
	}
	s.call(callerOf(operator(s.r, s.w, "gate.sock", "served")), 1)
	_ = server.Cmd.Process.Signal(syscall.SIGTERM) // it may have failed
	return server.Wait()
}

func (s *starved) proxy() harness.Result {
	p := connect(s.r, s.w, s.command(append([]string{"mcp-proxy", "--tools", "read"},
		s.stubborn("exec "+strings.Join(echoServer[:2], " ")+" '"+echoServer[2]+"'")...)...))
	s.call(p.call, 5)
	return p.hangUp()
}

// call makes some calls, which may be denied, but not allowed without evidence.
func (s *starved) call(ask caller, calls int) {
	var allowed []string
	for n := range calls {
		if dest := fmt.Sprint("call-", n); ask(dest) {
			allowed = append(allowed, dest)
		}
	}
	if len(allowed) == 0 {
		return
	}
	recorded := recordedAllows(s.r, s.w)
	for _, dest := range allowed {
		if recorded[dest] != 1 {
			s.r.Fatalf("the allow of %s has no evidence", dest)
		}
	}
}

// TestGreedyTree has the command itself take every process that its user may
// have, so that deadbolt cannot start so much as a thread while it stops it.
func TestGreedyTree(t *testing.T) {
	begin(t)
	counts := newTally(t)
	playAll(t, sized(9, 300), 2, func(n int) {
		choices := random(t, n)
		containment, means := []string{"cgroup", "subreaper"}[n%2], []string{"TERM", "deadline", "kill"}[n%3]
		play(t, fmt.Sprint("round ", n, ", ", containment, ", ", means), func(r *round) {
			stopGreedyTree(r, choices, containment, means)
			counts.add("stops")
		})
	})
}

// glutton keeps taking every free place in its user's quota of processes.
var glutton = harness.NewRole("glutton", func([]string) int {
	for started, full := 0, false; started < 200; {
		_, err := syscall.ForkExec("/bin/sleep", []string{"sleep", "120"}, &syscall.ProcAttr{Files: []uintptr{0, 1, 2, 3}})
		if err == nil {
			started++
			continue
		}
		if !full {
			full = true
			fmt.Println("full")
		}
		time.Sleep(time.Millisecond)
	}
	return 1
})

func stopGreedyTree(r *round, choices *rand.Rand, containment, means string) {
	w := harness.NewStranger(r)
	w.Setenv("GOMAXPROCS", fmt.Sprint(pick(choices, 2, 4, 16))) // more cores, more threads
	line := newLifeline(r, w)
	args := []string{fmt.Sprint("--nproc=", 80+choices.IntN(40)), w.Bin, "run", "--agent", "job", "--grace", "40ms", "--containment",
		containment}
	if means == "deadline" {
		args = append(args, "--deadline", "1s")
	}
	// The glutton may die for want of a thread before it can say that the quota is full.
	const script = `exec 3>"$0"; trap '' TERM; GOMAXPROCS=1 "$@" 2>/dev/null & wait; echo full; exec sleep 120`
	args = append(args, "--", "sh", "-c", script, line.Path)
	run := w.Launch(w.Program("prlimit", append(args, w.Play(glutton)...)...))
	if means != "deadline" {
		run.Until("the quota to be full", func() bool { return run.Stdout()+run.Stderr() != "" })
		time.Sleep(time.Duration(choices.Int64N(int64(300 * time.Millisecond))))
	}
	switch means {
	case "TERM":
		_ = run.Cmd.Process.Signal(syscall.SIGTERM) // it may have failed already
	case "kill":
		w.OK("kill", "job").Check(!line.Held(), "kill succeeded, but a process is left")
	}
	result := run.Wait()
	result.Check(!line.Held(), "run returned, but a process is left")
	result.Check(!strings.Contains(result.Stderr, "fatal error"), "a deadbolt process crashed")
	nothingLeft(r, w)
}
