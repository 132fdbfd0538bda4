package acceptance_test

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// shipper puts the program "ship" on PATH twice. It logs its words in "shipped".
func (r rig) shipper() rig {
	r.Script("bin/ship", `echo "$1" >>`+r.Path("shipped"))
	r.Setenv("PATH", strings.Join([]string{r.Path("none"), r.Path("bin"), r.Path("bin"), filepath.Dir(r.Bin), os.Getenv("PATH")}, ":"))
	return r
}

// ruled returns the arguments that run a script as the run "job", under a rule.
func (r rig) ruled(flag, rule, script string, flags ...string) []string {
	return slices.Insert(r.runSh("--agent job "+strings.Join(flags, " "), script), 1, flag, rule)
}

func (r rig) shipped(want ...string) {
	r.t.Helper()
	if got := strings.Fields(r.Read("shipped")); !slices.Equal(got, want) {
		r.t.Errorf("shipped %q, want %q", got, want)
	}
}

// records checks how many records of a kind the store has.
func (r rig) records(kind evidence.Kind, want int) {
	r.t.Helper()
	events := r.OK("events", "--json").Stdout
	if got := strings.Count(events, `"kind":"`+string(kind)+`"`); got != want {
		r.t.Errorf("%d records of kind %s, want %d:\n%s", got, kind, want, events)
	}
}

// asked waits for the one request in the inbox. Opening the store here would leave files of root's.
func (r rig) asked() string {
	r.t.Helper()
	var id string
	harness.Until(r.t, "a request", func() bool {
		_, rest, found := strings.Cut(r.Run("pending").Stdout, "req-")
		if found {
			id = "req-" + strings.Fields(rest)[0]
		}
		return found
	})
	return id
}

// starter starts its arguments in a way that a shell cannot.
var starter = harness.NewRole("starter", func(args []string) int {
	way, file, argv := args[0], args[1], args[1:]
	var err error
	switch way {
	case "descriptor":
		fd, _ := unix.Open(file, unix.O_RDONLY, 0)
		list, _ := syscall.SlicePtrFromStrings(append([]string{"other"}, argv[1:]...))
		_, _, err = unix.Syscall6(unix.SYS_EXECVEAT, uintptr(fd), uintptr(unsafe.Pointer(new(byte))), uintptr(unsafe.Pointer(&list[0])),
			0, unix.AT_EMPTY_PATH, 0)
	case "itself":
		err = syscall.Exec("/proc/self/exe", []string{"other", file}, nil)
	case "hidden":
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
		err = syscall.Exec(file, argv, nil)
	case "huge":
		err = syscall.Exec(file, slices.Insert(argv, 1, slices.Repeat([]string{"-x"}, 100_000)...), nil)
	case "child":
		err = exec.Command(file, argv[1:]...).Run()
	case "signalled":
		runtime.LockOSThread()
		go func(thread int) {
			for {
				_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
				_, _ = unix.Poll(nil, 10)
			}
		}(unix.Gettid())
		err = syscall.Exec(file, argv, nil)
	}
	fmt.Println(err)
	return 0
})

func TestStartsRuleHoldsHoweverAProgramIsReached(t *testing.T) {
	under(t, []setting{{"root", "cgroup"}, {"user", "subreaper"}}, func(_ *testing.T, r rig) {
		r.shipper()
		r.Script("script", "ship it")
		r.Sh(`echo "#!$PWD/bin/ship it" >nested; chmod +x nested`).Exits(0)
		play := func(args ...string) string { return shellWords(r.Play(starter, args...)) }
		ways := []string{
			"ship it", "ship -v it", "env ship it", "./script", "./nested", "ln -s bin/ship link; ./link it", "(cd bin; ./ship it)",
			"/dev/fd/7 it 7<bin/ship", "/proc/self/cwd/link it", play("descriptor", "bin/ship", "it"), play("huge", "bin/ship", "it"),
		}
		result := r.OK(r.ruled("--deny", "ship it", strings.Join(ways, "\n")+"\nship other it; none/ship it; echo $?")...)
		r.shipped("other")
		result.StdoutHas("127\n").Check(strings.Count(result.Stderr, "deadbolt: denied: ") == len(ways), "each way is to be told once")
		result.StderrHas(`ship it`)
		r.records(evidence.Decision, len(ways))
	})
}

