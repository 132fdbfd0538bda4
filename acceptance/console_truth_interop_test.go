//go:build interop

package acceptance_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func TestInteropConsoleRequestsCanBeRead(t *testing.T) {
	w, _, page := openConsole(t)
	w.OK("run", "--detach", "--agent", "job", "--name", "nightly", "--deadline", "5m", "--irreversible", "Bash,Edit,Write,send",
		"--approval-wait", "100ms", "--", "sh", "-c", `deadbolt admit send --dest "$0"; echo >asked; sleep 300`, strings.Repeat("good.", 48)+"evil.test")
	w.Await("asked")
	page.Shows(".request .remark", "stopped waiting")
	page.Shows(".request .dest", "good.evil.test")
	page.Shows(".request .who", "nightly")

	gate := openWorldGate(t, w, nil)
	askFor(t, gate, "Bash", `{"command":"`+strings.Repeat(`make test\n`, 23)+`mv אבג דהו 'שלום עולם'"}`)
	page.Until(`document.querySelectorAll(".request:not(.cut) .command dd > div").length === 24`)
	page.Until(`[...document.querySelectorAll(".command bdi[dir=rtl]")].map(e => e.textContent).join() === "אבג,דהו,שלום עולם"`)
	askFor(t, gate, "Edit", `{"file_path":"a.go","old_string":"same\nold","new_string":"same\nnew"}`)
	page.Shows(".removed", "-old")
	page.Shows(".added", "+new")
	askFor(t, gate, "Write", `{"content":"`+strings.Repeat(`line\n`, 300)+`the end","file_path":"/etc/motd"}`)
	page.Shows(".request.cut .field:first-child dd", "/etc/motd")
	page.Shows(".cut .expand", "show all 302 lines")
	page.Click(".cut .expand")
	page.Shows(".whole:not(.cut) .text", "the end")
}

func TestInteropConsoleStatesAreTrue(t *testing.T) {
	w, _, page := openConsole(t)
	start := func(id, script string, flags ...string) {
		w.OK(append(append([]string{"run", "--detach", "--agent", id, "--deadline", "5m"}, flags...), "--", "sh", "-c", script)...)
	}
	state := func(id, text string) {
		t.Helper()
		page.Shows(`[data-run="`+id+`"] .state`, text)
	}
	start("crash", `printf '\033[31mlast words\033[0m\n'; ulimit -c 0; kill -SEGV $$`)
	start("capped", "deadbolt admit read --cost 1; sleep 300", "--spend-cap", "1")
	start("spent", "deadbolt admit read; sleep 300", "--max-calls", "1")
	start("top", "deadbolt run --agent inner -- sh -c 'deadbolt admit grep; sleep 300'")
	start("loop", "exit 3", "--restart", "on-failure")
	state("crash", "crashed (SIGSEGV)")
	state("spent", "at its call limit")
	state("capped", "at its cap")
	page.Shows(`[data-run="inner"] .calls`, "1")
	page.Shows(`[data-run="top"] .spend`, "not metered")
	page.Click(`[data-run="capped"] .pause`)
	state("capped", "paused")

	state("loop", "restart loop")

	page.Eval(`filter.value = "inner", filter.oninput()`)
	page.Until(`[...live.children].map(row => row.dataset.run).join() === "top,inner"`)
	page.Eval(`filter.value = "", filter.oninput()`)
	w.OK("kill", "top")
	page.Shows(`#ended [data-run="inner"] .state`, "ended with top")
	page.Shows(`#ended [data-run="top"] .state`, "killed")
	page.Click(`[data-run="top"] .name`)
	page.Shows(".steps li", "innergrep")
	page.Eval(`location.hash = "#/run/crash"`)
	page.Shows(".headline", "crash crashed with SIGSEGV.")
	page.Click(".log summary")
	page.Until(`document.querySelector(".log pre").textContent === "last words\n" && !story.textContent.includes("completed")`)
}

// A night writes runs into a store on a clock of its own, which starts some hours ago.
type night struct {
	t     *testing.T
	gate  *admission.Gate
	began time.Time
	spent atomic.Int64
}

func newNight(t *testing.T, w *harness.World, ago time.Duration) *night {
	n := &night{t: t, began: time.Now().Add(-ago)}
	n.gate = openWorldGate(t, w, func() admission.Instant {
		spent := time.Duration(n.spent.Load())
		return admission.Instant{Wall: n.began.Add(spent), Boot: "night", Uptime: spent, Awake: spent}
	})
	return n
}

