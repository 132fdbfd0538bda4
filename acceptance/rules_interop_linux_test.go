//go:build interop

package acceptance_test

import (
	"strings"
	"testing"
)

func TestInteropHookReadsShellCallsForRules(t *testing.T) {
	t.Parallel()
	forEachAgent(t, func(_ *testing.T, w agentWorld) {
		// The rule's path is absolute, so it binds only if the agent tells its folder.
		rule := "touch " + w.Path("second")
		r := w.start(w.shellCalls("touch first", "true && env touch second"), []string{"--command-check", "hook", "--deny", rule}).Wait()
		w.denied(r, "second", "purpose_exceeded")
		r.Check(w.Exists("first"), "the allowed call did not run")
		r.Check(strings.Contains(w.Read("model-saw"), "' forbids a command"), "the model was not told the rule")
	})
}
