package acceptance_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

func TestFlagsAddToTheRestrictionsOfAJobFile(t *testing.T) {
	r := newRig(t)
	r.Write("job.toml", "irreversible = ['deploy']\nprice = 'cheap=1, dear=50'\nspend-cap = 10\n")
	r.OK("run", "-f", "job.toml", "--irreversible", "rm", "--price", "cheap=2", "--", "sh", "-c", verdicts("deploy", "rm", "dear", "cheap")).
		StdoutIs("deploy: 1\nrm: 1\ndear: 1\ncheap: 0\n")
}

func TestAJobFileTakesAListOfEnvFiles(t *testing.T) {
	r := newRig(t)
	r.Write("job/a.env", "A=a\nB=a\nC=a\n")
	r.Write("job/b.env", "B=b\nC=b\n")
	r.Write("c.env", "C=c\n")
	r.Write("job/job.toml", "env-file = ['a.env', 'b.env']\ncommand = 'echo $A$B$C'\n")
	r.OK("run", "-f", "job/job.toml").StdoutIs("abb\n")
	r.OK("run", "-f", "job/job.toml", "--env-file", "c.env").StdoutIs("abc\n")
}

func TestALineOfAnEnvFileThatWouldBeMisreadIsRefused(t *testing.T) {
	r := newRig(t)
	for line, cause := range map[string]string{
		"A=`hunter2 #right`":     "backtick",
		"A=“hunter2 and more”":   "typographic",
		"A= ‘hunter2’":           "typographic",
		"export A=hunter2 B=2":   "its own line",
		"export A=hunter2;B=two": "its own line",
	} {
		r.Write("job.env", "FIRST=1\n"+line+"\n")
		refused := r.refuses([]string{"--env-file", "job.env"}, "job.env:2", cause).Exits(2)
		refused.Check(!strings.Contains(refused.Stderr, "hunter2"), "the message shows what may be a secret")
	}
	r.Write("job.env", "A=host=db port=5432\nB=it’s `so`\n")
	r.OK(r.runSh("--env-file job.env", `echo "$A|$B"`)...).StdoutIs("host=db port=5432|it’s `so`\n")
}

func TestALimitThatWouldNotBindIsAUsageError(t *testing.T) {
	t.Parallel()
	now := time.Now().Unix()
	for flags, cause := range map[string]string{
		fmt.Sprint("--deadline ", now+3):     "Unix time",
		fmt.Sprint("--idle-timeout ", now+3): "Unix time",
		"--deadline 20300102":                "Unix time",
		"--deadline 1h --deadline 8h":        "given twice",
		"--spend-cap 5 --spend-cap 500":      "given twice",
		"-f job.toml -f other.toml":          "given twice",
		"--price a=5 --price a=0":            "two prices",
		"--tools *,-WebFetch":                "-WebFetch",
		"--tools read,a*b":                   "a*b",
		"--dest a.*":                         "a.*",
		"--spend-cap=-1":                     "-1",
		"--file=":                            "--file is empty",
		"--irreversible=":                    "--irreversible is empty",
		"--price=":                           "--price is empty",
		"--health-cmd=":                      "--health-cmd is empty",
		"--on-stop=":                         "--on-stop is empty",
		"--health-interval 1s":               "--health-cmd",
		"--health-start-period 1m":           "--health-cmd",
		"--on-stop true --on-stop-timeout 0": "more than 0",
		"--offline-tools read":               "without --dest",
	} {
		t.Run(flags, func(t *testing.T) {
			r := newRig(t)
			r.Write("job.toml", "max-calls = 0")
			r.Write("other.toml", "")
			r.refuses(strings.Fields(flags), cause).Exits(2).Check(!r.Exists(r.DB), "a usage error made a store")
		})
	}
}

func TestALimitMustNameAToolOfTheAgent(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	run := func(agent, flags string) harness.Result {
		return w.Run(append(strings.Fields("run "+flags), "--", w.Script("bin/"+agent, hookFakeAgent))...)
	}
	for _, c := range []struct{ agent, flags, nearest string }{
		{"claude", "--irreversible bash", `"Bash"`},
		{"claude", "--tools *,bash --irreversible bash", `"Bash"`},
		{"claude", "--spend-cap 1 --price web_fetch=0.5", `"WebFetch"`},
		{"codex", "--irreversible apply-patch", `"apply_patch"`},
		{"gemini", "--irreversible run_shell", `"run_shell_command"`},
		{"renamed", "--hooks gemini --irreversible WriteFile", `"write_file"`},
	} {
		run(c.agent, c.flags).Exits(2).StdoutIs("").StderrHas(c.nearest)
	}
	for _, flags := range []string{
		"--irreversible Bash,Web*,mcp__mail__send", "--tools *,deploy --irreversible deploy", "--tool nightly --price nightly=1",
		"--hooks none --irreversible bash",
	} {
		run("claude", flags).Exits(0)
	}
}

func TestAnEmptyRunSelectsNothing(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	for _, verb := range []string{"ps", "events", "report"} {
		w.Run(verb, "--agent", "").Exits(2).StderrHas("empty")
	}
}

func TestALaterFlagOverridesAWrappersDefault(t *testing.T) {
	r := newRig(t)
	r.OK("run", "--report", "a", "--report", "b", "--", "true").Check(r.Exists("b") && !r.Exists("a"), "want the report in b alone")
}