func (n *night) pass(d time.Duration) { n.spent.Add(int64(d)) }

// run makes a run that does its work, and ends as the report says.
func (n *night) run(name string, p admission.Policy, report outcome.Report, work func(id string)) {
	ctx := n.t.Context()
	claimed, err := n.gate.Supervision().Claim(ctx, admission.Claim{Name: name, Policy: p, TTL: 20 * time.Hour, Owner: []byte("{}")})
	gateMust(n.t, err)
	report.ID, report.Proved = claimed.Run.ID, report.Survivors == nil
	work(report.ID)
	ending := admission.Ending{Reason: string(report.Reason), Outcome: report.Encode(), Survivors: !report.Proved}
	_, err = n.gate.Supervision().End(ctx, report.ID, ending)
	gateMust(n.t, err)
}

func (n *night) call(id, tool, arguments string) {
	n.pass(time.Minute)
	_, err := n.gate.Admit(n.t.Context(), admission.Request{Run: id, Tool: tool, Arguments: []byte(arguments)})
	gateMust(n.t, err)
}

func (n *night) askModel(id string, cost admission.Money) {
	ctx := n.t.Context()
	used := admission.Usage{Model: "claude-sonnet-4-5", Cost: cost, Tokens: policy.Tokens{Input: 4000, CacheRead: 90_000, Output: 1500}}
	gateMust(n.t, n.gate.Supervision().SetMetered(ctx, id, ""))
	d, err := n.gate.Supervision().Unless(ctx).Reserve(ctx, id, func() admission.Estimate { return admission.Estimate{Usage: used} })
	gateMust(n.t, err)
	gateMust(n.t, n.gate.Supervision().Settle(ctx, id, d.CallID, used))
}

func TestInteropConsoleTellsOfTheNight(t *testing.T) {
	w, _, page := openConsole(t)
	n, fine := newNight(t, w, 72*time.Hour), outcome.Report{Reason: outcome.Completed}
	n.run("last-week", admission.Policy{}, outcome.Report{Reason: outcome.Completed, ExitCode: 9}, func(string) {})
	n.pass(62 * time.Hour)
	n.run("nightly-dependency-upgrades", admission.Policy{Record: true, Deny: []string{"WebFetch"}}, fine, func(id string) {
		for i := range 10 {
			n.askModel(id, 250_000)
			n.call(id, "Bash", fmt.Sprintf(`{"command":"go test ./pkg%d"}`, i))
		}
		n.call(id, "WebFetch", `{"url":"https://paste.test/"}`)
	})
	n.run("lint", admission.Policy{}, outcome.Report{Reason: outcome.Completed, ExitCode: 3}, func(string) {})
	n.run("stubborn", admission.Policy{}, outcome.Report{Reason: outcome.Killed, Survivors: []outcome.Survivor{{PID: 4242, Name: "mount"}}}, func(string) {})
	for i := range 55 {
		n.run(fmt.Sprint("chore-", i), admission.Policy{}, fine, func(string) { n.pass(5 * time.Minute) })
	}
	page.Shows(`#live [data-tone="bad"]`, "1 process outlived the stop")
	page.Shows("#live .kill", "Kill")

	page.Click("#to-history")
	page.Shows("#findings li:first-child", "4242 (mount)")
	page.Shows("#findings", "lintexited with status 3")
	page.Shows("#totals", "Runs58")
	page.Shows("#report-spend", "The models of 57 runs were not metered")
	page.Until(`past.children.length === 50 && !findings.textContent.includes("last-week")`)
	page.Click("#more-runs")
	page.Shows("#past", "last-week")
	page.Shows("#past .last", n.began.Format("Mon 2 Jan"))

	page.Click("#search")
	page.Type("UPGRADES")
	page.Until(`past.children.length === 1`)
	page.Click("#past .name")
	page.Shows(".headline", "nightly-dependency-upgrades exited with status 0.")
	page.Shows(".steps", "go test ./pkg9")
	page.Shows(`.steps [data-tone="bad"]`, "https://paste.test/")
	page.Shows(".facts", "--deny WebFetch")
	page.Shows("#story .models tbody", "claude-sonnet-4-51040K900K015K$2.50")
	page.Until(`story.querySelector(".line").getAttribute("d").split("V").length === 11`)
	page.Click(".log summary")
	page.Shows(".log", "has no log")
}
