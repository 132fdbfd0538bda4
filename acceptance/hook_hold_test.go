package acceptance_test

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

const hookDeploy = `{"command":"deploy --to production"}`

// hookRequest waits until a call needs approval, and returns its request's id.
func hookRequest(w *harness.World, run *harness.Process) string {
	var pending []struct {
		ID string `json:"request_id"`
	}
	run.Until("a request for approval", func() bool {
		w.OK("pending", "--json").JSON(&pending)
		return len(pending) > 0
	})
	return pending[0].ID
}

// hookHeldRun starts a run in which Bash needs approval. The script can call
// "ask NAME [FLAG…]" to put a hook's answer in a file, and "until_exists NAME".
func hookHeldRun(w *harness.World, wait, script string) *harness.Process {
	w.Write("event", hookEvent("claude", "Bash", hookDeploy))
	w.Write("changed", hookEvent("claude", "Bash", `{"command":"deploy --to staging"}`))
	run := w.Start("run", "--agent", "job", "--irreversible", "Bash", "--approval-wait", wait, "--grace", "30s", "--", "sh", "-c", `
		ask() { out=$1; shift; deadbolt hook claude "$@" <event >$out || [ $? = 2 ]; }
		until_exists() { until [ -e $1 ]; do sleep 0.01; done; }
		echo started
		`+script)
	return run.Await("started")
}

func TestHookHeldCallPassesOnceWhenApproved(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	run := hookHeldRun(w, "1h", `ask first; ask second --timeout 1s`)
	id := hookRequest(w, run)
	w.OK("pending", id).StdoutHas("deploy --to production")
	w.OK("approve", "--request", id)
	run.Wait().Exits(0)
	hookSays(t, "claude", w.Read("first"), "allow")
	hookSays(t, "claude", w.Read("second"), "DeadBolt denied")
}

func TestHookHeldCallEndsWithARefusalOrAKill(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	run := hookHeldRun(w, "1h", `ask refused; trap : TERM; deadbolt hook claude <changed >killed`)
	w.OK("deny", "--request", hookRequest(w, run), "--reason", "not on a Friday")
	hookSays(t, "claude", w.Await("refused"), "not on a Friday")
	hookRequest(w, run)
	w.OK("kill", "job")
	run.Wait().Exits(137)
	hookSays(t, "claude", w.Read("killed"), "DeadBolt denied")
}

// However a wait ends, a late approval is used by nothing but a retry of the
// same call.
func TestHookLateApprovalRunsNothing(t *testing.T) {
	t.Parallel()
	const held = `deadbolt hook claude <event >first & echo $! >pid; wait`
	for name, c := range map[string]struct {
		wait, script string
		signal       syscall.Signal
		answers      bool
	}{
		"no approval wait":         {wait: "0", script: `ask first`, answers: true},
		"the wait runs out":        {wait: "100ms", script: `ask first`, answers: true},
		"the host's time runs out": {wait: "1000d", script: `ask first --timeout 3s`, answers: true},
		"the hook is cancelled":    {wait: "1h", script: held, signal: syscall.SIGTERM},
		"the hook dies":            {wait: "1h", script: held, signal: syscall.SIGKILL},
		"the host stops reading":   {wait: "1h", script: `deadbolt hook claude <event | until_exists seen`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.New(t)
			run := hookHeldRun(w, c.wait, c.script+`
				echo gave up; until_exists approved
				deadbolt hook claude --timeout 1s <changed >other; ask retry`)
			id := hookRequest(w, run)
			w.Write("seen", "")
			if c.signal != 0 {
				hookSignal(t, w, "pid", c.signal)
			}
			run.Await("gave up")
			if c.answers {
				hookSays(t, "claude", w.Read("first"), "request "+id+". Once it is approved, retry")
			}
			w.OK("approve", "--request", id)
			allowed := func() int { return strings.Count(w.OK("export", "--agent", "job").Stdout, `"decision":"allow"`) }
			if allowed() != 0 {
				t.Error("the late approval was used")
			}
			w.Write("approved", "")
			run.Wait().Exits(0)
			hookSays(t, "claude", w.Read("other"), "DeadBolt denied")
			hookSays(t, "claude", w.Read("retry"), "allow")
			if n := allowed(); n != 1 {
				t.Errorf("%d calls were allowed, want the retry alone", n)
			}
		})
	}
}

func TestHookHeldCallIsDeniedWhenTheGateDies(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	run := hookHeldRun(w, "1h", `trap : TERM; echo $PPID >supervisor; ask first`)
	hookRequest(w, run)
	hookSignal(t, w, "supervisor", syscall.SIGKILL)
	run.Wait()
	hookSays(t, "claude", w.Read("first"), "DeadBolt denied")
}

// hookSignal signals a process of the run that waits for us, and so still has
// the PID that is in the file.
func hookSignal(t *testing.T, w *harness.World, file string, signal syscall.Signal) {
	t.Helper()
	if pid, err := strconv.Atoi(w.Await(file)); err != nil || pid <= 1 || syscall.Kill(pid, signal) != nil {
		t.Fatalf("cannot signal process %q", w.Read(file))
	}
}
