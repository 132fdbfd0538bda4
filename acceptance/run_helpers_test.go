package acceptance_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/drill"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
)

// Statuses of deadbolt run.
const (
	exitDeadline = 124
	exitRefused  = 125
	exitStopped  = 137
)

var trickster = harness.NewRole("trick", drill.Play)

// setting is a user and a containment to run under.
type setting struct {
	user, containment string
}

var (
	// provingSettings promise that no process escapes.
	provingSettings = []setting{{"root", "cgroup"}, {"root", "subreaper"}, {"user", "cgroup"}, {"user", "subreaper"}}
	allSettings     = append([]setting{{"root", "group"}, {"user", "group"}}, provingSettings...)
	// eachContainment is for behaviour that does not depend on the user.
	eachContainment = []setting{{"user", "cgroup"}, {"user", "subreaper"}, {"user", "group"}}
)

// rig is a world in which every run demands one containment.
type rig struct {
	*harness.World
	t           *testing.T
	containment string // "" leaves the choice to deadbolt
}

// newRig marks t parallel and returns a rig for an ordinary user.
func newRig(t *testing.T) rig {
	t.Helper()
	t.Parallel()
	return rig{World: harness.New(t, harness.Unprivileged), t: t}
}

// under runs test in parallel, once in each setting that this host can give.
func under(t *testing.T, settings []setting, test func(t *testing.T, r rig)) {
	t.Parallel()
	for _, s := range settings {
		t.Run(s.user+"/"+s.containment, func(t *testing.T) {
			t.Parallel()
			if s.containment != "group" && runtime.GOOS != "linux" {
				t.Skip("needs Linux")
			}
			options := []harness.Option{harness.Unprivileged}
			if s.user == "root" {
				options = []harness.Option{harness.Root}
			}
			if s.containment == "cgroup" {
				options = append(options, harness.Delegated)
			}
			test(t, rig{World: harness.New(t, options...), t: t, containment: s.containment})
		})
	}
}

func needLinux(t *testing.T) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux")
	}
}

func (r rig) proves() bool { return r.containment != "group" && runtime.GOOS == "linux" }

// run returns the arguments of deadbolt run. The flags, split at spaces, come
// after a short grace and a report in report.json, and can override them.
func (r rig) run(flags string, command ...string) []string {
	args := []string{"run", "--grace", "100ms", "--report", "report.json"}
	if r.containment != "" {
		args = append(args, "--containment", r.containment)
	}
	return slices.Concat(args, strings.Fields(flags), []string{"--"}, command)
}

// runSh is run for a shell script.
func (r rig) runSh(flags, script string) []string { return r.run(flags, "sh", "-c", script) }

// line is run as the start of a shell command, up to and including the "--".
func (r rig) line(flags string) string { return "deadbolt " + strings.Join(r.run(flags), " ") + " " }

type runReport struct {
	AgentID          string `json:"agent_id"`
	Reason           string `json:"reason"`
	ExitCode         int    `json:"exit_code"`
	Containment      string `json:"containment"`
	Proved           bool   `json:"proved"`
	ProcessesStopped int    `json:"processes_stopped"`
	Survivors        []any  `json:"survivors"`
}

// reported checks the report of a run that left nothing behind, and returns it.
// With no reasons given, any but "completed" will do.
func (r rig) reported(reasons ...string) runReport {
	r.t.Helper()
	text := r.Await("report.json")
	var report runReport
	if err := json.Unmarshal([]byte(text), &report); err != nil {
		r.t.Fatalf("report: %v\n%s", err, text)
	}
	switch {
	case len(reasons) == 0 && (report.Reason == "" || report.Reason == "completed"):
		r.t.Fatalf("want the reason for a stop in the report:\n%s", text)
	case len(reasons) > 0 && !slices.Contains(reasons, report.Reason):
		r.t.Fatalf("want the reason %q in the report:\n%s", reasons, text)
	case report.Survivors == nil || len(report.Survivors) > 0:
		r.t.Fatalf("want an empty list of survivors in the report:\n%s", text)
	case report.Proved != r.proves():
		r.t.Fatalf("want proved to be %v in the report:\n%s", r.proves(), text)
	case r.containment != "" && report.Containment != r.containment:
		r.t.Fatalf("want the containment %s in the report:\n%s", r.containment, text)
	}
	return report
}

