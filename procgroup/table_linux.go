package procgroup

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// host returns the part of an identity that all visible processes share.
var host = sync.OnceValues(func() (Identity, error) {
	// With another namespace's /proc, every PID would name a stranger.
	if pid, err := os.Readlink("/proc/self"); err != nil || pid != strconv.Itoa(os.Getpid()) {
		return Identity{}, errors.New("/proc is missing or belongs to another PID namespace: mount this namespace's own")
	}
	var buf [64]byte
	boot, err := readSmall("/proc/sys/kernel/random/boot_id", buf[:])
	if errors.Is(err, unix.ENOENT) {
		return Identity{}, errors.New("/proc has no boot id, without which a process cannot be told from an earlier one: " +
			"make /proc/sys visible, or under gVisor use a newer release")
	}
	if err != nil {
		return Identity{}, fmt.Errorf("read the boot id: %v", err) //nolint:errorlint // ENOENT here must not read as "process gone"
	}
	var ns unix.Stat_t
	err = unix.Stat("/proc/self/ns/pid", &ns)
	if err != nil && !errors.Is(err, unix.ENOENT) { // a kernel without namespaces has just one: zero
		return Identity{}, fmt.Errorf("identify the PID namespace: %w", err)
	}
	return Identity{Boot: strings.TrimSpace(string(boot)), Namespace: ns.Ino}, nil
})

// bootOffset is how far our time namespace has moved the boot. The kernel adds
// that to every start time that it shows us, which would give a process another
// identity here than elsewhere.
var bootOffset = sync.OnceValues(func() (time.Duration, error) {
	var buf [128]byte
	offsets, err := readSmall("/proc/self/timens_offsets", buf[:])
	if errors.Is(err, unix.ENOENT) { // there is none before Linux 5.6
		return 0, nil
	}
	var seconds, nanoseconds time.Duration
	if _, line, found := strings.Cut(string(offsets), "boottime"); found {
		_, err = fmt.Sscan(line, &seconds, &nanoseconds)
	}
	return seconds*time.Second + nanoseconds, err
})

// readSmall reads a kernel file in three system calls; os.ReadFile makes nine.
func readSmall(path string, buf []byte) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	n, err := unix.Read(fd, buf)
	return buf[:max(n, 0)], err
}

// lookup reads one process. With errHidden it returns the little that is known.
func lookup(pid int) (Process, error) {
	id, err := host()
	if err != nil {
		return Process{}, err
	}
	offset, err := bootOffset()
	if err != nil {
		return Process{}, fmt.Errorf("read the time namespace's offset: %w", err)
	}
	id.PID = pid
	p, err := readStat("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return lookupHidden(id, err)
	}
	id.Start = p.Start
	p.Identity = id
	if offset != 0 { // this wraps around as the kernel's sum does
		const tick = uint64(clockTick)
		p.Start = (p.Start*tick - uint64(offset) + tick/2) / tick
	}
	// The main thread can exit and leave the others running.
	if p.state == exited && p.threads > 1 {
		p.state = running
	}
	return p, nil
}

func readStat(path string) (Process, error) {
	var buf [1024]byte
	stat, err := readSmall(path, buf[:])
	if err != nil {
		return Process{}, gone(err)
	}
	return parseStat(stat)
}

// parseStat reads a line of proc_pid_stat(5). The name may hold any byte, so
// the fields are counted from the last parenthesis.
func parseStat(stat []byte) (Process, error) {
	open, end := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
	if open < 0 || end < open {
		return Process{}, errBadStat
	}
	p := Process{Name: string(stat[open+1 : end])}
	number := 2
	for field := range bytes.FieldsSeq(stat[end+1:]) {
		var err error
		number++
		switch number {
		case 3:
			p.state = stateOf(field[0])
		case 4:
			p.Parent, err = strconv.Atoi(string(field))
		case 5:
			p.Group, err = strconv.Atoi(string(field))
		case 9:
			var flags uint64
			flags, err = strconv.ParseUint(string(field), 10, 64)
			p.onlyForked = flags&forkedNoExec != 0
		case 14, 15, 16, 17: // user and system time, its own and its reaped children's
			var ticks int64
			ticks, err = strconv.ParseInt(string(field), 10, 64)
			p.cpu += time.Duration(ticks) * clockTick
		case 20:
			p.threads, err = strconv.Atoi(string(field))
		case 22:
			p.Start, err = strconv.ParseUint(string(field), 10, 64)
			if err == nil {
				return p, nil
			}
		}
		if err != nil {
			break
		}
	}
	return Process{}, errBadStat
}

