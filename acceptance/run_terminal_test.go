package acceptance_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

const shellPrompt = "prompt> "

// seat is an interactive shell with job control, on a real pseudo-terminal.
type seat struct {
	rig
	*harness.Terminal
	shell string
}

func (r rig) sitAt(shell string, flags ...string) seat {
	r.t.Helper()
	r.Setenv("PS1", shellPrompt)
	r.Unsetenv("ENV")
	s := seat{r, r.Terminal(r.Program(shell, append(flags, "-i")...)), shell}
	s.Expect(shellPrompt)
	return s
}

// enter types a command line. The terminal echoes it, so what a test expects
// to see must not be part of it.
func (s seat) enter(line string) {
	s.t.Helper()
	s.Type(line + "\n")
}

// enterScript runs lines as a script of the same shell, without job control.
func (s seat) enterScript(lines string) {
	s.t.Helper()
	s.Write("script", lines+"\n")
	s.enter(s.shell + " script")
}

// returns checks that the prompt comes back and that the shell reads commands,
// and returns the last status.
func (s seat) returns() string {
	s.t.Helper()
	s.Expect(shellPrompt)
	s.enter(`printf '%s=%d.\n' status $?`)
	s.Expect("status=")
	status := s.Expect(".")
	s.Expect(shellPrompt)
	return status
}

// suspend types Ctrl-Z, and checks that the shell gets the terminal back. The
// shell waits only for its own child, and a grandchild that has yet to stop
// would take what is typed next.
func (s seat) suspend() {
	s.t.Helper()
	s.Type(harness.CtrlZ)
	harness.Until(s.t, "the whole job has stopped", func() bool {
		table, err := procgroup.ReadTable()
		shell, shellErr := procgroup.Identify(s.Process.PID())
		if err != nil || shellErr != nil {
			return false
		}
		jobs := table.Children(shell.PID)
		return len(jobs) > 0 && !slices.ContainsFunc(table.Processes(procgroup.Handle{Leader: shell}), func(p procgroup.Process) bool {
			return p.Group == jobs[0].Group && !p.Stopped()
		})
	})
	s.returns()
}

func (s seat) returnsWith(want string) {
	s.t.Helper()
	if status := s.returns(); status != want {
		s.t.Fatalf("the status is %s, want %s; the terminal shows:\n%s", status, want, s.Screen())
	}
}

func TestOnATerminal(t *testing.T) { testOnATerminal(t, "sh") }

func testOnATerminal(t *testing.T, shell string, flags ...string) {
	t.Parallel()
	// Where the tree is a process group it must have the terminal to itself, so
	// a script or pager that shares the terminal is promised nothing.
	sharing := []setting{{"root", "cgroup"}, {"user", "subreaper"}}
	alone := append([]setting{{"user", "group"}}, sharing...)
	for _, c := range []struct {
		name     string
		settings []setting
		test     func(seat)
	}{
		{"a script prompts for a password", alone, promptFromScript},
		{"a prompt on the tty with stdin redirected", alone, promptOnTTY},
		{"one Ctrl-C is one SIGINT and a resize arrives", alone, keyboardSignals},
		{"Ctrl-C ends a script's loop", sharing, interruptLoop},
		{"Ctrl-Z suspends a script's loop", sharing, suspendLoop},
		{"a job is suspended for longer than its lease", alone, suspendPastLease},
		{"the deadline fires while suspended", alone, suspendPastDeadline},
		{"a suspended job is killed", alone, killSuspended},
		{"a pager keeps the terminal", sharing, pagerKeepsTerminal},
		{"the shell keeps the terminal from a background job", alone, backgroundJob},
		{"a background job that reads waits for fg", alone, backgroundRead},
		{"modes are restored after a kill", alone, restoreModes},
		{"modes set on purpose stay", alone, keepModes},
		{"closing the terminal stops the run", alone, hangUp},
		{"nohup outlives the terminal", alone, hangUpUnderNohup},
		{"a detached run outlives the terminal", alone, hangUpDetached},
	} {
		t.Run(c.name, func(t *testing.T) {
			under(t, c.settings, func(_ *testing.T, r rig) { c.test(r.sitAt(shell, flags...)) })
		})
	}
}

