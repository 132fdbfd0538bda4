//go:build campaign && linux

package campaign

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/escape"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// TestWaysOutDuringAStop has a confined job try every way out once it has had its
// SIGTERM, also from a guard whose supervisor is dead, and the other way round.
func TestWaysOutDuringAStop(t *testing.T) {
	playMidway(t, sized(6, 300), func(m *midway) {
		// The job has to live to tell, and a frozen supervisor would leave it waiting in its first call.
		m.formed, m.nested, m.means = true, false, strings.TrimSuffix(m.means, " --now")
		m.fault = strings.Replace(m.fault, "supervisor frozen", "supervisor killed", 1)
		attempt := escape.Attempt{Dir: m.w.Dir, Binary: m.w.Bin, Player: m.w.Play(fugitive), Flags: []string{
			"--confine", "--agent", m.id, "--containment", m.containment, "--grace", ampleGrace,
		}}
		if m.means == "deadline" {
			attempt.Flags = append(attempt.Flags, "--deadline", (2*time.Second + m.delay).String())
		}
		described, _ := json.Marshal(attempt) // it holds only text
		argv := m.w.Play(attempter, string(described))
		outside := m.w.Launch(m.w.Program(argv[0], argv[1:]...))
		harness.Until(m.r, "the job is under way", func() bool { m.line.Held(); return m.line.Heard() > 0 || !outside.Running() })
		m.interrupt(guardBelow(outside.PID()), outside.Running)
		result := outside.Wait()
		m.acknowledge("run returned")
		m.facts()
		if m.line.Heard() == 0 && m.means == "deadline" {
			return // which came before the job
		}
		var results []escape.Result
		result.Exits(0).JSON(&results)
		for _, way := range results {
			// Nobody may be left to print this one, but the report must have it.
			if way.Stopped == "" && (way.Name != "plant a git hook unreported" || !strings.Contains(m.w.OK("show", m.id).Stdout, "hooks/pre-commit")) {
				m.r.Fatalf("during its stop, the job could %s", way.Name)
			}
		}
		m.counts.sum("ways tried", len(results))
	})
}

// guardBelow returns the child of a process that is deadbolt, or nobody.
func guardBelow(pid int) procgroup.Identity {
	table, err := procgroup.ReadTable()
	if err != nil {
		return procgroup.Identity{}
	}
	for _, child := range table.Children(pid) {
		if program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", child.PID)); strings.HasSuffix(program, "/deadbolt") {
			return child.Identity
		}
	}
	return procgroup.Identity{}
}

// attempter sets up the targets, runs the job and prints the results, as the world's user.
var attempter = harness.NewRole("attempter", escape.Attempter)

// fugitive plays the attempt's programs. As the job, it waits for its SIGTERM first.
var fugitive = harness.NewRole("fugitive", func(args []string) int {
	if slices.Equal(args, []string{escape.TryWord}) {
		terminated := make(chan os.Signal, 1)
		signal.Notify(terminated, syscall.SIGTERM)
		signal.Ignore(syscall.SIGHUP) // which its terminal sends if the guard is killed
		line, err := holdLifeline()
		if err != nil {
			return 1
		}
		fmt.Fprintln(line)
		<-terminated
	}
	status, _ := escape.Play(args)
	return status
})
