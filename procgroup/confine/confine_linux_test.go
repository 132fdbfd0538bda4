package confine_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
)

// probe is a call that nothing else in a test makes. Without a filter, a first argument above 2 fails with EINVAL.
const probe = unix.SYS_GETPRIORITY

func call(a, b uintptr) string {
	value, _, errno := unix.Syscall(probe, a, b, 0)
	if errno != 0 {
		return unix.ErrnoName(errno)
	}
	return fmt.Sprint(value)
}

var greeting = []byte("hello\x00")

// callers are what the test binary does when it is run under a filter.
var callers = map[string]func(){
	"arguments": func() {
		fmt.Println(call(10, 0), call(1<<32|10, 0), call(11, 0), call(11, 1<<40), call(12, 4), call(12, 3), call(13, 0))
	},
	"memory": func() { fmt.Println(call(10, uintptr(unsafe.Pointer(&greeting[0]))), call(11, 0), call(12, 0)) },
	"held": func() {
		first := make(chan string)
		go func() { first <- call(10, 0) }()
		fmt.Println(call(11, 0), <-first)
	},
	"orphaned": func() { fmt.Println(call(10, 0), call(10, 0)) },
	"newer": func() {
		_, _, older := unix.Syscall(unix.SYS_PIDFD_GETFD, 999, 0, 0)
		_, _, newer := unix.Syscall6(unix.SYS_FACCESSAT2, 0, 0, 0, 0, 0, 0)
		fmt.Println(unix.ErrnoName(older), unix.ErrnoName(newer))
	},
	"deaf": func() {
		var pipe [2]int
		_ = unix.Pipe(pipe[:]) // else its use fails
		size, _ := unix.FcntlInt(uintptr(pipe[1]), unix.F_GETPIPE_SZ, 0)
		_, _ = unix.Write(pipe[1], make([]byte, size))
		_ = unix.Dup3(pipe[1], 2, 0)
		answer := call(10, 0)
		unix.Close(2)
		unix.Close(pipe[1])
		heard, _ := io.ReadAll(os.NewFile(uintptr(pipe[0]), "pipe"))
		fmt.Println(answer, len(heard)-size)
	},
	"x32": func() {
		_, _, _ = unix.Syscall(0x40000000|probe, 10, 0, 0)
		fmt.Println("survived")
	},
}

func init() {
	if len(os.Args) == 3 && os.Args[1] == "caller" {
		callers[os.Args[2]]()
		os.Exit(0)
	}
}

// run returns what a caller prints under the rules.
func run(ctx context.Context, t *testing.T, caller string, handler confine.Handler, rules ...confine.Rule) string {
	t.Helper()
	return runUnder(ctx, t, caller, handler, confine.Filter{Rules: rules})
}

func runUnder(ctx context.Context, t *testing.T, caller string, handler confine.Handler, filter confine.Filter) string {
	t.Helper()
	step := launch.Step{Filter: filter}
	if handler != nil {
		server, err := confine.NewServer(map[int]confine.Handler{probe: handler})
		if err != nil {
			t.Fatal(err)
		}
		step.Door = server.Door()
		go server.Serve(ctx) //nolint:errcheck // the caller's output tells
	}
	output, input, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	tree, err := procgroup.Start(procgroup.Command{Args: []string{os.Args[0], "caller", caller}, Stdout: input, Step: step})
	input.Close()
	if err != nil {
		t.Fatal(err)
	}
	defer tree.Stop(t.Context(), 0)
	text, _ := io.ReadAll(output)
	return strings.TrimSpace(string(text))
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

var notify = confine.Rule{Syscall: probe, Then: confine.Notify}

func TestFirstRuleWhoseTestsPassDecides(t *testing.T) {
	t.Parallel()
	when := func(then confine.Action, tests ...confine.Test) confine.Rule {
		return confine.Rule{Syscall: probe, If: tests, Then: then}
	}
	got := run(t.Context(), t, "arguments", nil,
		when(confine.Fail(unix.EXDEV), confine.Is(0, 10)),
		when(confine.Fail(unix.EDOM), confine.Is(0, 11), confine.Not(confine.IsNull(1))),
		when(confine.Allow, confine.HasAny(1, 12), confine.Is(0, 12)),
		when(confine.Fail(unix.EROFS), confine.Not(confine.Is(0, 13))))
	expect(t, got, "EXDEV EXDEV EROFS EDOM EINVAL EROFS EINVAL")
}

func TestAnotherABIIsKilled(t *testing.T) {
	t.Parallel()
	expect(t, run(t.Context(), t, "x32", nil, confine.Rule{Syscall: probe, Then: confine.Fail(unix.EXDEV)}), "")
}

func TestACallNewerThanTheFilterIsAbsent(t *testing.T) {
	t.Parallel()
	filter := confine.Filter{Rules: []confine.Rule{{Syscall: probe, Then: confine.Allow}}, Newest: unix.SYS_PIDFD_GETFD}
	expect(t, runUnder(t.Context(), t, "newer", nil, filter), "EBADF ENOSYS")
}

func TestHandlerReadsCopiesAndAnswers(t *testing.T) {
	t.Parallel()
	got := run(t.Context(), t, "memory", func(r *confine.Request) {
		switch r.Args[0] {
		case 10:
			text, err := r.String(r.Args[1], 5)
			stdout, copyErr := r.Descriptor(1)
			if err == nil && copyErr == nil && r.Valid() {
				_, _ = unix.Write(stdout, []byte(text+" "))
				unix.Close(stdout)
				_ = r.Return(7)
			}
		case 11:
			_ = r.Continue()
		}
	}, notify)
	expect(t, got, "hello 7 EINVAL EPERM")
}

func TestWaitingCallBlocksNoOther(t *testing.T) {
	t.Parallel()
	for _, holds := range []bool{true, false} {
		meet := make(chan int64)
		got := run(t.Context(), t, "held", func(r *confine.Request) {
			if holds {
				r.Hold()
			}
			select {
			case meet <- 1:
			case <-meet:
			}
			_ = r.Return(int64(r.Args[0]))
		}, notify)
		expect(t, got, "11 10")
	}
}

func TestCallsFailOnceTheServerIsGone(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	got := run(ctx, t, "orphaned", func(r *confine.Request) {
		held := r.Hold()
		cancel()
		<-held.Done()
	}, notify)
	if got != "EPERM ENOSYS" && got != "EPERM EPERM" { // the second may come before the listener is closed
		t.Errorf("got %q, want two failures", got)
	}
}

func TestTellLeavesNoWriteWaitingOnAFullPipe(t *testing.T) {
	t.Parallel()
	expect(t, run(t.Context(), t, "deaf", func(r *confine.Request) { _ = r.Tell("why") }, notify), "EPERM 0")
}
