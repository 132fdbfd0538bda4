package acceptance_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

// reportFindings returns what needs attention, as "kind run" in order.
func reportFindings(w *harness.World, args ...string) (d digest.Digest, findings string) {
	w.OK(append([]string{"report", "--json"}, args...)...).JSON(&d)
	var each []string
	for _, f := range d.Attention {
		each = append(each, strings.TrimSpace(string(f.Kind)+" "+f.Run))
	}
	return d, strings.Join(each, ", ")
}

func TestReportTellsOfANight(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("report").StdoutHas("No runs since ")
	w.OK("run", "--agent", "fine", "--", "sh", "-c", `deadbolt admit read --cost 0.5; deadbolt run --agent helper -- deadbolt admit read --cost 1`)
	w.OK("report").StdoutHas("2 runs since ", "2 calls allowed, 0 denied, $1.5 spent", "Nothing needs attention")

	w.Run("run", "--agent", "messy", "--label", "team=a", "--", "sh", "-c", `sleep 30 & exit 3`).Exits(3)
	victim := w.Start("run", "--agent", "victim", "--tools", "read,fetch", "--dest", "a.test", "--offline-tools", "read", "--", "sh", "-c",
		`for to in b c d; do deadbolt admit fetch --dest $to.test; done; deadbolt admit shell; deadbolt admit fetch --dest a.test; echo >ready; exec sleep 60`)
	inboxJob(w, "deadbolt admit send", "--approval-wait", "10m")
	w.Await("ready")
	id := inboxAwait(t, w, 1)[0].ID
	w.OK("kill", "victim")
	victim.Wait().Exits(137)

	d, findings := reportFindings(w)
	if findings != "waiting job, failed messy, blocked victim, leftovers messy" || d.Runs[0].ID != "job" || d.Waiting[0].ID != id {
		t.Fatalf("got the findings %q in %+v", findings, d)
	}
	r := w.OK("report").StdoutHas(
		"* job: send waits for approval: 'deadbolt pending "+id+"'\n", "* victim: had 4 calls denied: fetch ×3 (",
		"* messy: exited with status 3", "* messy: left 1 process behind", "killed  ", "1 (fetch 1)")
	_, denials, _ := strings.Cut(r.Stdout, "WHY\n")
	r.Check(strings.HasPrefix(strings.Join(strings.Fields(denials), " "), "3 victim fetch the destination is not among those of run victim; last to d.test "), "want the commonest denial first")

	if d, findings := reportFindings(w, "fine"); findings != "" || len(d.Runs) != 2 || d.Spend.String() != "1.5" || len(d.Waiting) != 0 {
		t.Fatalf("one run and its child: %+v", d)
	}
	if d, _ := reportFindings(w, "--label", "team=a"); len(d.Runs) != 1 || d.Runs[0].ID != "messy" {
		t.Fatalf("a selection: %+v", d)
	}
	w.OK("halt", "--reason", "enough\x1b[2J")
	w.OK("report").StdoutHas("NEEDS ATTENTION\n" + `* the gate is halted (enough\u001b[2J)`)
}

func TestReportCoversItsWindowAndFitsAScreen(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	past := openWorldGate(t, w, func() admission.Instant { return admission.Instant{Wall: time.Now().Add(-30 * time.Hour)} })
	inboxRun(t, past, "old")
	gate := openWorldGate(t, w, nil)
	const runs = 45
	for i := range runs {
		id := fmt.Sprint("run-", i)
		_, err := gate.Supervision().Claim(t.Context(), admission.Claim{ID: id, Policy: admission.Policy{Irreversible: []string{"send"}}})
		gateMust(t, err)
		_, err = gate.Admit(t.Context(), admission.Request{Run: id, Tool: "send"})
		gateMust(t, err)
	}
	for since, want := range map[string]bool{"12h": false, "2d": true} {
		d, _ := reportFindings(w, "--since", since)
		if slices.ContainsFunc(d.Runs, func(r digest.Run) bool { return r.ID == "old" }) != want {
			t.Errorf("--since %s: want the old run listed: %v", since, want)
		}
	}
	w.OK("report", "old").StdoutHas("1 run: ", "lease expired")
	r := w.OK("report")
	r.Check(strings.Count(r.Stdout, "\n") < 40 && strings.Count(r.Stdout, "--all shows them") == 2, "want one screen")
	r = w.OK("report", "--all")
	r.Check(strings.Count(r.Stdout, "run-44") >= 2 && strings.Count(r.Stdout, "\n") > 2*runs && !strings.Contains(r.Stdout, "--all"), "want everything")
}

func TestReportPutsALostRunFirst(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	job := w.Start("run", "--agent", "job", "--", "sh", "-c", `echo $PPID >supervisor; exec sleep 30`)
	pid, err := strconv.Atoi(w.Await("supervisor"))
	gateMust(t, err)
	supervisor, err := procgroup.Identify(pid)
	gateMust(t, err)
	job.Signal(syscall.SIGSTOP) // so that the guard cannot see to the loss
	guard, err := procgroup.Identify(job.PID())
	gateMust(t, err)
	harness.Until(t, "the guard to stop", guard.Stopped)
	gateMust(t, supervisor.Signal(syscall.SIGKILL))
	job.Signal(syscall.SIGKILL)
	harness.Until(t, "the run to be lost", func() bool {
		_, findings := reportFindings(w)
		return findings == "unconfirmed job"
	})
	w.OK("report").StdoutHas("lost its supervisor", "deadbolt kill job")
}

func TestReportNamesCallsOfUnknownOutcome(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	cmd := w.Command("mcp-proxy", "--name", "mail", "--tools", "send", "--", "sh", "-c", `read -r a; read -r b; echo >taken; exec sleep 60`)
	client, err := cmd.StdinPipe()
	gateMust(t, err)
	proxy := w.Launch(cmd)
	fmt.Fprintln(client, mcpCall("1", "send", `{"to":"private"}`)+"\n"+mcpCall("2", "send", `{}`))
	w.Await("taken")
	w.OK("kill", "mail")
	proxy.Await("outcome is unknown")
	w.OK("report").StdoutHas("NEEDS ATTENTION\n* mail: outcome unknown, check before retrying: 2 calls of send\n", "2 calls allowed, 0 denied")
	w.OK("verify")
}

func TestReportTakesNoUnknownOutcomeForACallNeverAllowed(t *testing.T) {
	in := newInbox(t)
	gateWant(t, "a call", in.server.admit("job", "read"), "allow")
	const claim = `{"agent_id":"job","calls":{"read":5,"send":1,"no tool":1}}`
	for range 2 {
		gateWant(t, "the claim", in.server.post("/unanswered", claim), `200 {"ok":true}`)
	}
	gateWant(t, "a stranger's claim", in.server.send(gateRequest("POST", "/unanswered", claim, "X-Deadbolt-Admission: wrong")), `401 {"code":"unauthorized"}`)
	in.OK("report").StdoutHas("before retrying: 1 call of read\n")
}
