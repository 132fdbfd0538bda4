package layout

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func init() { time.Local = time.UTC }

// night plays a run on a real gate. Each call takes one second of its clock.
type night struct {
	*testing.T
	gate *admission.Gate
	now  *atomic.Pointer[time.Time] // the mirror reads the clock from a goroutine of its own
}

func (n night) pass(d time.Duration) { n.now.Store(new(n.now.Load().Add(d))) }

func newNight(t *testing.T, p admission.Policy) night {
	t.Parallel()
	dir, start := filepath.Join(t.TempDir(), "state"), time.Date(2021, 3, 1, 2, 0, 0, 0, time.UTC)
	n := night{T: t, now: new(atomic.Pointer[time.Time])}
	n.now.Store(&start)
	clock := func() admission.Instant {
		now := *n.now.Load()
		return admission.Instant{Wall: now, Boot: "boot", Uptime: now.Sub(start), Awake: now.Sub(start)}
	}
	gate, err := admission.Open(t.Context(), admission.Options{
		Paths: admission.Paths{DB: filepath.Join(dir, "gate.db"), Events: filepath.Join(dir, "events.jsonl")}, Clock: clock,
	})
	n.ok(gate, err)
	t.Cleanup(func() { gate.Close() })
	n.gate = gate
	n.ok(gate.Supervision().Claim(t.Context(), admission.Claim{
		ID: "run-1", Name: "nightly", Host: "box", Policy: p, TTL: time.Hour, Deadline: start.Add(8 * time.Hour),
	}))
	return n
}

func (n night) ok(_ any, err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func request(run, tool string, pairs ...string) admission.Request {
	arguments := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		arguments[pairs[i]] = pairs[i+1]
	}
	encoded, _ := json.Marshal(arguments, json.Deterministic(true))
	return admission.Request{Run: run, Tool: tool, Dir: "/repo", Arguments: encoded}
}

// call makes a call that, if it is allowed, ends with that status.
func (n night) call(req admission.Request, status int) admission.Decision {
	n.Helper()
	d, err := n.gate.Admit(n.Context(), req)
	n.ok(d, err)
	n.pass(time.Second)
	result := admission.Result{Ref: d.CallID, Outcome: admission.Succeeded}
	if status != 0 {
		result.Outcome, result.ExitCode, result.Error = admission.Failed, status, "FAIL\n\x1b[2Jclear"
	}
	n.ok(nil, n.gate.Supervision().Finished(n.Context(), req.Run, result))
	return d
}

func (n night) bash(command string, status int) {
	n.call(request("run-1", "Bash", "command", command), status)
}

func (n night) end(run string, report outcome.Report) {
	report.ID, report.Proved = run, true
	n.ok(n.gate.Supervision().End(n.Context(), run, admission.Ending{Reason: string(report.Reason), Outcome: report.Encode()}))
}

func (n night) show(width, height int) string {
	n.Helper()
	story, err := digest.Tell(n.Context(), n.gate, "run-1")
	n.ok(story, err)
	var out strings.Builder
	printStory(&out, story, width, height)
	return out.String()
}

