package procgroup

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/internal/xnu"
)

// Values of p_stat, from <sys/proc.h>.
const (
	statStopped = 4
	statZombie  = 5
)

// host returns the part of an identity that all visible processes share.
var host = sync.OnceValues(func() (Identity, error) {
	boot, err := unix.Sysctl("kern.bootsessionuuid")
	if err != nil {
		return Identity{}, fmt.Errorf("read the boot id: %w", err)
	}
	return Identity{Boot: boot}, nil
})

func lookup(pid int) (Process, error) {
	// For a PID that nobody holds, the kernel returns no rows and no error.
	rows, err := query("kern.proc.pid", pid)
	if err != nil {
		return Process{}, gone(err)
	}
	if len(rows) == 0 {
		return Process{}, os.ErrProcessDone
	}
	return rows[0], nil
}

func listProcesses() ([]Process, error) { return query("kern.proc.all") }

func query(name string, args ...int) ([]Process, error) {
	here, err := host()
	if err != nil {
		return nil, err
	}
	rows, err := unix.SysctlKinfoProcSlice(name, args...)
	all := make([]Process, len(rows))
	for i, row := range rows {
		started := row.Proc.P_starttime
		all[i] = Process{
			Identity: Identity{PID: int(row.Proc.P_pid), Start: uint64(started.Sec)*1e6 + uint64(started.Usec), Boot: here.Boot},
			Parent:   int(row.Eproc.Ppid),
			Name:     unix.ByteSliceToString(row.Proc.P_comm[:]),
			Group:    int(row.Eproc.Pgid),
			serial:   serialOf(int(row.Proc.P_pid)),
		}
		switch row.Proc.P_stat {
		case statStopped:
			all[i].state = stopped
		case statZombie:
			all[i].state = exited
		}
	}
	return all, err
}

// serialOf returns zero for a process that has exited.
func serialOf(pid int) uint64 {
	const flavorIdentifiers = 17
	var identifiers xnu.Identifiers
	_, _ = procInfo(callPIDInfo, pid, flavorIdentifiers, 0, identifiers[:])
	return identifiers.Serial()
}

func newestPID() int { return 0 }

func procHides() bool { return false }

func parentOfHidden(int) int { return 0 }

func childrenOf(int) ([]int, error) { return nil, errNeedsLinux }

func isThread(int) bool { return false }

func threadsAtRest(p Process) bool { return p.state != running }

func stopThreads(Process) {}

func signalProcess(p Process, signals []syscall.Signal) error { return signalChecked(p, signals) }

// forkWatch paces the looks that Group containment takes at the table. A fork
// event does not name the child, so it only says when to look.
type forkWatch struct {
	queue   int
	watched map[Identity]bool
}

func newForkWatch() *forkWatch {
	queue, err := unix.Kqueue() // a child never inherits one
	if err != nil {
		return &forkWatch{queue: -1}
	}
	return &forkWatch{queue: queue}
}

// wait returns when one of the processes forks or exits, or after a second. The
// kernel reports no fork from before a watch began, so a new process is itself a
// reason to look again.
func (w *forkWatch) wait(processes []Identity) {
	before, patience := w.watched, unix.Timespec{Sec: 1}
	w.watched = make(map[Identity]bool, len(processes))
	for _, id := range processes {
		change := unix.Kevent_t{Fflags: unix.NOTE_FORK | unix.NOTE_EXIT}
		unix.SetKevent(&change, id.PID, unix.EVFILT_PROC, unix.EV_ADD|unix.EV_CLEAR)
		_, _ = unix.Kevent(w.queue, []unix.Kevent_t{change}, nil, nil) // it may be gone already
		w.watched[id] = true
		if !before[id] {
			patience.Sec = 0
		}
	}
	time.Sleep(5 * time.Millisecond) // a busy build must not keep us spinning
	var events [64]unix.Kevent_t
	if _, err := unix.Kevent(w.queue, nil, events[:], &patience); err != nil && !errors.Is(err, unix.EINTR) {
		time.Sleep(50 * time.Millisecond)
	}
}

func (w *forkWatch) close() { unix.Close(w.queue) }