func promptFromScript(s seat) {
	s.enterScript(s.line("") + `sh -c 'stty -echo; echo Password:; read x; stty echo; echo "got $x"'
		echo Next:; read y; echo "then $y"`)
	s.Expect("Password:")
	s.Type("hunter2\n")
	if echoed := s.Expect("got hunter2"); strings.Contains(echoed, "hunter2") {
		s.t.Error("the password was echoed")
	}
	s.Expect("Next:")
	s.Type("more\n")
	s.Expect("then more")
	s.returnsWith("0")
}

func promptOnTTY(s seat) {
	s.enterScript(`echo piped | ` + s.line("") + `sh -c 'echo Sure? >/dev/tty; read x </dev/tty; echo "$x and $(cat)"'`)
	s.Expect("Sure?")
	s.Type("yes\n")
	s.Expect("yes and piped")
	s.returnsWith("0")
}

func keyboardSignals(s seat) {
	s.enterScript(`trap : INT; ` + s.line("--agent job") + `sh -c '` + launched + `exec "$@"' sh ` + shellWords(s.Play(signalLogger)))
	s.Expect("listening")
	for range 3 {
		s.Type(harness.CtrlC)
		s.Expect("interrupt")
		time.Sleep(50 * time.Millisecond) // room for a second one, were it relayed
	}
	s.Resize(30, 100)
	s.Expect(syscall.SIGWINCH.String())
	s.OK("kill", "job")
	s.returnsWith("137")
	if n := strings.Count(s.Screen(), "interrupt\r\n"); n != 3 {
		s.t.Errorf("3 presses of Ctrl-C became %d signals:\n%s", n, s.Screen())
	}
}

func interruptLoop(s seat) {
	s.enterScript(`for i in 1 2 3; do ` + s.line("--agent job$i") + `sh -c "echo round $i; exec sleep 120"; done`)
	s.Expect("round 1")
	s.Type(harness.CtrlC)
	s.returnsWith("130")
	s.closed("job1")
	s.Run("status", "--agent", "job2").Exits(1)
}

// A shell ends its loop only if the program died of the signal. Exiting with
// 130 would tell it that Ctrl-C was handled.
func TestTheGuardDiesOfCtrlCOnlyIfTheCommandDid(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		for script, want := range map[string]syscall.Signal{
			`echo ready; exec sleep 120`:                           syscall.SIGINT,
			`trap 'exit 130' INT; sleep 120 & echo ready; wait $!`: 0,
		} {
			term := r.Terminal(r.Command(r.runSh("", script)...))
			term.Expect("ready")
			term.Type(harness.CtrlC)
			result := term.Process.Wait()
			result.Check(result.Status == 130 && result.Signal == want, "want status 130 and the signal %d", want)
		}
	})
}

func suspendLoop(s seat) {
	s.enterScript(`for i in 1 2; do ` + s.line("") + `sh -c "echo round $i; read x"; done`)
	s.Expect("round 1")
	s.suspend()
	s.enter("fg")
	s.Expect("script") // the shell names the job that it resumes
	s.Type("\n")
	s.Expect("round 2")
	s.Type("\n")
	s.returnsWith("0")
}

func suspendPastLease(s seat) {
	s.enterScript("exec " + s.line("--lease-ttl-secs 3") + `sh -c 'read x; echo "started $x"; read x; deadbolt admit read && echo "went on to $x"'`)
	s.Type("reading\n")
	s.Expect("started reading")
	s.suspend()
	time.Sleep(4 * time.Second)
	s.enter("fg")
	s.Expect("script")
	s.Type("the end\n")
	s.Expect("went on to the end")
	s.returnsWith("0")
}

func suspendPastDeadline(s seat) {
	p := s.plant(hostile.Script(2, `"$@" session & nap`))
	s.enter(s.line("--deadline 5s") + s.script(p)) // time for a busy machine to get to Ctrl-Z
	p.formed()
	s.suspend()
	p.goes()
	s.enter("fg")
	s.returnsWith("124")
}