// forkedNoExec is the kernel's PF_FORKNOEXEC.
const forkedNoExec = 0x40

// clockTick is USER_HZ, which is 100 wherever Go runs.
const clockTick = time.Second / 100

var errBadStat = errors.New("unreadable process status in /proc")

func stateOf(letter byte) state {
	switch letter {
	case 'D':
		return blocked
	case 'T', 't':
		return stopped
	case 'Z', 'X':
		return exited
	}
	return running
}

// numbersIn lists the entries of a /proc folder that are PIDs.
func numbersIn(path string) ([]int, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	return numbersOf([]byte(strings.Join(names, " "))), err
}

func listProcesses() ([]Process, error) {
	pids, err := numbersIn("/proc")
	if err != nil {
		return nil, err
	}
	all := make([]Process, 0, len(pids))
	for _, pid := range pids {
		p, err := lookup(pid)
		if err == nil || p.hidden {
			all = append(all, p)
		} else if !errors.Is(err, os.ErrProcessDone) {
			// A table with holes, say for lack of descriptors, could pass for
			// an empty tree.
			return nil, err
		}
	}
	return all, nil
}

// newestPID returns the PID that the kernel gave out last, or zero.
func newestPID() int {
	var buf [128]byte
	line, _ := readSmall("/proc/loadavg", buf[:])
	line = bytes.TrimSpace(line)
	pid, _ := strconv.Atoi(string(line[bytes.LastIndexByte(line, ' ')+1:]))
	return pid
}

// threadsAtRest reports whether no thread of p can run its own code. The
// process table shows only the main thread's state.
func threadsAtRest(p Process) bool {
	if p.threads <= 1 {
		return p.state != running
	}
	ids, err := runningThreads(p)
	return len(ids) == 0 && err == nil
}

func runningThreads(p Process) ([]int, error) {
	tasks := "/proc/" + strconv.Itoa(p.PID) + "/task/"
	ids, err := numbersIn(tasks)
	return slices.DeleteFunc(ids, func(id int) bool {
		thread, err := readStat(tasks + strconv.Itoa(id) + "/stat")
		return thread.state != running || errors.Is(err, os.ErrProcessDone) // an unreadable one may be running
	}), err
}

// stopThreads follows a SIGSTOP that has not brought p to rest. The kernel gives that
// to one thread, and while this one is blocked, as in vfork, the others run on.
func stopThreads(p Process) {
	ids, _ := runningThreads(p) // whatever fails here leaves p running, which the caller sees
	if len(ids) > 0 && signalable(p.PID) == nil && p.verify() == nil {
		_ = unix.Tgkill(p.PID, ids[0], unix.SIGSTOP) // which stops them all
	}
}

func signalProcess(p Process, signals []syscall.Signal) error {
	fd, err := unix.PidfdOpen(p.PID, 0)
	// Linux before 5.3, a seccomp filter, a kernel without anonymous inodes, or
	// a PID that is no process's any more.
	if isErrno(err, unix.ENOSYS, unix.EPERM, unix.ENODEV, unix.EINVAL) {
		return signalChecked(p, signals)
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// The descriptor was opened first, so if the PID is still p's, it names p.
	if err := p.verify(); err != nil {
		return err
	}
	return sendEach(signals, func(sig syscall.Signal) error { return unix.PidfdSendSignal(fd, sig, nil, 0) })
}

// forkWatch paces the looks that Group containment takes at the table.
type forkWatch struct{}

func newForkWatch() forkWatch     { return forkWatch{} }
func (forkWatch) wait([]Identity) { time.Sleep(50 * time.Millisecond) }
func (forkWatch) close()          {}

// isThread reports whether id names a thread other than its process's first.
// Such ids can be looked up in /proc, though they are not listed there.
func isThread(id int) bool { return errors.Is(unix.Tgkill(id, id, 0), unix.ESRCH) }
