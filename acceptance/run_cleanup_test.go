package acceptance_test

import (
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
)

func TestANestedOnStopOutlastsItsParentsStop(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		between, reason string
		stop            func(rig, *harness.Process)
	}{
		"kill":       {"", "killed", func(r rig, _ *harness.Process) { r.OK("kill", "outer") }},
		"halt --now": {"", "halted", func(r rig, _ *harness.Process) { r.OK("halt", "--now") }},
		"SIGTERM":    {"", "killed", func(_ rig, guard *harness.Process) { guard.Signal(syscall.SIGTERM) }},
		"completion": {"", "killed", func(r rig, _ *harness.Process) { r.Write("leave", "") }},
		"two levels": {"deadbolt run --grace 50ms -- ", "killed", func(r rig, _ *harness.Process) { r.OK("kill", "outer") }},
		"paused": {"", "killed", func(r rig, _ *harness.Process) {
			r.OK("pause", "outer")
			r.OK("kill", "outer", "--now")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			under(t, provingSettings[1:3], func(t *testing.T, r rig) {
				sibling := r.plant(hostile.Script(1, `trap '' TERM; nap`))
				r.Script("tidy", `echo >tidying; `+awaitFile("go")+`; echo "$DEADBOLT_REASON" >>tidied`)
				guard := r.Start(r.runSh("--agent outer --report outer.json", r.script(sibling)+" & "+c.between+
					r.line("--agent job --on-stop ./tidy")+`sh -c 'echo started; exec sleep 120' & `+awaitFile("leave"))...)
				sibling.formed()
				guard.Await("started")
				var stopping sync.WaitGroup
				stopping.Go(func() { c.stop(r, guard) })
				guard.Until("the on-stop command", func() bool { return r.Exists("tidying") })
				sibling.goes() // the rest of the tree gets no more than its grace
				r.Write("go", "")
				stopping.Wait()
				guard.Wait().Check(r.Read("tidied") == c.reason+"\n", "the on-stop command wrote %q", r.Read("tidied"))
				r.Run("wait", "job", "--json").StdoutHas(`"on_stop":{"ok":true}`)
				r.leftNoCgroup()
				if !strings.Contains(r.Read("outer.json"), `"proved":true`) {
					t.Errorf("the outer stop is not proved: %s", r.Read("outer.json"))
				}
			})
		})
	}
}

func TestANestedOnStopCannotHoldUpAStopForLong(t *testing.T) {
	needLinux(t)
	r := newRig(t)
	tidy := r.plant(hostile.Script(1, `trap '' TERM; nap`))
	inner := r.line("--agent job --on-stop-timeout 1h --on-stop "+r.script(tidy)) + "true"
	guard := r.Start(r.runSh("--agent outer --report outer.json --on-stop-timeout 300ms", inner)...)
	tidy.formed()
	r.OK("kill", "outer")
	tidy.gone("after the kill")
	guard.Wait().Exits(exitStopped)
	r.Run("wait", "job", "--json").StdoutHas(`"on_stop":{"ok":false,"error":`)
}

func TestANestedOnStopThatCannotRunIsReported(t *testing.T) {
	needLinux(t)
	r := newRig(t)
	// The outer job kills its own supervisor, whose guard then takes the whole tree.
	r.Script("tidy", "exec sleep 120")
	inner := r.line("--agent job --on-stop ./tidy") + `sh -c 'echo >started; exec sleep 120'`
	r.Run(r.runSh("--report outer.json --grace 0", inner+" & "+awaitFile("started")+"; kill -KILL $PPID; wait")...).Exits(exitStopped)
	r.Run("wait", "job", "--json").StdoutHas(`"on_stop":{"ok":false,"error":`)
}

// A supervisor that asked itself to be spared would be taken for frozen.
func TestARunThatSparesAnotherEndsAsUsual(t *testing.T) {
	r := newRig(t)
	r.OK("run", "--on-stop", "echo outer", "--", "deadbolt", "run", "--on-stop", "echo inner", "--", "true").StderrIs("inner\nouter\n")
}
