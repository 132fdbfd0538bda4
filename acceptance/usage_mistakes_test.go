package acceptance_test

import (
	"os"
	"syscall"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

func TestASlipOnTheCommandLineStartsNothing(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Run("run", "-deadline=1h", "--", "touch", "started").Exits(2).StderrHas("two dashes: --deadline")
	for _, verb := range []string{"run", "mcp-proxy"} {
		w.Run(verb, "--tools", "read", "touch", "--", "started").Exits(2).StderrHas(`"touch" stands before --`, "commas")
	}
	w.Run("run", "-q", "-deadline=1h", "touch", "started").Exits(2).StderrHas("two dashes")
	w.Run("run", "--dest=a", "touch", "--grace", "1s", "--", "started").Exits(2).StderrHas("--dest a,b")
	if w.Exists("started") {
		t.Error("a command was started")
	}
	// What belongs to the command is not judged.
	w.OK("run", "--tools", "read", "--", "echo", "-deadline", "--", "x").StdoutIs("-deadline -- x\n")
	w.OK("run", "-q", "echo", "-deadline", "--", "x").StdoutIs("-deadline -- x\n")
	// Nor is a flag's value, or a -- that no slip in a list explains.
	w.OK("run", "--name", "-quiet", "-e", "-user=1", "--", "true")
	w.OK("run", "--tools", "a,b", "echo", "run", "x", "--", "--flag").StdoutIs("run x -- --flag\n")
	w.OK("run", "--tools", "read", "--deadline", "1h", "echo", "--", "x").StdoutIs("-- x\n")
}

func TestASwappedRunAndToolShowTheRightOrder(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("run", "--detach", "--name", "nightly", "--", "sleep", "120")
	w.Run("clip", "nightly", "fs.*").Exits(1).StderrHas("deadbolt:not_found\n", "deadbolt clip 'fs.*' 'nightly'")
	w.Run("explain", "fetch", "nightly").Exits(1).StdoutIs("").StderrHas("deadbolt explain 'nightly' 'fetch'")
	w.OK("explain", "nightly", "fetch").StdoutHas("allow").StderrIs("")

	// Where both words name runs, the documented order holds, and is pointed out.
	w.OK("ensure", "--agent", "fetch")
	w.OK("clip", "nightly", "fetch").StdoutIs("deadbolt clipped fetch nightly\n").StderrHas("deadbolt clip 'fetch' 'nightly'")
	w.OK("clip", "nightly", "--agent", "fetch").StderrIs("")
}

func TestCommonMistakesAreNamed(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("run", "--detach", "--name", "nightly", "--", "sleep", "120")
	for _, verb := range []string{"kill", "pause"} {
		w.Run(verb, "--agent", "nightly").Exits(1).StderrHas("deadbolt:not_found\n", "without --agent")
	}
	w.Run("stop", "nightly").Exits(2).StderrHas("kill")
	w.Run("halt", "nightly").Exits(2).StderrHas(`unexpected argument "nightly"`)
	for _, verb := range []string{"approve", "deny"} {
		w.Run(verb, "req-1").Exits(1).StderrHas("there is no request req-1", "deadbolt pending")
		w.Run(verb, "nightly").Exits(2).StderrHas("one request of 'deadbolt pending'")
	}
	w.Run("run", "--tools", "read", "--", w.Bin, "admit", "rm").Exits(1).StderrHas("deadbolt:purpose_exceeded\n", "the run's limits forbid it")
	w.OK("version").StdoutIs(w.OK("--version").Stdout)
}

func TestDoctorFailsWhereARunWould(t *testing.T) {
	t.Parallel()
	w := harness.New(t, harness.Unprivileged)
	w.OK("doctor").StdoutHas("not made yet")
	if w.Exists(w.DB) {
		t.Error("doctor made a store")
	}
	w.OK("halt")
	w.Run("doctor").Exits(1).StdoutHas("HALTED")
	if err := os.Remove(w.DB); err != nil {
		t.Fatal(err)
	}
	w.Run("doctor").Exits(1).StdoutHas("its mirror")

	w.Unsetenv("DEADBOLT_EVENTS")
	for _, c := range []struct {
		folder, db string
		mode       os.FileMode
		cause      string
	}{
		{"open", "x.db", 0o707, "others can write"},
		{"above", "new/x.db", 0o707, "others can write"},
		{"shut", "new/x.db", 0o500, "permission denied"},
	} {
		if err := os.Chmod(w.Mkdir(c.folder), c.mode); err != nil {
			t.Fatal(err)
		}
		w.Setenv("DEADBOLT_DB", w.Path(c.folder, c.db))
		w.Run("doctor").Exits(1).StdoutHas(c.cause)
		w.Run("run", "--", "true").Exits(exitRefused).StderrHas(c.cause)
	}
}

// A watch that caught the signal could not act on it while its pipe is full.
func TestPsWatchWithoutAScreenLeavesSignalsAlone(t *testing.T) {
	t.Parallel()
	watch := harness.New(t).Start("ps", "--watch").Await("RUN")
	watch.Signal(syscall.SIGTERM)
	result := watch.Wait()
	result.Check(result.Status != 0, "the signal was caught")
}
