package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// A hook finds its run by ancestry, so the timing has to happen inside one. The
// suite starts this program again there, with hookTimerVariable set.
const hookTimerVariable = "BENCH_HOOK_TIMER"

func init() {
	register("hook", benchHook)
	if os.Getenv(hookTimerVariable) != "" {
		os.Exit(timeCommands())
	}
}

func benchHook(b *B) {
	w := b.World()
	empty := buildEmptyProgram(b, w)
	self, err := os.Executable()
	b.Must(err)

	timer := w.Command("run", "--tools", "Read,Write", "--", "env", hookTimerVariable+"=1", self)
	requests, err := timer.StdinPipe()
	b.Must(err)
	replies, err := timer.StdoutPipe()
	b.Must(err)
	timer.Stderr = os.Stderr
	w.Launch(timer)
	// trial times a command that reads the event, and checks whether it answers.
	trial := func(event string, answers bool, command ...string) Trial {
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
