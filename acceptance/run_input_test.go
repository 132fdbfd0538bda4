package acceptance_test

import (
	"database/sql"
	"fmt"
	"os"
	"strings"
	"testing"

	_ "modernc.org/sqlite" // to make and lock stores from outside

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// refuses checks that deadbolt run fails before its command starts, with a
// message that holds every one of the parts.
func (r rig) refuses(flags []string, parts ...string) harness.Result {
	r.t.Helper()
	result := r.Run(append(append([]string{"run"}, flags...), "--", "echo", "started")...).StdoutIs("").StderrHas(parts...)
	return result.Check(result.Status == 2 || result.Status == exitRefused, "want status 2 or %d", exitRefused)
}

func TestBadFlagsAreRefusedWithTheirCause(t *testing.T) {
	r := newRig(t)
	for _, c := range [][]string{
		// The flag, its value, and what the message must say.
		{"--dedline", "5s", "--dedline", "--help"},
		{"--deadline", "soon", "deadline", "soon"},
		{"--deadline", "-5s", "deadline"},
		{"--deadline", "0", "deadline"},
		{"--deadline", "", "deadline"},
		{"--deadline", "2001-01-01T00:00:00Z", "deadline", "passed", "later"},
		{"--deadline", "2999-01-01T00:00:00", "deadline"},
		{"--deadline", "999999999999d", "deadline"},
		{"--grace", "a while", "grace", "90s"},
		{"--lease-ttl-secs", "0", "lease-ttl-secs", "86400"},
		{"--agent", "two words", "two words"},
		{"--agent", strings.Repeat("x", 129), "128"},
		{"--name", "bell\a\x1b[2J", "name"},
		{"--tool", "a b", "a b"},
		{"--tools", "read,a|b", "a|b"},
		{"--containment", "jail", "jail", "subreaper"},
		{"--report", "missing/report.json", "missing/report.json"},
		{"--report", "home", "home"},
		{"--restart", "sometimes", "sometimes", "on-failure"},
		{"--restart", "on-failure:-1", "restart"},
		{"--health-url", "localhost:80", "http"},
		{"--idle-timeout", "x", "idle-timeout"},
		{"--env", "=value", "env"},
		{"--env-file", "missing.env", "missing.env"},
		{"--cwd", "missing", "missing"},
		{"--user", "no-such-user", "no-such-user"},
		{"-f", "missing.toml", "missing.toml"},
	} {
		t.Run(fmt.Sprintf("%s=%.20q", c[0], c[1]), func(t *testing.T) {
			result := rig{World: r.With(t), t: t}.refuses(c[:2], c[2:]...)
			result.Check(!strings.ContainsAny(result.Stderr, "\a\x1b"), "control characters reach the terminal")
		})
	}
	live := r.OK("status")
	live.Check(!strings.Contains(live.Stdout, "state=active"), "a refused launch left a live run")
}

func TestARunNeedsACommand(t *testing.T) {
	r := newRig(t)
	result := r.Run("run", "--deadline", "1h").StderrHas("command")
	result.Check(result.Status == 2 || result.Status == exitRefused, "want status 2 or %d", exitRefused)
	result.Check(!r.Exists(r.DB), "a usage error made a store")
}

func TestAContainmentThatTheHostCannotGiveIsRefused(t *testing.T) {
	r := newRig(t)
	if os.Geteuid() != 0 && r.Cgroup != nil {
		t.Skip("this user can make cgroups")
	}
	r.refuses([]string{"--agent", "job", "--containment", "cgroup"}, "cgroup").Exits(exitRefused)
	r.OK(r.run("--agent job", "true")...) // and the id is not used up
	best := r.reported("completed").Containment
	r.OK("doctor").StdoutHas(best)
}

func TestTheStrongestContainmentIsTheDefault(t *testing.T) {
	t.Parallel()
	r := rig{World: harness.New(t, harness.Unprivileged, harness.Delegated), t: t}
	r.OK(r.run("", "true")...)
	if got := r.reported("completed").Containment; got != "cgroup" {
		t.Errorf("the containment is %s, want cgroup", got)
	}
}

func (r rig) openStore() *sql.DB {
	r.t.Helper()
	db, err := sql.Open("sqlite", "file:"+r.DB+"?_pragma=busy_timeout(30000)&_txlock=immediate")
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { db.Close() })
	return db
}

func TestAnUnsafeOrForeignStoreIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ damage, says string }{
		"readable by others":   {`chmod 644 "$DEADBOLT_DB"`, "600"},
		"in a shared folder":   {`chmod 777 state`, "state"},
		"a symbolic link":      {`mv "$DEADBOLT_DB" real.db; ln -s "$PWD/real.db" "$DEADBOLT_DB"`, "link"},
		"linked twice":         {`ln "$DEADBOLT_DB" other.db`, "link"},
		"not a database":       {`rm -f "$DEADBOLT_DB"-*; seq 5000 >"$DEADBOLT_DB"`, "deadbolt.db"},
		"another's database":   {`rm -f "$DEADBOLT_DB"-*; : >"$DEADBOLT_DB"; : >"$DEADBOLT_EVENTS"`, "another program"},
		"with a public mirror": {`touch "$DEADBOLT_EVENTS"; chmod 666 "$DEADBOLT_EVENTS"`, "events.jsonl"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.OK("run", "--", "true")
			r.Sh(c.damage).Exits(0)
			if r.Read(r.DB) == "" {
				if _, err := r.openStore().Exec("CREATE TABLE recipes (name TEXT)"); err != nil {
					t.Fatal(err)
				}
			}
			before := r.Read(r.DB)
			r.refuses(nil, "store_unavailable", c.says).Exits(exitRefused)
			if r.Read(r.DB) != before {
				t.Error("the store was changed")
			}
		})
	}
}

func TestManyFirstRunsAtOnce(t *testing.T) {
	r := newRig(t)
	r.Unsetenv("DEADBOLT_DB")
	r.Unsetenv("DEADBOLT_EVENTS")
	const runs = 24
	r.Sh(fmt.Sprintf(`umask 000; for i in $(seq %d); do { deadbolt run -- deadbolt admit read >/dev/null; echo $?; } & done; wait`, runs)).
		StderrIs("").StdoutIs(strings.Repeat("0\n", runs))
	status := r.OK("status")
	status.Check(strings.Count(status.Stdout, "state=killed") == runs, "want %d closed runs", runs)
	if info, err := os.Stat(r.Home + "/.deadbolt"); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("want a private folder in the home: %v, %v", info, err)
	}
}

func TestOneIDIsWonByOneOfManyRuns(t *testing.T) {
	r := newRig(t)
	r.Sh(`for i in $(seq 8); do deadbolt run --agent job -- echo won & done; wait`).StdoutIs("won\n")
}

func TestKillOfAnUnknownRun(t *testing.T) {
	r := newRig(t)
	r.Run("kill", "nobody").Exits(1).StdoutIs("").StderrHas("deadbolt:not_found\n", "nobody")
	r.Run("kill").Exits(2).StderrHas("name a run")
}

func TestEveryCommandsHelpHasAnExample(t *testing.T) {
	r := newRig(t)
	var check func(path ...string)
	check = func(path ...string) {
		help := r.OK(append(path, "--help")...).StdoutHas("Examples:")
		for line := range strings.Lines(r.OK(append(append([]string{"__complete"}, path...), "")...).Stdout) {
			name, _, _ := strings.Cut(line, "\t")
			if name != "help" && name != "completion" && strings.Contains(help.Stdout, "[command]") && strings.Contains(help.Stdout, "\n  "+name+" ") {
				check(append(path[:len(path):len(path)], name)...)
			}
		}
	}
	check()
	for _, shell := range []string{"bash", "zsh", "fish"} {
		r.OK("completion", shell).StdoutHas("deadbolt")
	}
}