func TestStartsPathIsResolvedInTheCallersFolder(t *testing.T) {
	r := newRig(t).shipper()
	r.OK(r.ruled("--deny", "ship bin/x", "ship $PWD/bin/x; ship ./bin//x; cd bin; ship $PWD/x")...)
	r.shipped(r.Path("bin/x"))
}

func TestStartsProcSelfIsTheCallers(t *testing.T) {
	r := newRig(t)
	r.OK(r.ruled("--deny", "player again", shellWords(r.Play(starter, "itself", "again")))...).StdoutIs("permission denied\n")
}

func TestStartsOfAProcessThatCannotBeReadAreDenied(t *testing.T) {
	r := newRig(t).shipper()
	job := r.Start(r.ruled("--deny", "ship it", shellWords(r.Play(starter, "hidden", "bin/ship", "it"))+";"+awaitFile("told"))...)
	job.Await("not dumpable")
	r.Write("told", "")
	job.Wait().StdoutIs("permission denied\n")
	r.shipped()
}

// i386Starter returns a 32-bit program that executes its arguments, or exits with the errno.
func i386Starter() string {
	const at, headers = 0x8048000, 52 + 32
	code := "\x8b\x5c\x24\x08\x8d\x4c\x24\x08\x31\xd2\xb8\x0b\x00\x00\x00\xcd\x80" + // execve(argv[1], argv+1, NULL)
		"\x89\xc3\xf7\xdb\xb8\x01\x00\x00\x00\xcd\x80" // exit(-result)
	size := uint32(headers + len(code))
	file, _ := binary.Append(nil, binary.LittleEndian, struct {
		elf.Header32
		elf.Prog32
	}{
		elf.Header32{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', 1, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_386), Version: 1,
			Entry: at + headers, Phoff: 52, Ehsize: 52, Phentsize: 32, Phnum: 1,
		},
		elf.Prog32{Type: uint32(elf.PT_LOAD), Vaddr: at, Filesz: size, Memsz: size, Flags: uint32(elf.PF_R | elf.PF_X), Align: 4096},
	})
	return string(file) + code
}

func TestStartsOfA32BitProgramAreJudged(t *testing.T) {
	r := newRig(t).shipper()
	r.Write("bytes", i386Starter())
	r.Sh("cp bytes i386; chmod +x i386").Exits(0)
	if r.Program("./i386", "bin/ship", "bare").Run() != nil {
		t.Skip("this kernel runs no i386 programs")
	}
	r.Run(r.ruled("--deny", "ship it", "./i386 bin/ship other; ./i386 bin/ship it")...).Exits(int(unix.EACCES)).StderrHas("denied: ")
	r.shipped("bare", "other")
}

func TestStartsSetNoNewPrivsOnlyWhenNeeded(t *testing.T) {
	r := newRig(t)
	status := []string{"--", "grep", "-E", "^(NoNewPrivs|Seccomp_filters)", "/proc/self/status"}
	plain := r.OK(append([]string{"run"}, status...)...).Stdout
	r.OK(append([]string{"run", "--deny", "WebFetch", "--deny", "send(to=x)", "--record"}, status...)...).StdoutIs(plain)
	r.OK(append([]string{"run", "--deny", "sudo"}, status...)...).StdoutHas("NoNewPrivs:\t1")
}

func TestStartsAsAnotherUser(t *testing.T) {
	t.Parallel()
	r := rig{World: harness.New(t, harness.Root), t: t}
	const script = "id -u; ls /proc/$$/fd" // it gets neither the listener nor the way to hand one in
	plain := r.OK(r.runSh("--user 65534", script)...).StdoutHas("65534\n").Stdout
	r.Run(r.ruled("--deny", "uname -a", script+"; uname -a", "--user 65534")...).
		Exits(126).StdoutIs(plain).StderrHas("denied: ", "uname -a")
}

func TestStartsTheCommandItselfIsJudged(t *testing.T) {
	r := newRig(t).shipper()
	r.Run("run", "--deny", "ship it", "--", "ship", "it").Exits(125).StderrHas("denied: ", "ship it")
	r.Run("run", "--deny", "ship it", "--", "no-such-program").Exits(127)
	r.shipped()

	job := r.Start("run", "--ask", "ship it", "--restart", "always", "--agent", "job", "--", "ship", "it")
	r.OK("approve", "--request", r.asked())
	r.Await("shipped")
	r.asked() // the restart needs its own
	r.OK("kill", "job")
	job.Wait()
	r.shipped("it")
}