// state returns the state that deadbolt status gives for a run.
func (r rig) state(id string) string {
	r.t.Helper()
	_, rest, _ := strings.Cut(r.OK("status", "--agent", id).Stdout, " state=")
	state, _, _ := strings.Cut(rest, " ")
	return state
}

// closed waits until a run is over in the store.
func (r rig) closed(id string) {
	r.t.Helper()
	harness.Until(r.t, "the end of "+id+" to be recorded", func() bool { return r.state(id) == "killed" })
}

// lines counts the lines in a file.
func (r rig) lines(name string) int { return strings.Count(r.Read(name), "\n") }

// grows waits until a file gains a line.
func (r rig) grows(name string) {
	r.t.Helper()
	before := r.lines(name)
	harness.Until(r.t, name+" to grow", func() bool { return r.lines(name) > before })
}

// still checks that a file that was growing fast no longer does.
func (r rig) still(name string) {
	r.t.Helper()
	before := r.lines(name)
	time.Sleep(250 * time.Millisecond)
	if after := r.lines(name); after != before {
		r.t.Fatalf("%s grew from %d to %d lines", name, before, after)
	}
}

// ticking is a script that adds a line to the file "ticks" every 10 ms or so,
// for a couple of minutes at most.
const ticking = `i=0; while [ $((i += 1)) -le 12000 ]; do echo $i >>ticks; sleep 0.01; done`

// awaitFile returns a script that waits, for a bounded time, for a file.
func awaitFile(name string) string {
	return `n=0; until [ -e ` + name + ` ] || [ $((n += 1)) -gt 6000 ]; do sleep 0.02; done`
}

// planted is a hostile tree and its lifeline.
type planted struct {
	*hostile.Lifeline
	t       *testing.T
	tree    hostile.Tree
	command []string
}

// plant prepares a tree. The caller starts its command.
func (r rig) plant(tree hostile.Tree) planted {
	r.t.Helper()
	var name string
	for i := 0; name == "" || r.Exists(name); i++ {
		name = "lifeline" + strconv.Itoa(i)
	}
	line, err := hostile.NewLifeline(r.Path(name))
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { line.Close() })
	return planted{line, r.t, tree, tree.Command(line, r.Play(trickster))}
}

// script saves the tree's command as a script, and returns its path.
func (r rig) script(p planted) string {
	r.t.Helper()
	return r.Script(p.Path+".sh", "exec "+shellWords(p.command))
}

func shellWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// formed waits until the tree is complete.
func (p planted) formed() {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), harness.Patience)
	defer cancel()
	if err := p.Ready(ctx, p.tree); err != nil {
		p.t.Fatalf("waiting for the tree to form: %v", err)
	}
}

// gone checks that no process of the tree is left at this instant.
func (p planted) gone(when string) {
	p.t.Helper()
	if p.Held() {
		p.t.Fatalf("a process of the tree is alive %s", when)
	}
}

// goes waits until no process of the tree is left.
func (p planted) goes() {
	p.t.Helper()
	harness.Until(p.t, "the last process of the tree to go", func() bool { return !p.Held() })
}

// alive checks that the tree has not been stopped.
func (p planted) alive(when string) {
	p.t.Helper()
	if !p.Held() {
		p.t.Fatalf("the tree is gone %s", when)
	}
}

// treeRun is a run of a hostile tree, with a bystander in the guard's process
// group. The test fails at its end if the bystander was signalled.
type treeRun struct {
	planted
	world      *harness.World
	guard      *harness.Process
	supervisor *os.Process // holds a pidfd on Linux
}

// startTree runs a tree under the id "job", and waits until it has formed.
func (r rig) startTree(flags string, tree hostile.Tree) treeRun {
	r.t.Helper()
	run, err := r.tryTree(flags, tree)
	if err != nil {
		r.t.Fatalf("%v\n%v", err, run.guard.Wait())
	}
	return run
}

