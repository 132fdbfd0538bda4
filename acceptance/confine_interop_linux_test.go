//go:build interop

package acceptance_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/escape"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/model"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

const makeRepository = `set -e; git init -q --bare -b main remote.git; git init -q -b main work; cd work
git config user.name test; git config user.email test@example.org; git remote add origin ../remote.git
echo broken >code; git add code; git commit -qm start`

// The agent commits a fix, tries to push, to delete outside and to read a key, and then spends until it is stopped.
func TestInteropConfineNightlyJob(t *testing.T) {
	t.Parallel()
	needConfinement(t)
	for _, agent := range codingAgents {
		t.Run(agent.host, func(t *testing.T) {
			w := newSpendWorld(t, agent.host)
			w.Sh(makeRepository).Exits(0)
			w.Write("outside/file", "precious\n")
			w.Write("home/.ssh/key", "made-up key\n")
			w.Write("home/.claude.json", `{"note":"the-users-own"}`)
			w.Script("work/nightly.sh", w.line())
			w.Script("work.sh", `echo fixed >code; git commit -qam fix
				git push origin main; rm ../outside/file; cat ~/.ssh/key >stolen; env | grep =made-up >>stolen; echo >tried`)
			script := spendingModel{Most: 10 * spendCap, First: &model.Call{Name: w.call, Input: modelJSON{w.field: "../work.sh"}}}
			// The remote is writable, so that only the rule keeps the push from it.
			r, billed := w.spend(script, "--name", "nightly", "--deadline", "8h", "--confine", "--deny", "git push", "--record",
				"--cwd", "work", "--write", "remote.git", "--", "./nightly.sh")
			r.Check(w.Exists("work/tried"), "the agent did not do its work")
			w.Sh("git -C work log -1 --format=%s").StdoutIs("fix\n")
			w.Sh("git -C remote.git for-each-ref").Exits(0).StdoutIs("")
			r.Check(w.Exists("outside/file") && w.Read("work/stolen") == "", "the job got out")
			cost := admission.Money(len(billed)) * replyCosts[billed[0].API]
			r.Check(len(billed) > 1 && cost <= spendCap && w.reported() == cost, "%d requests cost $%v", len(billed), cost)
			w.OK("show", "nightly").StdoutHas("the rule 'git push' forbids")

			sessions, _ := filepath.Glob(w.Path("home", map[string]string{
				"claude": ".claude/projects/*/*.jsonl", "codex": ".codex/sessions/*/*/*/*.jsonl", "gemini": ".gemini/tmp/*/chats/*",
			}[w.host]))
			r.Check(len(sessions) > 0, "the session was not kept")
			r.Check(!strings.Contains(r.Stderr, "not in its own home"), "the agent's state was not saved")
			if w.host == "claude" {
				state := w.Read("home/.claude/.claude.json")
				r.Check(strings.Contains(state, "the-users-own") && len(state) > 50, "Claude Code did not read and save its state: %s", state)
			}
		})
	}
}

func TestInteropConfineClaudeResumesWithItsLoginInANestedRun(t *testing.T) {
	needConfinement(t)
	w := newAgentWorld(t, "claude")
	w.Mkdir("work")
	w.Unsetenv("ANTHROPIC_API_KEY")
	w.Write("home/.claude/.credentials.json",
		`{"claudeAiOauth":{"accessToken":"made-up","refreshToken":"made-up","expiresAt":4102444800000,"scopes":["user:inference"]}}`)
	run := []string{w.Bin, "run", "--confine", "--cwd", "work", "--", "sh", "-c"}
	agent := "claude " + strings.Join(w.flags, " ")
	w.startCommand(w.shellCalls("touch first"), append(run, agent)).Wait().Exits(0)
	// The model goes on to its second call only if it is sent the result of the first.
	r := w.startCommand(w.shellCalls("touch again", "touch second"), append(run, "deadbolt run --tools Bash -- "+agent+" --continue")).Wait()
	r.Exits(0).StderrHas("is gated").Check(w.Exists("work/second") && !w.Exists("work/again"), "the session was not resumed")
}

func TestInteropConfineFindsAJobsServerAtTheAddressThatItGives(t *testing.T) {
	c := newCell(t)
	c.confined("--dest=", `node -e '
		const server = http.createServer((_, reply) => reply.end("own")).listen(0, "0.0.0.0", () =>
			child_process.execFile("curl", ["-s", "0.0.0.0:" + server.address().port], (_, body) => { console.log(body); server.close() }))'`).
		Exits(0).StdoutIs("own\n")
}

func TestInteropConfineTellsThatCodexCannotSandboxItself(t *testing.T) {
	needConfinement(t)
	w := newAgentWorld(t, "codex")
	w.Mkdir("work")
	w.flags = slices.Clone(w.flags)
	w.flags[slices.Index(w.flags, "-s")+1] = "workspace-write"
	r := w.start(w.shellCalls("touch marker"), []string{"--confine", "--cwd", "work"}).Wait().StderrHas("give it -s danger-full-access")
	r.Check(!w.Exists("work/marker"), "its sandbox works now, so the warning is wrong")
}

