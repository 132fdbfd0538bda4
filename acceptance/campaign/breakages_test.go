//go:build campaign && linux

package campaign

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

var breakProduct = flag.Bool("break", false, "run TestBreakages")

// A breakage replaces text in one file of the product. The trial must then fail
// with a complaint that matches the pattern.
type breakage struct {
	name, file, old, new string
	trial, complaint     string
}

var breakages = []breakage{
	{"a stop that leaves out SIGKILL", "procgroup/stop.go", "empty = s.kill()", "empty = true",
		"TestStops", "a process is left"},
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
	{"a deadline by the wall clock alone", "admission/lease.go", "return byUptime", "return limit.Wall",
		"TestClocks", "the model has live=false"},
	{"an end that is not stored", "admission/lease.go", `code != "" && run.Ended == 0`, "false",
		"TestClocks", "the model has live=false"},
	{"a lease that counts sleep", "admission/clock.go", "Awake: at.Awake.Milliseconds()", "Awake: at.Uptime.Milliseconds()",
		"TestClocks", "the model has live=true"},
	{"cgroups that are not removed", "procgroup/stop.go", "s.removeCgroup() && watched", "watched",
		"TestCrowd", "left behind"},
	{"connections that are never closed", "sidecar/server.go", "defer c.Close()", "defer func() { go func() { <-ctx.Done(); c.Close() }() }()",
		"TestSoak", "descriptors did not level off"},
	{"a limit that is not enforced", "supervisor/mcpproxy/relay.go", "MaxMessage = 64 << 20", "MaxMessage = 65 << 20",
		"TestLimits", "MCP message of"},
	{"money that rounds to nothing", "admission/money.go", "m == 0 && dollars > 0", "false",
		"TestFuzzing", "is read as 0 dollars"},
}

// TestBreakages shows that the trials can fail. Each breakage reaches the
// compiler as an overlay, so the checkout is never changed.
func TestBreakages(t *testing.T) {
	if !*breakProduct {
		t.Skip("takes minutes; ask for it with -break")
	}
	for _, b := range breakages {
		t.Run(b.name, func(t *testing.T) {
			cmd := exec.Command("go", "test", "-tags", "campaign", "-vet=off", "-count=1", "-run", "^"+b.trial+"$", "./acceptance/campaign")
			if b.trial == "TestGreedyTree" { // few stops need a new thread, and the trial ends at the first
				cmd.Args = append(cmd.Args, "-full")
			}
			cmd.Dir = harness.Source(t)
			// Every go command that the trial runs in turn reads this too.
			cmd.Env = append(os.Environ(), "ACCEPTANCE_BINARY=", "GOFLAGS="+os.Getenv("GOFLAGS")+" -overlay="+b.overlay(t))
			out, _ := cmd.CombinedOutput()
			if count(out, "--- FAIL: "+b.trial) == 0 || !regexp.MustCompile(b.complaint).Match(out) {
				t.Errorf("%s did not fail with %q:\n%.3000s", b.trial, b.complaint, out)
			}
		})
	}
}

func (b breakage) overlay(t *testing.T) string {
	original, dir := harness.Source(t, b.file), t.TempDir()
	source, err := os.ReadFile(original)
	if n := count(source, b.old); n != 1 {
		t.Fatalf("%s holds %q %d times, not once (%v)", b.file, b.old, n, err)
	}
	broken, overlay := filepath.Join(dir, "broken.go"), filepath.Join(dir, "overlay.json")
	description, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: broken}})
	for path, content := range map[string]string{broken: strings.Replace(string(source), b.old, b.new, 1), overlay: string(description)} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return overlay
}
