package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// A hook finds its run by ancestry, so the timing has to happen inside one. The
// suite starts this program again there, with hookTimerVariable set.
const hookTimerVariable = "BENCH_HOOK_TIMER"

func init() {
	register("hook", benchHook)
	register("rules", benchRules)
	if os.Getenv(hookTimerVariable) != "" {
		os.Exit(timeCommands())
	}
}

func benchHook(b *B) {
	w := b.World()
	empty := buildEmptyProgram(b, w)
	trial := hookTimer(b, w, "--tools", "Read,Write")

	event := func(name, tool string, size int) string {
		return w.Write(name, fmt.Sprintf(`{"session_id":"s","cwd":"/","hook_event_name":"PreToolUse",`+
			`"tool_name":%q,"tool_input":{"file_path":"/a","content":%q}}`,
			tool, strings.Repeat("some text\n", size/10)))
	}
	small, denied, large := event("small", "Read", 100), event("denied", "Bash", 100), event("large", "Write", 1<<20)
	hook := []string{w.Bin, "hook", "claude", "--timeout", "167h"}
	const peer = "an empty Go program"
	floor := trial(small, false, empty)
	b.Compare(Row{Measure: "hook call, allowed", Peer: peer, Target: AtMostTimes(3.5)}, 500, trial(small, false, hook...), floor)
	b.Compare(Row{Measure: "hook call, denied", Peer: peer, Target: AtMostTimes(3.5)}, 500, trial(denied, true, hook...), floor)
	b.Compare(Row{Measure: "hook call, 1 MiB of input", Peer: peer}, 100, trial(large, false, hook...), floor)
	b.Compare(Row{Measure: "deadbolt --version", Peer: peer}, 300, trial(small, true, w.Bin, "--version"), floor)
}

// benchRules times a shell call and a write that 100 rules let pass. Under the
// kernel's check, the hook's own start is also checked and recorded.
func benchRules(b *B) {
	w := b.World()
	rules := []string{"--tools", "*", "--record", "--quiet"}
	for i := range 50 {
		rules = append(rules, "--deny", fmt.Sprintf("git verb%d --force", i), "--ask", fmt.Sprintf("Write(path=**/secret%d/*)", i))
	}
	plain := hookTimer(b, w, "--tools", "*")
	checks := []string{"hook"}
	if runtime.GOOS == "linux" {
		checks = append(checks, "kernel")
	}
	for _, check := range checks {
		ruled := hookTimer(b, w, append(rules, "--command-check", check)...)
		for _, call := range [][2]string{
			{"Bash", `{"command":"cd src && go test ./... | tail -n 5; git -C .. status --short"}`},
			{"Write", `{"file_path":"/work/src/a.go","content":"package a"}`},
		} {
			event := w.Write(call[0], fmt.Sprintf(`{"session_id":"s","cwd":"/work","tool_name":%q,"tool_input":%s}`, call[0], call[1]))
			hook := []string{w.Bin, "hook", "claude", "--timeout", "167h"}
			row := Row{Measure: "hook call of " + call[0] + ", 100 rules by " + check + " and --record", Peer: "neither", Target: AtMostTimes(1.2)}
			b.Compare(row, 300, ruled(event, false, hook...), plain(event, false, hook...))
		}
	}
}

// hookTimer starts a run with these flags. The function that it returns makes a
// trial of a command there, which reads the event and is checked for an answer.
func hookTimer(b *B, w *harness.World, flags ...string) func(event string, answers bool, command ...string) Trial {
	self, err := os.Executable()
	b.Must(err)

	// The hook that a run installs has this mark. Any other first asks whether it is a spare.
	const installed = "DEADBOLT_HOOK_INHERITED=1"
	timer := w.Command(slices.Concat([]string{"run"}, flags, []string{"--", "env", installed, hookTimerVariable + "=1", self})...)
	requests, err := timer.StdinPipe()
	b.Must(err)
	replies, err := timer.StdoutPipe()
	b.Must(err)
	timer.Stderr = os.Stderr
	w.Launch(timer)
	return func(event string, answers bool, command ...string) Trial {
		return func() (took time.Duration) {
			var written int
			fmt.Fprintf(requests, "%q\n", strings.Join(append([]string{event}, command...), "\n"))
			_, err := fmt.Fscanln(replies, &took, &written)
			if b.Must(err); answers != (written > 0) {
				b.Fatalf("%q wrote %d bytes", command, written)
			}
			return took
		}
	}
}

// buildEmptyProgram builds it with the flags that the harness uses for deadbolt.
func buildEmptyProgram(b *B, w *harness.World) string {
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", w.Path("empty"), w.Write("empty.go", "package main\n\nfunc main() {}\n"))
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		b.Fatalf("build the empty program: %v\n%s", err, out)
	}
	return w.Path("empty")
}

// timeCommands reads an input file and a command per line, runs the command,
// and prints its time in nanoseconds and the size of its output.
func timeCommands() int {
	for {
		var line string
		if _, err := fmt.Scanf("%q\n", &line); err != nil {
			return 0
		}
		words := strings.Split(line, "\n")
		input, err := os.Open(words[0])
		if err != nil {
			return 1
		}
		cmd := exec.Command(words[1], words[2:]...)
		cmd.Stdin = input
		start := time.Now()
		out, err := cmd.Output()
		took := time.Since(start)
		if input.Close(); err != nil && (cmd.ProcessState.ExitCode() != 2 || len(out) == 0) { // a denial exits 2
			fmt.Fprintf(os.Stderr, "%q: %v\n", words[1:], err)
			return 1
		}
		fmt.Println(int64(took), len(out))
	}
}