func TestStartsOneApprovalServesOneCommand(t *testing.T) {
	r := newRig(t).shipper()
	r.Script("shim/ship", `exec ../shim2/ship "$@"`)
	r.Script("shim2/ship", `ship "$@"; true`)
	job := r.Start(r.ruled("--ask", "ship it", "cd shim; ./ship it & echo $(ls) >../others; wait; ship it; echo $?")...)
	first := r.asked()
	job.Await("waits for an operator to approve request " + first)
	r.Await("others")
	r.OK("pending", first).StdoutHas("ship", r.Path("shim"))
	r.OK("approve", "--request", first)
	r.Await("shipped")
	r.OK("deny", "--request", r.asked(), "--reason", "once is enough")
	job.Wait().Exits(0).StdoutIs("126\n").StderrHas("once is enough")
	r.shipped("it")
	r.records(evidence.Request, 2)
}

func TestStartsHeldThroughSignalsAndAPause(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		r.shipper()
		script := "ship it & " + shellWords(r.Play(starter, "signalled", "bin/ship", "it", "too")) + "; wait"
		job := r.Start(r.ruled("--ask", "ship it", script)...)
		job.Until("two requests", func() bool { return strings.Count(job.Stderr(), "waits for") == 2 })
		r.OK("pause", "job")
		r.OK("approve", "--request", r.asked())
		r.OK("approve", "--request", r.asked())
		r.shipped()
		r.OK("resume", "job")
		job.Wait().Exits(0)
		r.shipped("it", "it")
		r.records(evidence.Decision, 4) // each is asked and allowed
	})
}

// The kernel gives a process's SIGSTOP to its main thread, which here waits in vfork.
func TestAPauseStopsEveryThreadOfAProgramWhoseChildIsHeld(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		r.shipper()
		job := r.Start(r.ruled("--ask", "ship it", shellWords(r.Play(starter, "child", "bin/ship", "it")))...)
		request := r.asked()
		r.OK("pause", "job")
		r.OK("approve", request)
		r.shipped()
		r.OK("resume", "job")
		job.Wait().Exits(0)
		r.shipped("it")
	})
}

func TestStartsHeldOneIsNotIdleAndEndsWithTheRun(t *testing.T) {
	for name, c := range map[string]struct{ flags, reason, told string }{
		"kill":     {"", "killed", "denied: "},
		"deadline": {"--deadline 2s --idle-timeout 200ms", "deadline_exceeded", ""},
		"wait":     {"--approval-wait 100ms", "completed", "try again once an operator has approved"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).shipper()
			job := r.Start(r.ruled("--ask", "ship", `trap '' TERM; ship it; ship again; rm -f nothing && echo tidied`,
				"--grace 30s", c.flags)...)
			if name == "kill" {
				r.asked()
				r.OK("kill", "job")
				job.Wait().StdoutIs("tidied\n")
			}
			job.Wait().StderrHas(c.told)
			r.reported(c.reason)
			r.shipped()
		})
	}
}

func TestStartsNestedRunsHaveTheirOwnRulesAndTheirAncestors(t *testing.T) {
	const inner = `deadbolt run --deny 'ship b' -- sh -c 'ship a; ship b; ship c
			deadbolt run --deny "ship c" -- sh -c "ship b; ship c; ship d"'
		deadbolt run --deny 'ship e' -- ship e; ship b`
	t.Run("under rules", func(t *testing.T) {
		r := newRig(t).shipper()
		r.OK(r.ruled("--deny", "ship a", inner)...)
		r.shipped("c", "d", "b")
	})
	t.Run("under none", func(t *testing.T) {
		r := newRig(t).shipper()
		r.OK(r.runSh("", inner)...)
		r.shipped("a", "c", "d", "b")
	})
	t.Run("asked", func(t *testing.T) {
		r := newRig(t).shipper()
		job := r.Start(r.runSh("", `deadbolt run --ask 'ship a' -- sh -c 'ship a; deadbolt run --ask "ship b" -- ship b'`)...)
		r.OK("approve", "--request", r.asked())
		r.Await("shipped")
		r.OK("approve", "--request", r.asked())
		job.Wait().Exits(0).StderrHas("waits for an operator")
		r.shipped("a", "b")
	})
	t.Run("on another store", func(t *testing.T) {
		r := newRig(t).shipper()
		r.Run(r.ruled("--deny", "ship a", `DEADBOLT_DB=$PWD/other/db deadbolt run --deny 'ship b' -- sh -c 'ship b'`)...).
			Exits(125).StderrHas("Linux allows only one")
		r.shipped()
	})
}