// startTreeUntil is startTree with a deadline that is short, yet leaves the
// tree time to form however busy the machine is. The run's name is "job".
func (r rig) startTreeUntil(flags string, tree hostile.Tree) treeRun {
	r.t.Helper()
	for deadline := 700 * time.Millisecond; ; deadline *= 3 {
		start := time.Now()
		run, err := r.tryTree(flags+" --name job --agent in-"+deadline.String()+" --deadline "+deadline.String(), tree)
		if err == nil && time.Since(start) < deadline*3/4 {
			return run
		}
		result := run.guard.Wait()
		result.Check(time.Since(start) >= deadline && deadline < harness.Patience/3, "the tree did not form: %v", err)
		os.Remove(r.Path("report.json"))
	}
}

func (r rig) tryTree(flags string, tree hostile.Tree) (treeRun, error) {
	r.t.Helper()
	run := treeRun{planted: r.plant(tree), world: r.World}
	run.guard = r.launchWithBystander(r.Command(r.run("--agent job "+flags, run.command...)...))

	ctx, cancel := context.WithCancelCause(r.t.Context())
	defer cancel(nil)
	go func() {
		run.guard.Wait()
		cancel(errors.New("deadbolt ended before the tree had formed"))
	}()
	if err := run.Ready(ctx, tree); err != nil {
		return run, err
	}
	run.supervisor, _ = os.FindProcess(run.Parent) // never fails on Unix
	r.t.Cleanup(func() { _ = run.supervisor.Release() })
	if !tree.Exits && !run.Held() {
		return run, hostile.ErrEarlyEnd // and the PID may not have been the supervisor's
	}
	return run, nil
}

func (r rig) launchWithBystander(cmd *exec.Cmd) *harness.Process {
	r.t.Helper()
	bystander, err := hostile.Beside(cmd, r.Play(trickster))
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(bystander.Close)
	process := r.Launch(cmd)
	if err := bystander.Ready(); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() {
		if err := bystander.Untouched(); err != nil {
			r.t.Error(err)
		}
	})
	return process
}

func (run treeRun) signalSupervisor(sig syscall.Signal) {
	run.t.Helper()
	run.record()
	if err := run.supervisor.Signal(sig); err != nil {
		run.t.Fatalf("send %v to the supervisor: %v", sig, err)
	}
}

// record returns the run's file in the registry, once that names the executor. On a
// busy machine, a whole tree can form before the supervisor returns from its fork.
func (run treeRun) record() (path string) {
	run.t.Helper()
	harness.Until(run.t, "the executor to be recorded", func() bool {
		return slices.ContainsFunc(run.world.Records(), func(found string) bool {
			path = found
			record, _ := os.ReadFile(path)
			return strings.Contains(path, fmt.Sprintf(".%d-", run.Parent)) && strings.Contains(string(record), `"leader"`)
		})
	})
	return path
}

// launched is a script that waits likewise from inside: a supervisor answers only once the launch is over.
const launched = `deadbolt admit read >/dev/null; `

// ends checks the guard's exit status, and that the tree did not outlive it.
func (run treeRun) ends(status int) harness.Result {
	run.t.Helper()
	result := run.guard.Wait()
	result.Check(!run.Held(), "a process of the tree outlived deadbolt run")
	return result.Exits(status).StdoutIs("")
}

// kill kills the run "job", and checks that the tree did not outlive the command.
func (r rig) kill(p planted, flags ...string) harness.Result {
	r.t.Helper()
	result := r.Run(append([]string{"kill", "job"}, flags...)...)
	result.Check(!p.Held(), "a process of the tree outlived deadbolt kill")
	return result.Exits(0).StdoutHas("deadbolt killed ")
}

// napper is the smallest tree: one sleeping process.
var napper = hostile.Script(1, "nap")

var nextPort atomic.Int32

// fixedAddress returns a free loopback address that a test can bind more than
// once. The port is below those that the kernel hands out by itself.
func (r rig) fixedAddress() string {
	r.t.Helper()
	for range 100 {
		address := "127.0.0.1:" + strconv.Itoa(10000+(os.Getpid()*64+int(nextPort.Add(1)))%20000)
		// A listener of our own could linger in a child that a parallel test forks.
		if r.Sh(shellWords(r.Play(listener, address))).Status == 0 {
			return address
		}
	}
	r.t.Fatal("found no free port")
	return ""
}
