package launch

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

// A Step is what a new process does to itself between fork and exec.
//
// Go can run no code there, so the process begins as a helper, takes the step
// and then executes the command. That costs about 3 ms, so a command whose step
// is empty is executed directly.
type Step struct {
	// PIDVariables names environment variables to set to the command's own PID.
	PIDVariables []string
	// Filter binds the command and all that it starts. If it notifies, Door is that of its server.
	Filter confine.Filter
	Door   *os.File `json:"-"`
	// Confine, if set, confines them too.
	Confine *confine.Spec
	// Announce, if set, is given the new process's PID, and the process waits for it to
	// return. If the parent dies before that, the command is never executed.
	Announce func(pid int) `json:"-"`
}

func (s Step) empty() bool {
	return len(s.PIDVariables) == 0 && len(s.Filter.Rules) == 0 && s.Confine == nil && s.Announce == nil
}

// Pass adds the step's door to the files of a helper, and returns its number there, or zero.
func (s Step) Pass(files Files) int {
	if s.Door == nil {
		return 0
	}
	files[int(s.Door.Fd())] = s.Door
	return int(s.Door.Fd())
}

// take runs in the new process, before it changes its user and its folder, on
// the thread that will execute the command.
func (s Step) take(command *stepOrder) error {
	for _, name := range s.PIDVariables {
		command.Env = slices.DeleteFunc(command.Env, func(v string) bool { return strings.HasPrefix(v, name+"=") })
		command.Env = append(command.Env, name+"="+strconv.Itoa(os.Getpid()))
	}
	if s.Confine != nil {
		// A confined thread can no longer change its user, nor signal the others to.
		err := become(command.User)
		command.User = nil
		if err == nil {
			s.Filter, err = s.Confine.Enter(s.Filter)
		}
		if err != nil {
			return err
		}
	}
	return s.Filter.Install(command.Door)
}

// ErrKilled means that a new process was killed before it executed its command.
var ErrKilled = errors.New("the command was killed as it was being started")

func stepHelper() Helper { return Helper{Name: "command-starter", Main: stepMain} }

func init() { stepHelper().TakeOver() }

// A stepOrder is all that the helper is told. It answers once when it has taken
// the step, with the text of any error, and again, with an errno, only if the
// command cannot be executed.
type stepOrder struct {
	Step      Step
	Path, Dir string
	Args, Env []string
	User      *syscall.Credential
	Door      int
}

// Process is like the function [Process], but the child takes the step first.
func (s Step) Process(path string, args []string, attr syscall.ProcAttr, files Files) (int, error) {
	if s.empty() {
		return Process(path, args, attr, files)
	}
	// The helper has our environment, which the command's user must not read.
	sys := *attr.Sys
	sys.Credential = nil
	all := Files{}
	maps.Copy(all, files)
	door := s.Pass(all)
	pid, link, err := stepHelper().Start(&sys, all)
	if err != nil {
		return 0, err
	}
	defer link.Close()
	if s.Announce != nil {
		s.Announce(pid)
	}
	var refusal string
	var errno syscall.Errno
	err = link.Send(stepOrder{Step: s, Path: path, Dir: attr.Dir, Args: args, Env: attr.Env, User: attr.Sys.Credential, Door: door})
	if err == nil {
		err = link.Receive(&refusal)
	}
	if err == nil && refusal == "" && errors.Is(link.Receive(&errno), io.EOF) {
		return pid, nil // the exec has closed the link
	}
	link.Close() // ends a helper that still waits for its order
	status := Reap(pid)
	switch {
	case refusal != "":
		return 0, errors.New(refusal)
	case errno != 0:
		return 0, errno
	case status.Signal() == syscall.SIGKILL:
		return 0, ErrKilled
	}
	return 0, fmt.Errorf("%s ended before the command began: %w", stepHelper().Name, err)
}

func stepMain(parent *Link) {
	var command stepOrder
	if parent.Receive(&command) != nil {
		return
	}
	ReserveThreads()       // the command's user may be allowed no more
	runtime.LockOSThread() // a filter binds one thread, and an exec keeps only the thread that makes it
	if err := command.Step.take(&command); err != nil {
		_ = parent.Send(err.Error()) // if the parent is gone, nobody wants to know
		return
	}
	if parent.Send("") != nil {
		return
	}
	errno := syscall.EINVAL
	errors.As(command.execute(), &errno)
	_ = parent.Send(errno) // if the parent is gone, nobody wants to know
}

// execute does what [syscall.ForkExec] does in its child. It returns only if it fails.
func (c stepOrder) execute() error {
	if err := become(c.User); err != nil {
		return err
	}
	if c.Dir != "" {
		if err := syscall.Chdir(c.Dir); err != nil {
			return err
		}
	}
	return syscall.Exec(c.Path, c.Args, c.Env)
}

func become(user *syscall.Credential) error {
	if user == nil {
		return nil
	}
	if !user.NoSetGroups {
		groups := make([]int, len(user.Groups))
		for i, group := range user.Groups {
			groups[i] = int(group)
		}
		if err := syscall.Setgroups(groups); err != nil {
			return err
		}
	}
	if err := syscall.Setgid(int(user.Gid)); err != nil {
		return err
	}
	return syscall.Setuid(int(user.Uid))
}
