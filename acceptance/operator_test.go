package acceptance_test

import (
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/model"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func TestReportCountsAHeldCallOnce(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	const answer = `[ $(cat n) = 1 ] && deadbolt approve $DEADBOLT_REQUEST_ID || deadbolt deny $DEADBOLT_REQUEST_ID --reason '@all <b>|no'`
	flags := []string{"run", "--name", "night", "--fail-on", "denied", "--irreversible", "send", "--approval-wait", "1m", "--on-request", answer, "--"}
	w.OK(append(flags, "sh", "-c", `echo 1 >n; deadbolt admit send; deadbolt admit send`)...)
	w.OK("report").StdoutHas("2 calls allowed, 0 denied", "Nothing needs attention")
	w.Run(append(flags, "sh", "-c", `echo 2 >n; deadbolt admit send --cost 1; deadbolt admit send --cost 2; true`)...).Exits(outcome.ExitFailOn)
	w.OK("report", "night").StdoutHas("0 calls allowed, 2 denied", "* night: had 2 calls denied, and none allowed: send ×2 (an operator refused: @all")
	w.OK("report", "night", "--markdown").StdoutHas("- `night`: had 2 calls denied", "| 2 | night | send | an operator refused: `@all` `<b>\\u007cno` |")
	w.OK("verify")
}

func TestALateApprovalSaysThatARetryIsNeeded(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("run", "-d", "--name", "night", "--irreversible", "send", "--approval-wait", "10ms", "--", "sh", "-c",
		"deadbolt admit send; echo >gave-up; exec sleep 60")
	w.Await("gave-up")
	w.OK("pending").StdoutHas("night", "The agent has stopped waiting")
	w.Run("approve", "night").Exits(2).StderrHas("--tool TOOL")
	w.OK("approve", inboxAwait(t, w, 1)[0].ID).StderrHas("Approved send for night, which has stopped waiting")
	w.OK("kill", "night")
}

func TestFailOnCoversAttemptsAndNestedRuns(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		flags, script string
		status        int
		why           string
	}{
		"nothing":         {"--fail-on denied,limit --tools a --max-calls 5", `deadbolt admit a`, 0, ""},
		"not asked for":   {"--fail-on limit --tools a", `deadbolt admit b; true`, 0, ""},
		"its own failure": {"--fail-on denied --tools a", `deadbolt admit b; exit 3`, 3, ""},
		"a limit":         {"--fail-on limit --max-calls 1", `deadbolt admit a; deadbolt admit a; true`, 123, "reached its limit of 1 call"},
		"never approved":  {"--fail-on denied --irreversible a", `deadbolt admit a; true`, 123, "never approved"},
		"an earlier attempt": {
			"--fail-on denied --tools a --restart on-failure", `[ -e once ] || { touch once; deadbolt admit b; }`, 123, "had 1 call denied",
		},
		"a child's":   {"--fail-on denied", `deadbolt run --name kid --tools a -- deadbolt admit b; true`, 123, "kid had 1 call denied"},
		"as a child":  {"--tools a", `deadbolt run --fail-on denied -- sh -c 'deadbolt admit b; true'`, 123, "had 1 call denied"},
		"a sibling's": {"--tools a", `deadbolt admit b; deadbolt run --fail-on denied -- true`, 0, ""},
		"a job file":  {"-f job.toml", `deadbolt admit b; true`, 123, "had 1 call denied"},
		"a mistake":   {"--fail-on denial", `true`, 2, "want denied, limit"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.New(t)
			w.Write("job.toml", "name = 'n'\nsingleton = true\nfail-on = ['denied', 'limit']\ntools = ['a']\n")
			w.Run(append(strings.Fields("run "+test.flags), "--", "sh", "-c", test.script)...).Exits(test.status).StderrHas(test.why)
		})
	}
}

func TestFailOnCountsTheModelsCap(t *testing.T) {
	w, ask := meterWorld(t, &model.Mock{Usage: dimeReply})
	run := []string{"run", "--name", "night", "--spend-cap", "0.35", "--fail-on", "limit", "--", "sh", "-c"}
	w.OK(append(run, ask+" 1 1")...)
	w.Run(append(run, ask+" 9 1")...).Exits(outcome.ExitFailOn).StderrHas("refused at a spend cap")
	w.OK("report", "night").StdoutHas("* night: its last model request was refused at a spend cap")
}

// raceSingletons starts a run of one name in each world at once, and checks that one wins.
func raceSingletons(t *testing.T, worlds ...*harness.World) {
	var racers []*harness.Process
	for _, w := range worlds {
		racers = append(racers, w.Start("run", "--detach", "--name", "only", "--singleton", "--", "sleep", "60"))
	}
	var winners []int
	for i, racer := range racers {
		if r := racer.Wait(); r.Stdout != "" {
			winners = append(winners, i)
		} else {
			r.Exits(125).StderrHas("only is running already")
		}
	}
	if len(winners) != 1 {
		t.Fatalf("these started: %v", winners)
	}
	worlds[winners[0]].OK("kill", "only")
	worlds[0].OK("run", "--name", "only", "--singleton", "--", "true")
}