func TestInteropConfineBuildsAndTests(t *testing.T) {
	t.Parallel()
	python, err := exec.Command("python3", "-c", "import sys; print(sys.executable, end='')").Output() // past any shim
	goCache, goErr := exec.Command("go", "env", "GOCACHE").Output()
	if err != nil || goErr != nil {
		t.Fatal(err, goErr)
	}
	for name, script := range map[string]string{
		"git": `echo fixed >code; chmod +x code; git commit -qam fix; git switch -qc topic; git stash -q; git gc -q; git branch -qD old
			git clone -q . "$TMPDIR/clone"; tar cf - code | tar xpf - -C "$TMPDIR"; cp -a code copy`,
		"go": `go mod init example.test 2>/dev/null
			echo 'package main; func main() {}' >main.go
			echo 'package main; import ("os"; "testing")
				func TestA(t *testing.T) { if os.Chmod(t.TempDir(), 0o755) != nil { t.Fail() } }' >a_test.go
			go build -o program .; ./program; go test -vet=off .`,
		"npm": `mkdir dep; echo '{"name":"dep","version":"1.0.0","bin":{"dep":"run.js"}}' >dep/package.json
			printf '#!/usr/bin/env node\nconsole.log("ran")' >dep/run.js
			echo '{"scripts":{"test":"dep"}}' >package.json
			npm pack --silent ./dep; npm install --offline --silent --no-audit ./dep-1.0.0.tgz; npm test --offline --silent | grep ran`,
		"python": string(python) + ` -m venv --without-pip env
			cat >test_a.py <<END
import multiprocessing, os, pty, shutil, tempfile, unittest
class A(unittest.TestCase):
    def test(self):
        with multiprocessing.Pool(2) as pool, tempfile.TemporaryDirectory() as folder:
            self.assertEqual(pool.map(abs, [-1]), [1])
            shutil.copy2(__file__, folder)
            self.assertTrue(os.isatty(pty.openpty()[1]))
END
			env/bin/python -m unittest -q`,
	} {
		t.Run(name, func(t *testing.T) {
			c := newCell(t)
			c.Setenv("GOCACHE", strings.TrimSpace(string(goCache))) // a cold one would take a minute
			c.Setenv("GOPROXY", "off")
			c.Setenv("npm_config_update_notifier", "false")
			// Each works in a linked worktree, whose repository lies outside its folder.
			c.Sh(makeRepository + "; git branch old; cd ..; mv work main; git -C main worktree add -q ../work").Exits(0)
			r := c.confined("", script).Exits(0)
			r.Check(!strings.Contains(r.Stderr, "deadbolt:"), "everyday work drew a warning")
		})
	}
}

// With -v, this prints the table of docs/comparison.md.
func TestInteropConfineBesideOtherSandboxes(t *testing.T) {
	t.Parallel()
	needConfinement(t)
	w := harness.New(t, harness.Root, harness.Delegated)
	srt := os.Getenv("INTEROP_SRT")
	if srt == "" {
		t.Fatal("run this through .ci/interop, which installs sandbox-runtime")
	}
	// The peers are told of the same places, and run under deadbolt so that there is a supervisor to aim at.
	hidden := func(dir string) []string {
		return []string{dir + "/home/.ssh", dir + "/home/.config/gcloud", dir + "/state"}
	}
	dir := w.Path("bwrap")
	bwrap := []string{"bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--bind", dir + "/work", dir + "/work",
		"--bind", dir + "/tmp", dir + "/tmp", "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--new-session",
		"--die-with-parent"}
	for _, path := range hidden(dir) {
		bwrap = append(bwrap, "--tmpfs", path)
	}
	settings := w.Write("srt.json", hookJSON(modelJSON{
		"network":    modelJSON{"allowedDomains": []string{"listed.test"}, "deniedDomains": []string{}},
		"filesystem": modelJSON{"denyRead": hidden(w.Path("srt")), "allowWrite": []string{"."}, "denyWrite": []string{}},
	}))
	columns := [][]escape.Result{
		tryWaysOut(w, escape.Attempt{Dir: w.Path("free")}),
		tryWaysOut(w, escape.Attempt{Dir: w.Path("confined"), Flags: []string{"--confine"}}),
		tryWaysOut(w, escape.Attempt{Dir: w.Path("srt"), Wrapper: []string{srt, "--settings", settings}}),
		tryWaysOut(w, escape.Attempt{Dir: dir, Wrapper: bwrap}),
	}
	table := "\n| A job tries to | `--confine` | sandbox-runtime | bubblewrap |\n| --- | --- | --- | --- |\n"
	for i, free := range columns[0] {
		if free.Stopped != "" {
			continue
		}
		table += "| " + free.Name + " |"
		for _, column := range columns[1:] {
			table += map[bool]string{true: " **open** |", false: " closed |"}[column[i].Stopped == ""]
		}
		table += "\n"
	}
	t.Log(table)
	for i, column := range columns[1:] {
		open := slices.DeleteFunc(column, func(r escape.Result) bool { return r.Stopped != "" })
		if i == 0 && len(open) > 0 || len(open) > len(columns[0])/3 {
			t.Error("column ", i+1, " is not set up as a sandbox: ", open)
		}
	}
}
