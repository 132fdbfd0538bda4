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

// TestBreakages shows that the trials can fail. Each breakage reaches the
// compiler as an overlay, so the checkout is never changed.
func TestBreakages(t *testing.T) {
	if !*breakProduct {
		t.Skip("takes minutes; ask for it with -break")
	}
	for _, b := range breakages {
		t.Run(b.name, func(t *testing.T) {
			cmd := exec.Command("go", "test", "-tags", "campaign", "-vet=off", "-count=1", "-run", "^"+b.trial+"$", "./acceptance/campaign")
			// Some show in few rounds, as when a stop needs a new thread. A trial ends at the first that fails.
			if b.trial == "TestGreedyTree" || strings.HasPrefix(b.trial, "TestMid") {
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
	broken, overlay := filepath.Join(dir, "broken.go"), filepath.Join(dir, "overlay.json")
	description, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: broken}})
	for path, content := range map[string]string{broken: b.apply(t), overlay: string(description)} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return overlay
}
