package starts

import (
	"cmp"
	"errors"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
)

// unreadable is the reason given for a process whose memory is closed to the supervisor.
const unreadable = "the process cannot be inspected, so no rule can be checked: " +
	"it has made itself not dumpable, or this host forbids ptrace"

// Handler returns the handler of execve and execveat. What a process cannot be
// told on its own standard error goes to warn.
func Handler(decider Decider, warn func(sentence string)) confine.Handler {
	teller := &teller{warn: warn}
	// The answers' errors are dropped: a caller that is gone needs none.
	return func(r *confine.Request) {
		s, err := read(r)
		errno, _ := errors.AsType[syscall.Errno](err)
		switch {
		case errno == unix.EPERM || errno == unix.EACCES:
			s = Start{Unread: unreadable}
		case err != nil:
			_ = r.Fail(cmp.Or(errno, unix.EINVAL)) // as the kernel would
			return
		}
		passes := s.internal || decider.Passes(s)
		if !passes { // most starts pass in any folder, which takes long to read
			s.Dir, _ = os.Readlink("/proc/" + strconv.Itoa(r.Thread) + "/cwd") // a rule takes an unknown one to match
			passes = decider.Passes(s)
		}
		if passes {
			_ = r.Continue()
			return
		}
		ctx := r.Hold()
		pid, err := r.Process()
		if err == nil {
			s.Process, err = procgroup.Identify(pid)
		}
		if !r.Valid() {
			return
		}
		if err == nil {
			err = decider.Decide(ctx, s, func(sentence string) { teller.tell(r, sentence) })
		}
		switch {
		case err == nil:
			_ = r.Continue()
		case s.Errno != 0:
			_ = r.Fail(s.Errno)
		default:
			teller.tell(r, err.Error())
			_ = r.Fail(unix.EACCES) // which callers expect of an exec: on EPERM, Node throws
		}
	}
}

// read returns what the kernel is asked to start.
func read(r *confine.Request) (Start, error) {
	proc := "/proc/" + strconv.Itoa(r.Thread)
	seen := view{proc: proc, cwd: proc + "/cwd"}
	args, from, flags := r.Args[:], seen.cwd, uint64(0)
	if r.Syscall == unix.SYS_EXECVEAT {
		args, flags = r.Args[1:], r.Args[4]
		if int32(r.Args[0]) != unix.AT_FDCWD {
			from = seen.proc + "/fd/" + strconv.Itoa(int(int32(r.Args[0])))
		}
	}
	file, err := r.String(args[0], unix.PathMax)
	if err != nil {
		return Start{}, err
	}
	argv, err := r.Strings(args[1])
	if err != nil {
		return Start{}, err
	}
	if file == "" && flags&unix.AT_EMPTY_PATH != 0 {
		file = "/proc/self" + from[len(seen.proc):]
	}
	s := seen.start(from, file, argv)
	s.internal = agents.IsHook(s.Programs[0]) ||
		file == "/proc/self/exe" && len(argv) == 3 && argv[1] == "--helper-link" && isThisProgram(seen.proc+"/exe")
	return s, nil
}

func isThisProgram(path string) bool {
	theirs, err := os.Stat(path)
	ours, _ := os.Stat("/proc/self/exe")
	return err == nil && os.SameFile(theirs, ours)
}

// Ahead returns the start that this process will have a child make for cmd.
func Ahead(cmd procgroup.Command) (Start, error) {
	me, err := procgroup.Self()
	files, locateErr := cmd.Locate()
	if err := cmp.Or(err, locateErr); err != nil {
		return Start{}, err
	}
	dir, err := os.OpenFile(cmp.Or(cmd.Dir, "."), unix.O_PATH, 0)
	if err != nil {
		return Start{}, err
	}
	defer dir.Close()
	seen := view{proc: "/proc/self", cwd: "/proc/self/fd/" + strconv.Itoa(int(dir.Fd()))}
	var s Start
	for _, file := range files {
		s = seen.start(seen.cwd, file, cmd.Args)
		if s.Errno == 0 {
			break
		}
	}
	s.Process, s.Ahead = me, true
	s.Dir, err = os.Readlink(seen.cwd)
	return s, err
}

// A teller says a sentence once to a process that tries the same start again and again.
type teller struct {
	warn func(string)
	told sync.Map
}

func (t *teller) tell(r *confine.Request, sentence string) {
	key := [2]any{r.Thread, sentence}
	timer := time.AfterFunc(searchTime, func() { t.told.Delete(key) })
	earlier, repeated := t.told.Swap(key, timer)
	if repeated {
		earlier.(*time.Timer).Stop()
		return
	}
	err := r.Tell("deadbolt: " + sentence)
	if errors.Is(err, confine.ErrGone) {
		t.told.Delete(key)
	} else if errors.Is(err, unix.EPERM) {
		t.warn(sentence)
	}
}