func killSuspended(s seat) {
	p := s.plant(napper)
	s.enter(s.line("--agent job --grace 1h") + s.script(p))
	p.formed()
	s.suspend()
	s.kill(p)
	s.enter("fg")
	s.returnsWith("137")
}

func pagerKeepsTerminal(s seat) {
	s.Script("pager", `read first; stty -icanon </dev/tty; echo "--More after $first--"
		key=$(dd bs=1 count=1 </dev/tty 2>/dev/null); stty icanon </dev/tty; echo "key $key"; echo >quit`)
	s.enter(s.line("") + `sh -c 'seq 1000; ` + awaitFile("quit") + `' | ./pager`)
	s.Expect("--More after 1--")
	s.Type("q")
	s.Expect("key q")
	s.returnsWith("0")
}

func backgroundJob(s seat) {
	p := s.plant(napper)
	s.enter("stty tostop; " + s.line("--agent job --quiet") + s.script(p) + " &")
	p.formed()
	s.returnsWith("0")
	s.Type(harness.CtrlC)
	s.returns()
	p.alive("after Ctrl-C at the prompt")
	s.kill(p)
	s.enter("wait %1")
	s.returnsWith("137")
}

func backgroundRead(s seat) {
	s.Script("ask", `echo >asking; read x; echo "got $x"`)
	s.enter(s.line("") + "./ask &")
	s.Await("asking")
	s.returnsWith("0")
	s.repeat("the job to stop for input", "jobs >jobs", func() bool { return strings.Contains(s.Read("jobs"), "Stopped") })
	s.enter("fg")
	s.Expect("./ask")
	s.Type("this\n")
	s.Expect("got this")
	s.returnsWith("0")
}

// repeat enters a command until done reports true.
func (s seat) repeat(what, command string, done func() bool) {
	s.t.Helper()
	harness.Until(s.t, what, func() bool {
		s.enter(command)
		s.Expect(shellPrompt)
		return done()
	})
}

// Shells tidy the terminal after a job that dies, so a script does the looking.
func restoreModes(s seat) {
	s.enterScript(`stty -g >before; ` + s.line("--agent job") + `sh -c 'trap "" TERM; stty raw -echo; echo drawn; exec sleep 120'; stty -g >after`)
	s.Expect("drawn")
	s.OK("kill", "job")
	if before, after := s.Await("before"), s.Await("after"); before != after {
		s.t.Errorf("the modes were\n%s\nand are now\n%s", before, after)
	}
	s.returnsWith("0")
}

func keepModes(s seat) {
	s.enterScript(`saved=$(stty -g); stty -echo; stty -g >want; stty "$saved"; ` + s.line("") + `stty -echo; stty -g >got; stty "$saved"`)
	if want, got := s.Await("want"), s.Await("got"); want != got {
		s.t.Errorf("stty -echo under deadbolt left the modes\n%s\nwant\n%s", got, want)
	}
}

func hangUp(s seat) {
	p := s.plant(hostile.Script(2, `trap '' HUP; "$@" session & nap`))
	s.enter(s.line("--agent job") + s.script(p))
	p.formed()
	s.Hangup()
	p.goes()
	s.closed("job")
}

func hangUpUnderNohup(s seat) { s.outlives("nohup "+s.line("--agent job"), "") }

func hangUpDetached(s seat) { s.outlives(s.line("--agent job --detach"), "job\r\n"+shellPrompt) }

// outlives closes the terminal once a job has started and shown is on it.
func (s seat) outlives(launch, shown string) {
	p := s.plant(hostile.Script(1, `echo >&3; `+awaitFile("closed")+`; deadbolt admit read && `+"{ "+ticking+"; }"))
	s.enter(launch + s.script(p))
	p.formed()
	s.Expect(shown)
	s.Hangup()
	s.Process.Wait()
	time.Sleep(300 * time.Millisecond) // longer than the grace of a stop that should not begin
	s.Write("closed", "")
	s.grows("ticks")
	s.kill(p)
	s.reported("killed")
}
