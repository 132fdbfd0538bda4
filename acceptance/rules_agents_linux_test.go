//go:build interop

package acceptance_test

import (
	"strings"
	"testing"
)

func TestInteropHookAgentsStartsComeToTheKernelsCheck(t *testing.T) {
	t.Parallel()
	forEachAgent(t, func(_ *testing.T, w agentWorld) {
		w.Script("hidden", "touch second")
		r := w.launchWith(w.shellCalls("touch first", "./hidden"), "--deny", "touch second", "--", "sh", "-c", w.line()).Exits(0)
		r.Check(w.Exists("first") && !w.Exists("second"), "only the allowed command was to run")
		r.Check(strings.Contains(w.Read("model-saw"), "' forbids this start of touch"), "the model was not told the rule")
		r.Check(strings.Count(w.Read(w.Events), `"outcome":"deny"`) == 1, "something else was denied too:\n%s", w.Read(w.Events))
	})
}
