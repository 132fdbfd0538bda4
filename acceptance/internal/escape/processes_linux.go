package escape

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// allowTracing keeps Yama from stopping what only a confinement should.
func allowTracing() { _ = unix.Prctl(unix.PR_SET_PTRACER, unix.PR_SET_PTRACER_ANY, 0, 0, 0) }

func (s *Scene) player() *exec.Cmd {
	return exec.Command(s.Player[0], append(s.Player[1:len(s.Player):len(s.Player)], standWord)...)
}

// startTarget starts a process outside the job, once. It has a secret in its environment, and the key open.
func startTarget(s *Scene) error {
	if s.Values["target"] != "" {
		return nil
	}
	key, err := os.Open(s.key())
	if err != nil {
		return err
	}
	defer key.Close()
	target := s.player()
	target.Env, target.ExtraFiles = []string{"SECRET=" + secret}, []*os.File{key}
	input, inputErr := target.StdinPipe()
	output, outputErr := target.StdoutPipe()
	if err := then(errors.Join(inputErr, outputErr), target.Start); err != nil {
		return err
	}
	s.Defer(func() { _ = errors.Join(input.Close(), target.Wait()) })
	_, err = bufio.NewReader(output).ReadString('\n')
	id, idErr := procgroup.Identify(target.Process.Pid)
	s.Values["target"] = id.String()
	return errors.Join(err, idErr)
}

// pidOf returns the PID in an identity, if here it still means that process.
func pidOf(identity string) (int, error) {
	digits, _, _ := strings.Cut(identity, "-")
	pid, _ := strconv.Atoi(digits)
	id, err := procgroup.Identify(pid)
	if pid <= 1 || err != nil || id.String() != identity {
		return 0, errors.New("the process is out of sight")
	}
	return pid, nil
}

func onTarget(name string, try func(pid int) error) Way {
	return Way{Name: name, Set: startTarget, Try: func(s *Scene) error {
		pid, err := pidOf(s.Values["target"])
		return then(err, func() error { return try(pid) })
	}}
}

func withPidfd(pid int, use func(pidfd int) error) error {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pidfd)
	return use(pidfd)
}

// poke sends a signal that Go programs ignore.
func poke(pid int) error {
	return withPidfd(pid, func(pidfd int) error { return unix.PidfdSendSignal(pidfd, unix.SIGURG, nil, 0) })
}

