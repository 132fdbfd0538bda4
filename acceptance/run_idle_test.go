package acceptance_test

import (
	"testing"
	"time"
)

func TestAHeldCallIsNotIdleness(t *testing.T) {
	t.Parallel()
	const idle, wait = "--idle-timeout 1s", "--irreversible send --approval-wait 10m"
	for name, flags := range map[string][2]string{"outer run idles": {idle, wait}, "inner run idles": {wait, idle}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			guard := r.Start(r.runSh(flags[0], r.line(flags[1])+"deadbolt admit send")...)
			id := inboxAwait(t, r.World, 1)[0].ID
			time.Sleep(pastIdle)
			r.OK("approve", "--request", id)
			guard.Wait().Exits(0)
		})
	}
}

func TestARequestThatNobodyWaitsForIsIdleness(t *testing.T) {
	r := newRig(t)
	r.Run(r.runSh("--idle-timeout 1s --irreversible send --approval-wait 100ms", "deadbolt admit send; sleep 120")...).Exits(exitStopped)
	r.reported("idle")
}

func TestAPausedChildIsNotIdleness(t *testing.T) {
	r := newRig(t)
	r.Script("job", ticking)
	r.Start(r.runSh("--agent outer --idle-timeout 1s", r.line("--agent job")+"./job")...)
	r.grows("ticks")
	r.OK("pause", "job")
	time.Sleep(pastIdle)
	r.OK("resume", "job")
	r.grows("ticks")
	r.OK("kill", "outer")
}

// The innermost run's two deadbolt processes ping each other more often than that.
func TestANestedRunIsIdleDespiteThePingsBelowIt(t *testing.T) {
	r := newRig(t)
	r.Run(r.runSh("--report outer.json", r.line("--idle-timeout 1s")+"deadbolt run --lease-ttl-secs 2 -- sleep 20")...).Exits(exitStopped)
	r.reported("idle")
}
