//go:build interop && linux

package acceptance_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/fleet"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// lastRelease is the commit whose stores and live jobs this one must take over.
const lastRelease = "a9cdd87"

// buildLastRelease returns the path of its binary.
func buildLastRelease(t *testing.T) string {
	w := harness.New(t, harness.Bare)
	build := exec.CommandContext(t.Context(), "bash", "-ec", `set -o pipefail; mkdir source
		git -C "$1" archive "$2" | tar -x -C source
		cd source; CGO_ENABLED=0 go build -buildvcs=false -o ../deadbolt ./cmd/deadbolt; chmod 755 ../deadbolt`,
		"bash", harness.Source(t), lastRelease)
	build.Dir = w.Dir
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", lastRelease, err, out)
	}
	return w.Path("deadbolt")
}

func TestInteropUpgrade(t *testing.T) {
	t.Parallel()
	released := buildLastRelease(t)
	for name, test := range map[string]func(t *testing.T, old, current rig){
		"data": upgradeKeepsData, "jobs": upgradeReachesOldJobs, "mixed": upgradeAlarmsNoOldProcess,
	} {
		for _, store := range []string{"SQLite", "PostgreSQL"} {
			t.Run(store+"/"+name, func(t *testing.T) {
				t.Parallel()
				current := rig{World: harness.New(t, harness.Unprivileged), t: t}
				if store == "PostgreSQL" {
					fleet.Join(current.World, "ant", fleet.NewServer(t, "fsync=off").URL())
				}
				old := rig{World: current.With(t), t: t}
				old.Bin = released
				old.Setenv("PATH", filepath.Dir(released)+":"+os.Getenv("PATH"))
				test(t, old, current)
			})
		}
	}
}

func verifiedHead(r rig) string {
	var verified struct {
		Head string `json:"head"`
	}
	r.OK("verify", "--json").JSON(&verified)
	return verified.Head
}

func upgradeKeepsData(t *testing.T, old, current rig) {
	old.OK("run", "--agent", "done", "--price", "x=0.25", "--", "deadbolt", "admit", "x")
	wantVerdict(t, old.World, "ghost", "x", "no_lease")
	old.OK("ensure", gateTTL, "--agent", "a")
	old.OK("policy", "--agent", "a", "--tools", "paid,rm,mv", "--price", "paid=1", "--irreversible", "rm,mv", "--spend-cap", "1.5")
	old.OK("register-child", "--parent", "a", "--agent", "kid")
	wantVerdict(t, old.World, "a", "paid", "allow")
	old.OK("approve", "--agent", "a", "--tool", "rm")
	wantVerdict(t, old.World, "a", "mv", "needs_human")
	head, exported := verifiedHead(old), old.OK("export", "a").Stdout

	current.OK("verify", "--head", head)
	current.OK("export", "a").StdoutIs(exported)
	current.OK("ps", "--all").StdoutHas("done", "kid", "0.25")
	current.OK("pending").StdoutHas("mv")
	wantVerdict(t, current.World, "a", "rm", "allow")
	wantVerdict(t, current.World, "a", "rm", "needs_human")
	wantVerdict(t, current.World, "kid", "write", "purpose_exceeded")
	wantVerdict(t, current.World, "kid", "paid", "spend_cap")
	current.OK("prune", "--before", "0s")
	if strings.Contains(current.OK("events").Stdout, " done ") {
		t.Error("the old run was not pruned")
	}
	current.OK("verify", "--head", head)
}

// admitting asks for a call again and again, and adds a line to a file for each allow.
func admitting(file string) string {
	return `for i in $(seq 3000); do if deadbolt admit x; then echo >>` + file + `; fi; sleep 0.02; done`
}

func upgradeReachesOldJobs(_ *testing.T, old, current rig) {
	jobs, trees := map[string]*harness.Process{}, map[string]planted{}
	for _, id := range []string{"killed", "halted"} {
		trees[id] = old.plant(napper)
		jobs[id] = old.Start(old.runSh("--agent "+id, old.script(trees[id])+" & ("+ticking+") & "+admitting(id))...)
		trees[id].formed()
	}
	current.OK("run", "--", "deadbolt", "admit", "x")
	current.OK("ps").StdoutHas("killed", "halted", "active", "sleep")
	current.grows("killed")

	current.OK("kill", "killed")
	trees["killed"].gone("after the kill")
	jobs["killed"].Wait().Exits(exitStopped)

	current.OK("pause", "halted")
	current.still("ticks")
	current.OK("resume", "halted")
	current.grows("halted")

	current.OK("halt")
	trees["halted"].gone("after the halt")
	jobs["halted"].Wait().Exits(exitStopped)
	old.Run("run", "--", "true").Exits(exitRefused).StderrHas("halted")
	current.OK("verify")
}

// Replacing the binary in place makes an old job's own calls those of the new one.
func upgradeAlarmsNoOldProcess(t *testing.T, old, current rig) {
	job := old.Start(old.runSh("--agent job --lease-ttl-secs 6", admitting("old-calls")+" & PATH="+filepath.Dir(current.Bin)+":$PATH; "+
		`echo '{"hook_event_name":"PreToolUse","tool_name":"Read","tool_input":{}}' | deadbolt hook claude && `+
		"deadbolt run -- deadbolt admit nested && "+admitting("new-calls"))...)
	current.grows("old-calls")
	job.Until("the new binary's calls", func() bool { return current.lines("new-calls") > 0 })
	current.OK("events").StdoutHas("allow Read", "allow nested")

	current.OK("policy", "--agent", "job", "--tools", "x,y", "--spend-cap", "2", "--price", "y=0.5", "--irreversible", "y")
	current.OK("approve", "--agent", "job", "--tool", "y")
	wantVerdict(t, current.World, "job", "y", "allow")
	wantVerdict(t, current.World, "job", "y", "needs_human")
	wantVerdict(t, current.World, "job", "z", "purpose_exceeded")
	wantVerdict(t, current.World, "ghost", "x", "no_lease")
	current.Run("doctor")
	old.OK("ps", "--all").StdoutHas("job")
	old.OK("report")
	verified := old.OK("verify").StderrIs("")
	current.OK("prune", "--before", "0s")
	current.grows("old-calls")
	current.grows("new-calls")

	current.OK("kill", "job")
	job.Wait().Exits(exitStopped)
	verified.Check(verifiedHead(old) == verifiedHead(current), "the releases disagree about the head")
	old.Sh("! ls state/*aside*").Exits(0)
}

func TestInteropUpgradeImportsIntoPostgreSQL(t *testing.T) {
	t.Parallel()
	w, url := harness.New(t), fleet.NewServer(t, "fsync=off").URL()
	fleet.Join(w, "ant", url)
	checkImport(t, w, admission.Options{Paths: admission.Paths{DB: url}})
}
