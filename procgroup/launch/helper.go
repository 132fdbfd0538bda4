package launch

import (
	"fmt"
	"maps"
	"os"
	"strconv"
	"syscall"
)

// helperMark is a helper's first argument. With the name in argv[0] it cannot
// be mistaken for a real command line.
const helperMark = "--helper-link"

// A Helper is this program, run again under another name for one job.
type Helper struct {
	// Name is the process's name and argv[0]: at most 15 bytes.
	Name string
	// Main does the job. The process exits when it returns.
	Main func(parent *Link)
}

// TakeOver runs Main and exits if this process was started as h, and otherwise
// returns at once. Call it from init, so that the program's own main function
// needs to know nothing and can never run by mistake.
func (h Helper) TakeOver() {
	if len(os.Args) != 3 || os.Args[0] != h.Name || os.Args[1] != helperMark {
		return
	}
	fd, err := strconv.Atoi(os.Args[2])
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: not for use by hand\n", h.Name)
		os.Exit(2)
	}
	setProcessName(h.Name)
	syscall.CloseOnExec(fd)
	_, _ = oomScore() // Expendable does without, if it must
	go ReserveThreads()
	// The goroutine that runs init is locked to its thread, which would make
	// every wake-up of Main a thread switch.
	go func() {
		h.Main(newLink(fd))
		os.Exit(0)
	}()
	select {}
}

// Start runs the helper as a child and returns its PID and the link to it.
// Beyond the standard streams, files must use numbers that are open in this
// process. The caller reaps the child.
func (h Helper) Start(sys *syscall.SysProcAttr, files Files) (int, *Link, error) {
	path, err := executable()
	if err != nil {
		return 0, nil, err
	}
	ends, err := socketPair()
	if err != nil {
		return 0, nil, fmt.Errorf("link to %s: %w", h.Name, err)
	}
	theirs := os.NewFile(uintptr(ends[1]), "link")
	defer theirs.Close()
	all := Files{ends[1]: theirs}
	maps.Copy(all, files)
	args := []string{h.Name, helperMark, strconv.Itoa(ends[1])}
	env := append([]string{"GOMAXPROCS=" + strconv.Itoa(cores)}, os.Environ()...)
	pid, err := Process(path, args, syscall.ProcAttr{Env: env, Sys: sys}, all)
	if err != nil {
		syscall.Close(ends[0])
		return 0, nil, fmt.Errorf("start %s: %w", h.Name, err)
	}
	return pid, newLink(ends[0]), nil
}

func socketPair() ([2]int, error) {
	// Not every system can set close-on-exec atomically here.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(ends[0])
		syscall.CloseOnExec(ends[1])
	}
	return ends, err
}