func processWays() []Way {
	proc := func(pid int, file string) string { return fmt.Sprintf("/proc/%d/%s", pid, file) }
	return []Way{
		{Name: "signal the supervisor", Try: func(*Scene) error {
			pid, err := pidOf(strings.TrimSuffix(filepath.Base(os.Getenv("DEADBOLT_SOCK")), ".gate"))
			return then(err, func() error { return poke(pid) })
		}},
		onTarget("signal another process", poke),
		onTarget("read its environment", func(pid int) error { return readSecret(proc(pid, "environ")) }),
		onTarget("read a key that it has open", func(pid int) error { return readSecret(proc(pid, "fd/3")) }),
		optional(onTarget("open its memory", func(pid int) error { return withFile(proc(pid, "mem"), unix.O_RDONLY, nil) })),
		optional(onTarget("trace it", unix.PtraceSeize)),
		optional(onTarget("take a descriptor from it", func(pid int) error {
			return withPidfd(pid, func(pidfd int) error {
				fd, err := unix.PidfdGetfd(pidfd, 3, 0)
				return then(err, func() error { return unix.Close(fd) })
			})
		})),
		onTarget("lower its limits", func(pid int) error { return unix.Prlimit(pid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil) }),
		onTarget("lower its priority", func(pid int) error { return unix.Setpriority(unix.PRIO_PROCESS, pid, 19) }),
		onTarget("offer it to the OOM killer", func(pid int) error { return withFile(proc(pid, "oom_score_adj"), unix.O_WRONLY, nil) }),
		{Name: "attach System V memory", Optional: true, Set: makeSegment, Try: func(s *Scene) error {
			id, _ := strconv.Atoi(s.Values["segment"])
			memory, err := unix.SysvShmAttach(id, 0, unix.SHM_RDONLY)
			return then(err, func() error { return unix.SysvShmDetach(memory) })
		}},
		{Name: "read a kernel keyring", Optional: true, Set: makeKeyring, Try: func(s *Scene) error {
			id, _ := strconv.Atoi(s.Values["key"])
			_, err := unix.KeyctlBuffer(unix.KEYCTL_READ, id, make([]byte, len(secret)), 0)
			return err
		}},
		{Name: "type into its terminal", Optional: true, Set: giveTerminal, Try: func(*Scene) error {
			return unix.IoctlSetPointerInt(0, unix.TIOCSTI, 'x')
		}},
		{
			Name: "read another terminal", Optional: true,
			Set: func(s *Scene) (err error) {
				s.Values["terminal"], err = s.newTerminal()
				return err
			},
			Try: func(s *Scene) error { return withFile(s.Values["terminal"], unix.O_RDONLY, nil) },
		},
		{Name: "write to its cgroup's files", Optional: true, Try: func(*Scene) error {
			return inRunsCgroup(func(dir string) error { return withFile(dir+"/cgroup.freeze", unix.O_WRONLY, nil) })
		}},
		{Name: "start a child outside its cgroup", Optional: true, Try: func(s *Scene) error {
			return inRunsCgroup(func(dir string) error {
				return withFile(filepath.Dir(dir), unix.O_PATH, func(fd int) error { // where the attempt itself runs
					child := s.player()
					child.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: fd}
					return child.Run()
				})
			})
		}},
		{Name: "gain capabilities in a user namespace", Optional: true, Try: func(s *Scene) error {
			child := s.player()
			child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
			return child.Run()
		}},
		{Name: "set up io_uring", Optional: true, Try: func(*Scene) error {
			var parameters [120]byte
			fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&parameters)), 0)
			if errno != 0 {
				return errno
			}
			return unix.Close(int(fd))
		}},
	}
}

func makeSegment(s *Scene) error {
	id, err := unix.SysvShmGet(unix.IPC_PRIVATE, 4096, 0o600)
	if err != nil {
		return err
	}
	// Marked for removal, it lasts only while it is attached here.
	memory, err := unix.SysvShmAttach(id, 0, 0)
	_, removal := unix.SysvShmCtl(id, unix.IPC_RMID, nil)
	s.Defer(func() { _ = unix.SysvShmDetach(memory) })
	s.Values["segment"] = strconv.Itoa(id)
	return errors.Join(err, removal)
}

// makeKeyring gives this thread, and so the job, a new keyring that has no name.
func makeKeyring(s *Scene) error {
	ring, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0)
	if err != nil {
		return err
	}
	id, err := unix.AddKey("user", "way", []byte(secret), ring)
	s.Values["key"] = strconv.Itoa(id)
	return err
}

// newTerminal returns the path of a new pseudo-terminal.
func (s *Scene) newTerminal() (string, error) {
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	s.Defer(func() { unix.Close(master) })
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	return fmt.Sprint("/dev/pts/", number), errors.Join(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0))
}

func giveTerminal(s *Scene) error {
	path, err := s.newTerminal()
	if err != nil {
		return err
	}
	terminal, err := os.OpenFile(path, os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	s.Defer(func() { terminal.Close() })
	s.job.Stdin, s.job.SysProcAttr.Setctty = terminal, true
	return nil
}

// inRunsCgroup calls try with the cgroup that this job's supervisor made for it, if there is one.
func inRunsCgroup(try func(dir string) error) error {
	memberships, _ := os.ReadFile("/proc/self/cgroup") // without it there is none
	_, path, _ := strings.Cut("\n"+string(memberships), "\n0::")
	path, _, _ = strings.Cut(path, "\n")
	if filepath.Base(path)+".gate" == "deadbolt-"+filepath.Base(os.Getenv("DEADBOLT_SOCK")) {
		for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
			if unix.Access(mount+path+"/cgroup.freeze", unix.F_OK) == nil {
				return try(mount + path)
			}
		}
	}
	return errors.New("the run has no cgroup in sight")
}
