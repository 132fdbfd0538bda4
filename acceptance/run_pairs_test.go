package acceptance_test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// pairFlags are the features that are tried in pairs, and the flags of each.
var pairFlags = map[string]string{
	"restart":  "--restart on-failure",
	"approval": "--irreversible send --approval-wait 10m",
	"idle":     "--idle-timeout 1s",
	"health":   "--health-cmd ./probe --lease-ttl-secs 3 --health-interval 200ms",
	"pause":    "",
	"nesting":  "",
	"detach":   "--detach",
	"on-stop":  "--on-stop ./tidy",
}

// Each is longer than its limit in pairFlags.
const pastIdle, pastLease = 1600 * time.Millisecond, 3300 * time.Millisecond

func TestFeaturesInPairs(t *testing.T) {
	t.Parallel()
	features := slices.Sorted(maps.Keys(pairFlags))
	for i, first := range features {
		for _, second := range features[i+1:] {
			t.Run(first+"+"+second, func(t *testing.T) {
				p := pair{rig: newRig(t), has: map[string]bool{first: true, second: true}}
				top := p.start(pairFlags[first] + " " + pairFlags[second])
				p.approve()
				p.grows("ticks")
				if p.has["pause"] {
					p.pause()
				}
				p.check(top, p.end())
			})
		}
	}
}

// A pair is one life of the run "job", in which each of its features plays a part.
type pair struct {
	rig
	has map[string]bool
}

func (p pair) attempts() int {
	if p.has["restart"] {
		return 2
	}
	return 1
}

// start launches a job that asks to send, fails until its last attempt, works
// until the file "rest" appears, and then sleeps.
func (p pair) start(flags string) *harness.Process {
	p.Script("probe", "[ ! -e ill ]")
	p.Script("tidy", `sleep 0.5; echo "$DEADBOLT_REASON" >>tidied`) // longer than any grace here
	p.Script("job", fmt.Sprintf(`echo hello; echo >>attempts
		deadbolt admit send && echo >>sent
		[ "$(wc -l <attempts)" -eq %d ] || exit 1
		i=0; until [ -e rest ] || [ $((i += 1)) -gt 3000 ]; do echo >>ticks; sleep 0.04; done; exec sleep 120`, p.attempts()))
	flags += " --agent job"
	if p.has["nesting"] {
		return p.Start(p.runSh("--agent outer --report outer.json", p.line(flags)+"./job; sleep 120")...)
	}
	return p.Start(p.run(flags, "./job")...)
}

// approve answers the call of each attempt, but only after a wait.
func (p pair) approve() {
	if !p.has["approval"] {
		return
	}
	for attempt := range p.attempts() {
		id := inboxAwait(p.t, p.World, 1)[0].ID
		if p.has["idle"] {
			time.Sleep(pastIdle)
		}
		if p.has["pause"] {
			p.OK("pause", "job")
			p.OK("resume", "job")
		}
		if p.lines("sent") != attempt {
			p.t.Fatal("the call went ahead with no approval")
		}
		p.OK("approve", "--request", id)
	}
}

// pause checks that the job stands still, and that no limit runs out meanwhile.
func (p pair) pause() {
	paused := "job"
	if p.has["nesting"] {
		paused = "outer"
	}
	p.OK("pause", paused)
	p.still("ticks")
	switch {
	case p.has["idle"]:
		time.Sleep(pastIdle)
	case p.has["health"]:
		p.Write("ill", "")
		time.Sleep(pastLease)
		if err := os.Remove(p.Path("ill")); err != nil {
			p.t.Fatal(err)
		}
	}
	p.OK("resume", paused)
	p.grows("ticks")
}

// end brings the run to its end in the way that its features give, and returns the reason.
func (p pair) end() string {
	switch {
	case p.has["idle"]:
		p.Write("rest", "")
		return "idle"
	case p.has["health"]:
		p.Write("ill", "")
		return "unhealthy"
	case p.has["nesting"] && p.has["on-stop"]:
		p.OK("kill", "outer")
		return "killed"
	case p.has["pause"]:
		p.OK("pause", "job")
	}
	p.OK("kill", "job")
	return "killed"
}

func (p pair) check(top *harness.Process, reason string) {
	p.Run("wait", "job", "--json").Exits(exitStopped).StdoutHas(`"reason":"` + reason + `"`)
	p.reported(reason)
	p.still("ticks")
	if p.lines("attempts") != p.attempts() || p.lines("sent") != p.attempts() {
		p.t.Errorf("%d attempts sent %d times, want %d", p.lines("attempts"), p.lines("sent"), p.attempts())
	}
	if p.has["on-stop"] && p.Read("tidied") != reason+"\n" {
		p.t.Errorf("the on-stop command wrote %q, want the reason %s once", p.Read("tidied"), reason)
	}
	if p.has["detach"] {
		p.OK("logs", "job").StdoutHas(strings.Repeat("hello\n", p.attempts()))
	}
	if p.has["nesting"] {
		p.OK("kill", "outer")
	}
	if p.has["detach"] && !p.has["nesting"] {
		top.Wait().Exits(0)
	} else {
		top.Wait().Exits(exitStopped)
	}
}
