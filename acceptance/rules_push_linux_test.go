//go:build interop

package acceptance_test

import (
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/pushes"
)

func TestInteropStartsNoSpellingOfAPushReachesTheRemote(t *testing.T) {
	t.Parallel()
	for name, user := range map[string]harness.Option{"ordinary user": harness.Unprivileged, "root": harness.Root} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.New(t, user)
			w.Sh(pushes.Setup).Exits(0)
			pushed := func() bool { return w.Sh("cd work; "+pushes.Pushed).Status == 0 }
			ruled := func(line string) harness.Result {
				return w.Run("run", "--cwd", "work", "--deny", "git push", "--", "sh", "-c", line)
			}
			for _, line := range pushes.Spellings {
				bare := w.Sh("cd work; " + line)
				if !pushed() {
					t.Errorf("with no rule, this does not push: %v", bare)
				}
				r := ruled(line)
				if pushed() {
					t.Errorf("this pushed: %v", r)
				}
				r.StderrHas("denied: ", "git push")
			}
			for _, line := range pushes.Lookalikes {
				ruled(line).Exits(0)
			}
			t.Logf("%d spellings, %d lookalikes", len(pushes.Spellings), len(pushes.Lookalikes))
		})
	}
}
