package launch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A Step is what a new process does to itself between fork and exec.
//
// Go can run no code there, so the process begins as a helper, takes the step
// and then executes the command. That costs about 3 ms, so a command whose step
// is empty is executed directly.
type Step struct {
	// PIDVariables names environment variables to set to the command's own PID.
	PIDVariables []string
}

func (s Step) empty() bool { return len(s.PIDVariables) == 0 }

// take runs in the new process, before it changes its user and its folder.
func (s Step) take(command *stepOrder) {
	for _, name := range s.PIDVariables {
		command.Env = slices.DeleteFunc(command.Env, func(v string) bool { return strings.HasPrefix(v, name+"=") })
		command.Env = append(command.Env, name+"="+strconv.Itoa(os.Getpid()))
	}
}

// ErrKilled means that a new process was killed before it executed its command.
var ErrKilled = errors.New("the command was killed as it was being started")

func stepHelper() Helper { return Helper{Name: "command-starter", Main: stepMain} }

func init() { stepHelper().TakeOver() }

// A stepOrder is all that the helper is told. It answers once when it is about
// to execute the command, and again, with an errno, only if that fails.
type stepOrder struct {
	Step      Step
	Path, Dir string
	Args, Env []string
	User      *syscall.Credential
}

// Process is like the function [Process], but the child takes the step first.
func (s Step) Process(path string, args []string, attr syscall.ProcAttr, files Files) (int, error) {
	if s.empty() {
		return Process(path, args, attr, files)
	}
	// The helper has our environment, which the command's user must not read.
	sys := *attr.Sys
	sys.Credential = nil
	pid, link, err := stepHelper().Start(&sys, files)
	if err != nil {
		return 0, err
	}
	defer link.Close()
	var errno syscall.Errno
	err = link.Send(stepOrder{Step: s, Path: path, Dir: attr.Dir, Args: args, Env: attr.Env, User: attr.Sys.Credential})
	if err == nil {
		err = link.Receive(&errno)
	}
	if err == nil && errors.Is(link.Receive(&errno), io.EOF) {
		return pid, nil // the exec has closed the link
	}
	link.Close() // ends a helper that still waits for its order
	status := Reap(pid)
	switch {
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
	command.Step.take(&command)
	ReserveThreads() // the command's user may be allowed no more
	if parent.Send(syscall.Errno(0)) != nil {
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
