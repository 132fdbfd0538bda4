//go:build interop

package acceptance_test

import (
	"fmt"
	"testing"
)

func TestInteropHookRecordsEachCallAndItsOutcome(t *testing.T) {
	t.Parallel()
	forEachAgent(t, func(_ *testing.T, w agentWorld) {
		calls := w.shellCalls("echo fine", "ls no-such-file", "touch over")
		w.start(calls, []string{"--record", "--max-calls", "2"}).Wait().Exits(0)
		var story struct {
			Steps []struct {
				Subject  string `json:"subject"`
				Status   string `json:"status"`
				ExitCode int    `json:"exit_code"`
			} `json:"steps"`
		}
		want := "[{echo fine ok 0} {ls no-such-file failed 2} {touch over denied 0}]"
		if w.host == "codex" { // which reports a failure as it does a success
			want = "[{echo fine returned 0} {ls no-such-file returned 0} {touch over denied 0}]"
		}
		w.OK("show", "job", "--json").JSON(&story).Check(fmt.Sprint(story.Steps) == want, "want the steps %s", want)
	})
}
