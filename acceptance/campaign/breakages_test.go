package campaign

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// A breakage replaces text in one file of the product. The trial must then fail
// with a complaint that matches the pattern.
type breakage struct {
	name, file, old, new string
	trial, complaint     string
}

var breakages = []breakage{
	{"a stop that leaves out SIGKILL", "procgroup/stop.go", "empty = s.kill()", "empty = true",
		"TestStops", "a process is left|processes may be left"},
	{"a PID taken for an identity", "procgroup/identity.go", "p.Identity != id", "p.Namespace != id.Namespace",
		"TestPIDReuse", "was signalled"},
	{"an answer with no commit", "admission/internal/sqlite/update.go", `err = c.exec("COMMIT")`,
		`end := "COMMIT"; if len(*batch) > 1 { end, c.cache = "ROLLBACK", cache{} }; err = c.exec(end)`,
		"TestCrashes", "is recorded 0 times"},
	{"a grant that is not used up", "admission/grant.go", "grant.Used = t.now.Wall", "",
		"TestCrashes", "was allowed [2-9] times"},
	{"writing on to a store that is gone", "admission/internal/sqlite/sqlite.go", "(f.retired || f.check() != nil)", "f.retired",
		"TestStoreFaults", "allowed by a broken store"},
	{"a kill that hides its failure", "supervisor/control/kill.go", `"the kill is not recorded: " + `, "",
		"TestStoreFaults", `want "not recorded"`},
	{"a failure with no cause", "cmd/deadbolt/tui.go", `"deadbolt: %v\n", err)`, `"deadbolt: failed\n")`,
		"TestExhaustion", "does not name its cause"},
	{"no threads in reserve", "procgroup/launch/threads.go", "{ reserveThreads() }", "{}",
		"TestGreedyTree", "a process is left|process crashed"},
	{"no memory in reserve", "supervisor/internal/supervise/headroom.go", "headroom = 96 << 20", "headroom = 1",
		"TestHeadroom", "no memory left to stop it"},
	{"a job that the OOM killer spares", "procgroup/launch/oom.go", "oomLead = 500", "oomLead = 0",
		"TestMemoryPressure", "a process is left|killed for lack of memory"},
	{"a deadline by the wall clock alone", "admission/lease.go", "return byUptime", "return limit.Wall",
		"TestClocks", "the model has live=false"},
	{"an end that is not stored", "admission/lease.go", `code != "" && run.Ended == 0`, "false",
		"TestClocks", "the model has live=false"},
	{"a lease that counts sleep", "admission/clock.go", "Awake: at.Awake.Milliseconds()", "Awake: at.Uptime.Milliseconds()",
		"TestClocks", "the model has live=true"},
	{"cgroups that are not removed", "procgroup/stop.go", "s.removeCgroup() && watched", "watched",
		"TestCrowd", "left behind"},
	{"connections that are never closed", "sidecar/server.go", "defer c.Close()",
		"defer func() { go func() { <-ctx.Done(); c.Close() }() }()",
		"TestSoak", "descriptors did not level off"},
	{"a limit that is not enforced", "supervisor/mcpproxy/relay.go", "MaxMessage = 64 << 20", "MaxMessage = 65 << 20",
		"TestLimits", "MCP message of"},
	{"money that rounds to nothing", "admission/policy/money.go", "m == 0 && dollars > 0", "false",
		"TestFuzzing", "is read as 0 dollars"},
	{"a rule that lets a start through", "supervisor/internal/starts/judge.go", "if named || b.partial", "if named && len(b.all) < 2 || b.partial",
		"TestMidStart", "a program that a rule denies was started"},
	{"an approval that outlasts a kill", "supervisor/internal/starts/judge.go", "return j.checkLive(ctx, run)", "return nil",
		"TestMidStart", "was started during the stop"},
	{"a stop that lets nothing clean up", "supervisor/internal/supervise/kernel_linux.go",
		"context.AfterFunc(ctx, cancel)", "context.AfterFunc(s.work, cancel)", "TestMidStart", "could start nothing"},
	{"a nested job that is signalled before its gate closes", "supervisor/internal/recorder/recorder.go",
		"if r.Entry.Within == nil {", "if true {", "TestMidConnection", "made during the stop"},
	{"a stream that a stop does not cut", "sidecar/meter/meter.go", "defer x.cutAtStop(w, cancel)()", "",
		"TestMidStream", "left the job waiting"},
	{"a cut stream that costs nothing", "sidecar/meter/exchange.go",
		"return x.request.guess(x.account.prices, likely, x.reply.reading, x.reply.visible)", "return admission.Usage{}",
		"TestMidStream", "its charge is lost"},
	{"a reservation that is charged beside its reply", "admission/reserve.go", "used.Cost-estimate.Cost, 0)", "used.Cost, 0)",
		"TestMidStream", "but its charges come to"},
	{"a dead meter that keeps its callers waiting", "supervisor/internal/guard/takeover.go", "defer p.Meter.Refuse()()", "",
		"TestMidStream", "left the job waiting"},
	{"a tunnel that a stop does not close", "sidecar/egress/tunnel.go", "defer context.AfterFunc(ctx, abort)()", "",
		"TestMidConnection", "left the job waiting"},
	{"a connection that is not recorded", "supervisor/internal/supervise/reach.go", "q.Granted || s.reached.has(key)", "true",
		"TestMidConnection", "the evidence does not say so"},
	{"a network that opens during a stop", "supervisor/internal/supervise/egress_linux.go", `a.Why = "the run is being stopped"`, "return nil",
		"TestWaysOutDuringAStop", "the job could connect"},
	{"a guard that does not look at what the job changed", "supervisor/internal/guard/takeover.go", "cleanup.Review(p, &report)", "",
		"TestWaysOutDuringAStop", "the job could plant a git hook"},
}

// The breakages are run only on request. This notices at once when the code
// that one changes has moved.
func TestEveryBreakageStillApplies(t *testing.T) {
	var trials []byte
	files, _ := filepath.Glob("*_test.go") // the pattern is sound
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		trials = append(trials, source...)
	}
	for _, b := range breakages {
		t.Run(b.name, func(t *testing.T) {
			b.apply(t)
			if _, err := regexp.Compile(b.complaint); err != nil {
				t.Error(err)
			}
			if !strings.Contains(string(trials), "func "+b.trial+"(") {
				t.Errorf("there is no trial %s", b.trial)
			}
		})
	}
}

// apply returns the broken text of the file.
func (b breakage) apply(t *testing.T) string {
	source, err := os.ReadFile(harness.Source(t, b.file))
	if n := strings.Count(string(source), b.old); n != 1 {
		t.Fatalf("%s holds %q %d times, not once (%v)", b.file, b.old, n, err)
	}
	return strings.Replace(string(source), b.old, b.new, 1)
}
