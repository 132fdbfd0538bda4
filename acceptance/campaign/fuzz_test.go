//go:build campaign && linux

package campaign

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// TestFuzzing fuzzes every target in the repository, two at a time. The short
// form runs only their seeds, since instrumenting the build takes minutes.
func TestFuzzing(t *testing.T) {
	begin(t)
	counts, each := newTally(t), sized(0, 30*time.Second)
	find := exec.Command("grep", "-rEo", "--include=*_test.go", `^func Fuzz\w+`, ".")
	find.Dir = harness.Source(t)
	found, err := find.Output()
	if err != nil {
		t.Fatalf("find the fuzz targets: %v", err)
	}
	targets := strings.Split(strings.TrimSpace(string(found)), "\n")
	playAll(t, len(targets), 2, func(n int) {
		file, name, _ := strings.Cut(targets[n], ":func ")
		// The other trials have deadlines to meet, so they go first.
		cmd := exec.Command("nice", "-n", "5", "go", "test", "-v", "-vet=off", "-run", "^"+name+"$")
		if each > 0 {
			// Left alone, the time would go to shrinking inputs, waiting for the
			// disk and replaying what earlier runs found.
			cmd.Args = append(cmd.Args, "-fuzz", "^"+name+"$", fmt.Sprint("-fuzztime=", each), "-parallel=1",
				"-fuzzminimizetime=20x", "-exec=env TMPDIR=/dev/shm", "-test.fuzzcachedir="+t.TempDir())
		}
		cmd.Dir = harness.Source(t, filepath.Dir(file))
		out, err := cmd.CombinedOutput()
		if err != nil || count(out, "--- PASS: "+name) == 0 {
			t.Errorf("%s in %s: %v\n%s", name, file, err, out[max(0, len(out)-4000):])
			return
		}
		inputs := count(out, "--- PASS: "+name+"/")
		for _, progress := range regexp.MustCompile(`execs: (\d+)`).FindAllSubmatch(out, -1) {
			inputs, _ = strconv.Atoi(string(progress[1]))
		}
		if inputs == 0 {
			t.Errorf("%s in %s got no input:\n%s", name, file, out)
		}
		counts.sum("inputs to "+name, inputs)
		counts.add("targets")
	})
}

func count(output []byte, text string) int { return bytes.Count(output, []byte(text)) }
