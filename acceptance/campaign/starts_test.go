//go:build campaign && linux

package campaign

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// witness is each of the programs that the job starts. Told to last, it waits for
// word of the SIGTERM, and then starts itself again on the approval that it has.
const witness = `echo "${0##*/} $DEED" >>notes
[ "$1" = last ] && [ "$DEED" != late-again ] || exit 0
trap '' TERM; read -r _ && DEED=late-again exec "$0" last`

// TestMidStart stops a job that keeps starting programs: one that a rule denies,
// one for which it asks an operator who approves everything, and one that no rule
// names. Only the last may start once the stop has begun, as a clean-up needs to.
func TestMidStart(t *testing.T) {
	playMidway(t, sized(15, 750), func(m *midway) {
		for _, name := range []string{"denied", "asked", "free"} {
			m.w.Script("work/"+name, witness)
		}
		argv := m.w.Play(approver)
		operator := m.w.Launch(m.w.Program(argv[0], argv[1:]...)).Await("ready")
		flags := []string{"--deny", "denied", "--ask", "asked", "--approval-wait", "1m"}
		m.run(append(flags, pick(m.choices, "--record", "--confine", "--record=false")), starter)
		operator.Signal(syscall.SIGKILL)
		operator.Wait()

		started := map[string]int{}
		for _, line := range m.notes() {
			what, _, _ := strings.Cut(line, "-")
			started[what]++
		}
		allows := len(slices.DeleteFunc(m.facts(), func(f fact) bool { return !f.allows(policy.Start) }))
		switch {
		case started["denied early"]+started["denied late"] > 0:
			m.r.Fatalf("a program that a rule denies was started: %v", started)
		case started["asked late"] > 0:
			m.r.Fatalf("a program that a rule names was started during the stop: %q", m.notes())
		case started["asked early"] > allows:
			m.r.Fatalf("the evidence allows %d starts, but there were more: %v", allows, started)
		case m.graceful() && !m.lostSupervisor() && started["free late"] == 0:
			m.r.Fatalf("the job could start nothing to clean up with: %v", started)
		}
		m.counts.sum("approved starts", started["asked early"])
		m.counts.sum("starts to clean up", started["free late"])
		m.counts.sum("starts refused during the stop", started["refused late"])
	})
}

var starter = harness.NewRole("starter", func(args []string) int {
	return work(args[0] == "true", func(d deed) {
		for range 5 { // the stop's SIGTERM may still be going round
			// A shell waits for the approval, since Go's own fork would hold up its runtime.
			cmd := exec.Command("/bin/sh", "-c", `exec "$@"`, "sh", []string{"./asked", "./free", "./denied"}[d.kind%3])
			cmd.Env = append(os.Environ(), "DEED="+d.name)
			if d.lasting {
				input, _ := cmd.StdinPipe() // else the start fails
				cmd.Args = append(cmd.Args, "last")
				go func() { <-d.stopping; fmt.Fprintln(input) }()
			}
			_ = cmd.Run() // the status tells
			status := cmd.ProcessState.ExitCode()
			if status == 126 {
				note("refused", d.name)
			}
			if status >= 0 || !strings.HasPrefix(d.name, "late") {
				return
			}
		}
	})
})

// approver approves every request, also during the stop.
var approver = harness.NewRole("approver", func([]string) int {
	ctx := context.Background()
	gate, err := admission.Open(ctx, admission.Options{Paths: admission.Paths{DB: os.Getenv("DEADBOLT_DB")}})
	if err != nil {
		return 1
	}
	fmt.Println("ready")
	for ; ; time.Sleep(5 * time.Millisecond) {
		waiting, _ := gate.Inbox(ctx, "") // the next round tries again
		for _, request := range waiting {
			_, _ = gate.ApproveRequest(ctx, request.ID) // its run may be over
		}
	}
})