func TestSingletonHasOneWinner(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Run("run", "--singleton", "--", "true").Exits(2).StderrHas("--name")
	w.Run("run", "--name", "a", "--", "deadbolt", "run", "--name", "a", "--singleton", "--", "true").Exits(125)
	raceSingletons(t, w, w, w, w, w, w)
}

func TestWaitForHealth(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start("run", "--", "deadbolt", "run", "--name", "web", "--health-cmd", "echo >asked; test -e up", "--", "sh", "-c", "echo >begun; exec sleep 60")
	w.Await("begun")
	waiter := w.Start("wait", "web", "--healthy")
	w.Await("asked")
	if !waiter.Running() {
		t.Fatal("it returned before the check passed")
	}
	w.Write("up", "")
	waiter.Wait().Exits(0)
	w.OK("run", "--name", "over", "--health-cmd", "true", "--", "true")
	w.Run("wait", "over", "--healthy").Exits(1).StderrHas("not healthy")
}

func TestOperatorIsToldHowRunsStand(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Run("run", "--name", "crash", "--", "sh", "-c", "ulimit -c 0; kill -SEGV $$").Exits(139)
	w.OK("run", "-d", "--name", "top", "--max-calls", "1", "--idle-timeout", "10m", "--max-processes", "99", "--", "sh", "-c",
		`deadbolt run --name kid -- sh -c 'deadbolt admit a; echo >ready; exec sleep 60'`)
	w.OK("run", "-d", "--name", "loop", "--restart", "on-failure", "--", "false")
	w.Await("ready")
	harness.Until(t, "a restart loop", func() bool { return strings.Contains(w.OK("ps").Stdout, "restart loop") })
	w.OK("ps", "--all").StdoutHas("crashed (SIGSEGV)", "at its call limit", "at top's call limit")
	w.OK("policy", "top").StdoutIs("--idle-timeout 10m\n--max-processes 99\n--max-calls 1\n")
	w.OK("show", "top").StdoutHas("--idle-timeout 10m --max-processes 99 --max-calls 1")

	w.OK("clip", "shell", "loop")
	w.OK("pause", "loop")
	w.OK("resume", "loop", "--keep-clips").StderrHas("still clipped: shell")
	w.OK("resume", "loop").StderrHas("Gave shell back to loop")
	w.OK("resume", "loop").StderrHas("Nothing changed").StdoutHas("deadbolt resumed ")

	r := w.OK("kill", "top")
	r.Check(!strings.Contains(r.Stderr, "nothing changed"), "it did end the run")
	w.OK("kill", "top").StderrHas("nothing changed")
	w.OK("ps", "--all").StdoutHas("ended with top (killed)")
	w.OK("halt", "--reason", "enough")
	w.OK("rearm")
	w.OK("show", "loop").StdoutHas("was stopped by a halt (enough)")
	w.OK("report").StdoutHas("NEEDS ATTENTION\n* top: reached its limit of 1 call\n* loop: was in a restart loop", "* crash: crashed with SIGSEGV\n\n")
}

func TestProxyThatItsClientLeavesNeedsNoAttention(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("mcp-proxy", "--tools", "*", "--on-stop", "echo $DEADBOLT_REASON >stopped", "--", "sleep", "60")
	gateWant(t, "--on-stop", w.Await("stopped"), "completed")
	w.OK("report").StdoutHas("Nothing needs attention", "closed")
	w.OK("mcp-proxy", "--tools", "*", "--on-stop", "echo noise; exit 4", "--", "cat").
		StdoutIs("").StderrHas("--on-stop failed: exit status 4")
}

func TestProxyTellsWhatAHeldCallWaitsFor(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	cmd := w.Command("mcp-proxy", "--tools", "*", "--ask", "send(to=*)", "--approval-wait", "1m", "--", "cat")
	client, err := cmd.StdinPipe()
	gateMust(t, err)
	defer client.Close()
	proxy := w.Launch(cmd)
	_, err = client.Write([]byte(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"send","arguments":{"to":"a"},"_meta":{"progressToken":7}}}` + "\n"))
	gateMust(t, err)
	id := inboxAwait(t, w, 1)[0].ID
	proxy.Await("waits for approval: deadbolt pending " + id).Await(`"progressToken":7`)
	w.OK("deny", id).StdoutHas("deadbolt deny ")
	w.OK("deny", id).StdoutHas("deadbolt deny ").StderrHas("Nothing changed")
}

func TestPendingWatchAnswersANestedRunsCall(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	agent := w.Terminal(w.Command("run", "--", "sh", "-c",
		`deadbolt pending --watch; deadbolt run --name kid --irreversible send --approval-wait 1m -- deadbolt admit send && echo "went $?"`))
	agent.Expect("forbidden")
	agent.Expect("send waits for approval")
	operator := w.Terminal(w.Command("pending", "--watch"))
	operator.Expect("kid (run-")
	operator.Expect("y approve")
	operator.Type("y")
	operator.Expect("Approved one call of send for kid.")
	agent.Expect("went 0")
	operator.Type("q")
}