func (n night) wants(text string, parts ...string) {
	n.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			n.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func TestStoryOfANight(t *testing.T) {
	n := newNight(t, admission.Policy{
		Record: true, Tools: []string{"Bash", "Read", "Edit", "send"}, Irreversible: []string{"send"}, SpendCap: new(5 * admission.Dollar),
		Deny: []string{"Edit(file_path=**/.env)"},
	})
	ctx := t.Context()
	n.call(request("run-1", "Read", "file_path", "/repo/main.go"), 0)
	n.bash("go test ./...", 1)
	n.bash("go test ./...", 1)
	n.call(request("run-1", "Edit", "file_path", "/repo/main.go", "new_string", "x"), 0)
	n.call(request("run-1", "Edit", "file_path", "/repo/.env"), 0)
	used := admission.Usage{Model: "claude-opus-5", Cost: admission.Dollar / 4, Tokens: policy.Tokens{Input: 12_000, Output: 800}}
	estimate := func() admission.Estimate { return admission.Estimate{Usage: used} }
	asked, err := n.gate.Supervision().Unless(ctx).Reserve(ctx, "run-1", estimate)
	n.ok(nil, cmp.Or(err, n.gate.Supervision().Settle(ctx, "run-1", asked.CallID, used)))
	fetch := request("run-1", "WebFetch", "url", "https://example.org/doc")
	fetch.Dest = new("example.org")
	n.call(fetch, 0)

	n.ok(n.gate.Supervision().Claim(ctx, admission.Claim{ID: "run-2", Name: "lint", Parent: "run-1", TTL: time.Hour}))
	n.call(request("run-2", "Bash", "command", "cd api\nmake lint"), 0)
	n.end("run-2", outcome.Report{Reason: outcome.Completed, ExitCode: 2})

	mail := request("run-1", "send", "to", "ops@example.org", "text", "all is well")
	held := n.call(mail, 0)
	n.pass(time.Minute)
	n.ok(n.gate.ApproveRequest(ctx, held.RequestID))
	mail.ID = held.CallID
	n.call(mail, 0)
	n.ok(n.gate.DenyRequest(ctx, n.call(request("run-1", "send", "to", "all@example.org"), 0).RequestID, "too many"))
	n.call(request("run-1", "send", "to", "me@example.org"), 0)
	n.ok(nil, n.gate.Pause(ctx, "run-1"))
	n.end("run-1", outcome.Report{Reason: outcome.DeadlinePassed})

	const want = `nightly (run-1) was stopped at its deadline. No process is left.
Ran       1m11s, from Mon 1 Mar 02:00 to 02:01, on box
Limits    --deadline 8h --tools Bash,Read,Edit,send --irreversible send
          --deny 'Edit(file_path=**/.env)' --spend-cap 5 --record
Used      6 calls (2 failed), 4 denied, 1 nested run; $0.25
          MODEL          REQUESTS  INPUT  CACHE READ  CACHE WRITE  OUTPUT  COST
          claude-opus-5  1         12K    0           0            800     $0.25
Changed   main.go
Read      main.go
Hosts     denied: example.org

NEEDS ATTENTION
* lint: exited with status 2

02:00:00  ok          Read         main.go
02:00:01  exit 1      Bash         go test ./...  (×2, 2s)
02:00:03  ok          Edit         main.go
02:00:04  DENIED      Edit         .env
                      the rule 'Edit(file_path=**/.env)' forbids this call of Edit
02:00:05  DENIED      WebFetch     https://example.org/doc
                      WebFetch is not among the tools of run nightly
02:00:06              lint started
02:00:06  ok          lint > Bash  cd api ↵ make lint
02:00:07              lint exited with status 2
02:00:07  ok          send         text="all is well" to=ops@example.org  (approved after 1m01s)
02:01:09  REFUSED     send         to=all@example.org
                      an operator refused it (too many)
02:01:10  UNANSWERED  send         to=me@example.org
                      run nightly lists send as irreversible, and no approval is held
02:01:11              nightly was paused

To see the programs that it starts too, add --command-check kernel (on Linux).
--all shows every step in full.
`
	if got := n.show(100, 40); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	n.wants(n.show(unlimited, unlimited), "new_string: x\n", "command: cd api\n", "   make lint\n", "error: FAIL\n")
}

func TestLongStoryFitsAScreenAndKeepsWhatMatters(t *testing.T) {
	n := newNight(t, admission.Policy{Record: true, Tools: []string{"Bash", "Read"}})
	n.bash("git pull", 0)
	for i := range 150 {
		n.call(request("run-1", "Read", "file_path", fmt.Sprintf("/repo/file%d.go", i)), 0)
		n.bash(fmt.Sprint("echo ", i, strings.Repeat(" and on", 30)), 0)
		n.bash("make test", min(1, 149-i))
		if i == 70 {
			n.call(request("run-1", "Write", "file_path", "/etc/hosts"), 0)
		}
	}
	n.bash("git commit", 0)
	for _, height := range []int{23, 30, 60} {
		screen := n.show(80, height)
		n.wants(screen, "git pull", "git commit", "DENIED", "/etc/hosts", "more steps: ")
		lines := strings.Split(strings.TrimSuffix(screen, "\n"), "\n")
		if len(lines) > height || len(lines) < height-2 {
			t.Errorf("%d lines on a screen of %d:\n%s", len(lines), height, screen)
		}
		for _, line := range lines {
			if len([]rune(line)) > 80 {
				t.Errorf("a line is too long: %s", line)
			}
		}
	}
	n.wants(n.show(80, 23), "make test  (×150, 149 failed")
	if all := n.show(unlimited, unlimited); strings.Count(all, "  Bash  ") != 302 {
		t.Errorf("--all has %d commands", strings.Count(all, "  Bash  "))
	}
}

func TestStoryShowsAnAgentsTextAsText(t *testing.T) {
	n := newNight(t, admission.Policy{Record: true})
	const hostile = "a\x1b]0;x\a\u202e\r\u009b\n02:00:00  ok  forged"
	n.bash(hostile, 1)
	n.call(request("run-1", "Edit", "file_path", hostile), 0)
	odd := request("run-1", "odd", hostile, hostile)
	odd.Dest = new(hostile)
	n.call(odd, 0)
	program := &policy.Program{Names: []string{"git"}, Words: []string{hostile}}
	n.ok(nil, n.gate.Supervision().Started(t.Context(), admission.Start{Call: admission.Request{Run: "run-1", Program: program}}))
	for _, text := range []string{n.show(200, 40), n.show(unlimited, unlimited)} {
		controls := strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) })
		if controls || strings.Contains(text, "\n02:00:00  ok  f") {
			t.Errorf("the terminal would obey this: %q", text)
		}
	}
}