func TestStartsRulesBindInAConfinedRunAndOneNestedInIt(t *testing.T) {
	r := newRig(t)
	if r.Run("run", "--confine", "--", "true").Status != 0 {
		t.Skip("this host cannot confine")
	}
	r.Run("run", "--confine", "--deny", "id", "--", "sh", "-c", "id; deadbolt run --deny uname -- sh -c 'uname; /bin/echo ran'").
		StdoutIs("ran\n").StderrHas("'id' forbids", "'uname' forbids")
}

func TestStartsRuleAddedToALiveRunBindsAtOnce(t *testing.T) {
	script := "ship a; echo >ready; " + awaitFile("added") + "; ship b; ship c"
	for name, around := range map[string][]string{"outermost": nil, "nested": {"run", "--", "deadbolt"}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).shipper()
			job := r.Start(append(around, r.ruled("--command-check", "kernel", script)...)...)
			r.Await("ready")
			r.OK("policy", "job", "--deny", "ship b")
			r.Write("added", "")
			job.Wait().Exits(0)
			r.shipped("a", "c")
		})
	}
}

func TestStartsRulesBindHealthChecksDetachedRunsAndServers(t *testing.T) {
	r := newRig(t).shipper()
	r.OK("run", "--detach", "--agent", "job", "--deny", "ship it", "--health-interval", "50ms", "--health-cmd", "ship it; echo >checked",
		"--", "sh", "-c", "ship it; "+awaitFile("checked"))
	r.OK("wait", "job")
	r.OK("logs", "job").StdoutHas("denied: ")
	server := r.mcpConnect(r.Command("mcp-proxy", "--tools", "read", "--deny", "ship it", "--", "sh", "-c", "ship it; exec cat"))
	server.Await("denied: ")
	server.hangUp()
	r.shipped()
}

func TestStartsFailClosedWithoutTheSupervisor(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(sig.String(), func(t *testing.T) {
			r := newRig(t).shipper()
			job := r.Start(r.ruled("--deny", "ship it", `trap '' TERM; echo $PPID >parent
				until [ -e lost ]; do :; done; ship it; ship other`)...)
			pid, _ := strconv.Atoi(r.Await("parent"))
			supervisor, err := procgroup.Identify(pid)
			if err != nil || supervisor.Signal(sig) != nil {
				t.Fatalf("cannot signal the supervisor: %v", err)
			}
			harness.Until(t, "the signal to act", func() bool { return !supervisor.Alive() || supervisor.Stopped() })
			r.Write("lost", "")
			r.Run("kill", "job") // gives a frozen one a second, where its guard would give ten
			job.Wait()
			r.shipped()
		})
	}
}

func TestStartsAreRecordedOnce(t *testing.T) {
	r := newRig(t).shipper()
	r.OK(r.ruled("--deny", "ship it", "env ship a; deadbolt run -- ship b", "--record")...)
	r.records(evidence.Start, 5) // sh, env, ship, deadbolt, ship
}

func TestAScriptIsKnownBehindItsInterpreter(t *testing.T) {
	r := newRig(t).shipper()
	const script = `ln -s bin/ship link; sh bin/ship a; sh -eu link b; sh -n bin/ship && echo read`
	r.OK(r.ruled("--deny", "ship", script)...).StdoutIs("read\n").StderrHas("the rule 'ship' forbids this start of ship")
	r.shipped()
	r.OK("run", "--deny", "link", "--", "true").StderrIs("") // it is in the working folder, so not misspelt
}

// Gemini CLI makes the call if it cannot start its hook.
func TestNoRuleKeepsAnAgentFromItsHook(t *testing.T) {
	r := newRig(t)
	const script = `hook=$(tr , '\n' <"$GEMINI_CLI_HOME/.gemini/extensions/deadbolt/hooks/hooks.json" |
	sed -n 's/.*"command":"\(.* hook gemini .*\)"$/\1/p')
echo '{"tool_name":"write_file"}' | bash -c "$hook"
bash -c "$hook; echo more" </dev/null; echo $?`
	r.OK(r.ruled("--deny", "bash", script, "--deny deadbolt --deny write_file")...).StdoutHas("the rule 'write_file' forbids", "126")
}
