//go:build interop

package acceptance_test

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// The tests that are written in Python, beside the code that they test.
func TestInteropClientPython(t *testing.T) {
	t.Parallel()
	for _, suite := range []struct{ name, python, file string }{
		{"client", oldestPython, "python/tests/test_client.py"},
		{"supervisor", oldestPython, "python/tests/test_supervisor.py"},
		{"hermes", oldestPython, "hermes/test_plugin.py"},
		{"client on a recent Python", agentsPython, "python/tests/test_client.py"},
		{"supervisor on a recent Python", agentsPython, "python/tests/test_supervisor.py"},
		{"OpenAI Agents", agentsPython, "python/tests/test_openai_agents.py"},
	} {
		t.Run(suite.name, func(t *testing.T) {
			t.Parallel()
			w := clientWorld(t)
			w.Life = 5 * time.Minute
			result := w.Launch(w.Program(clientPython(t, suite.python), harness.Source(t, "sidecar", suite.file))).Wait()
			result.Exits(0).Check(regexp.MustCompile(`Ran [1-9]`).MatchString(result.Stderr), "no test ran")
		})
	}
}

func TestInteropClientNode(t *testing.T) {
	t.Parallel()
	w := clientWorld(t)
	serveGate(t, w, "sock")
	w.Setenv("DEADBOLT_SOCK", w.Path("sock"))
	tests := harness.Source(t, "sidecar/node/test/client.test.js")
	w.Launch(w.Program("node", "--test-reporter=dot", tests)).Wait().Exits(0).StdoutHas("....")
}

// The wait outlasts the clients' usual timeout.
func TestInteropClientWaitsForApprovalInsideARun(t *testing.T) {
	t.Parallel()
	for language, argv := range map[string][]string{
		"python": {clientPython(t, oldestPython), "-m", "deadbolt_client"},
		"node":   {"node", harness.Source(t, "sidecar/node/deadbolt_client.js")},
	} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			w := clientWorld(t)
			flags := strings.Fields("run --agent worker --irreversible send --approval-wait 80s --")
			run := w.Start(append(append(flags, argv...), "admit", "--agent", "worker", "--tool", "send")...)
			run.Until("the first denial", func() bool {
				return strings.Contains(w.Run("export", "--agent", "worker").Stdout, "needs_human")
			})
			time.Sleep(5500 * time.Millisecond)
			w.OK("approve", "--agent", "worker", "--tool", "send")
			run.Wait().Exits(0).StdoutIs(clientAllow + "\n")
		})
	}
}

func TestInteropClientEvaluation(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Setenv("DEADBOLT_ADMISSION_TOKEN", "the caller's, which must not be used")
	evaluate := func(binary string) harness.Result {
		script := harness.Source(t, "sidecar/python/evaluate.py")
		return w.Launch(w.Program(clientPython(t, oldestPython), "-B", script, "--binary", binary)).Wait()
	}
	var report struct {
		Passed  bool   `json:"passed"`
		Version string `json:"binary_version"`
		Sum     string `json:"binary_sha256"`
		Checks  []struct {
			Case     string `json:"case"`
			Decision string `json:"decision"`
			BodyRan  bool   `json:"body_ran"`
		} `json:"checks"`
	}
	const checks = "[{allowed.txt allow true} {off-policy.txt purpose_exceeded false} {unapproved.txt needs_human false} " +
		"{approved-once.txt allow true} {approval-consumed.txt needs_human false} {killed-parent.txt killed false} " +
		"{killed-child.txt killed false} {unrelated.txt allow true} {outage.txt store_unavailable false} " +
		"{restart-revoked.txt killed false} {restart-unrelated.txt allow true}]"
	result := evaluate(w.Bin).Exits(0).JSON(&report)
	result.Check(report.Passed && fmt.Sprint(report.Checks) == checks, "want the checks %s", checks).
		Check(report.Version+"\n" == w.OK("--version").Stdout, "want the binary's version").
		Check(report.Sum == fmt.Sprintf("%x", sha256.Sum256([]byte(w.Read(w.Bin)))), "want the binary's checksum").
		Check(!w.Exists("state") && !w.Exists("home/.deadbolt"), "the caller's store was touched")

	broken := w.Script("never-kills", `[ "$1" = kill ] || exec deadbolt "$@"`)
	evaluate(broken).Exits(1).StdoutHas(`"passed": false`, "killed-parent.txt")
	evaluate(w.Path("missing")).Exits(2).StderrHas("--binary")

	// The sidecar holds a lock, which must be free after a SIGTERM to the script.
	slow := w.Script("slow", `case $1 in serve) exec 9>lock; flock 9;; policy) echo >stuck; exec sleep 60;; esac; exec deadbolt "$@"`)
	script := w.Launch(w.Program(clientPython(t, oldestPython), "-B", harness.Source(t, "sidecar/python/evaluate.py"), "--binary", slow))
	script.Until("the sidecar", func() bool { return w.Exists("stuck") })
	script.Signal(syscall.SIGTERM)
	script.Wait()
	w.Sh("flock -n lock true").Exits(0)
}