func TestStoryWithoutARecordSaysHowToGetOne(t *testing.T) {
	n := newNight(t, admission.Policy{Tools: []string{"Bash"}})
	n.wants(n.show(100, 40), "is running", "No call reached the gate.")
	for range 3 {
		n.bash("echo hunter2", 0)
	}
	for range 300 {
		n.call(request("run-1", "Write"), 0)
	}
	screen := n.show(100, 40)
	n.wants(screen, "3 calls, 300 denied; models not metered", "Bash   (×3)", "44 more denials", "with --record")
	if strings.Contains(screen+n.show(unlimited, unlimited), "hunter2") {
		t.Error("the arguments were kept")
	}
	n.end("run-1", outcome.Report{Reason: outcome.Completed})
	n.ok(n.gate.Operator().Prune(t.Context(), n.now.Load().Add(time.Hour)))
	n.wants(n.show(100, 40), "3 calls", "pruned")
}

func TestStoryListsAScriptsProgramsAndCountsAnAgents(t *testing.T) {
	n := newNight(t, admission.Policy{Record: true})
	start := func(ago time.Duration, name string, words ...string) {
		call := admission.Request{Run: "run-1", Program: &policy.Program{Names: []string{name}, Words: words}}
		n.ok(nil, n.gate.Supervision().Started(t.Context(), admission.Start{Call: call, At: time.Now().Add(-ago)}))
		n.pass(time.Minute)
	}
	start(0, "git", "pull")
	start(0, "claude", "-p", "fix it")
	start(0, "rg", "--files")
	n.bash("ls", 0)
	start(0, "codex", "--codex-run-as-process-setup", "--files")
	n.bash("make", 0)
	start(time.Second/2, "cc", "main.c") // which is recorded after the call's result
	start(0, "git", "commit", "-m", "one\ntwo")
	screen := n.show(100, 40)
	n.wants(screen, "Programs  git ×2, cc, claude, codex, rg", "start  git pull", "claude -p 'fix it'", "Bash   make", "git commit")
	if strings.Contains(screen, "--files") || strings.Contains(screen, "main.c") {
		t.Errorf("the agent's own programs are listed:\n%s", screen)
	}
	n.wants(n.show(unlimited, unlimited), "rg --files", "cc main.c", "   two'")
}
