package supervise

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/starts"
)

// traps holds the handler of each system call that the job's filter notifies of.
type traps map[int]confine.Handler

// trap has the kernel bring a system call to handler, if its arguments pass the
// tests. Rules that are already in the job's filter come first. A service calls
// it as it opens.
func (s *supervision) trap(syscall int, handler confine.Handler, tests ...confine.Test) {
	if s.traps == nil {
		s.traps = traps{}
	}
	s.traps[syscall] = handler
	filter := &s.Exec.Step.Filter
	filter.Rules = append(filter.Rules, confine.Rule{Syscall: syscall, If: tests, Then: confine.Notify})
}

// trapStarts has the kernel bring each start to the decider.
func (s *supervision) trapStarts() error {
	handler := starts.Handler(s.decider, func(sentence string) { go s.warn("%s", sentence) })
	s.trap(unix.SYS_EXECVE, handler)
	s.trap(unix.SYS_EXECVEAT, handler)
	return nil
}

// kernelService answers the system calls that the other services have trapped,
// for every command that runs as the job. It opens last.
func (s *supervision) kernelService() (kernel service, err error) {
	if len(s.traps) == 0 {
		return kernel, nil
	}
	server, err := confine.NewServer(s.traps)
	if err != nil {
		return kernel, err
	}
	s.Exec.Step.Door = server.Door()
	// It cannot wait for the other tasks: the command's own start may be the first call.
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx) }()
	kernel.serve = func(ctx context.Context) error {
		defer context.AfterFunc(ctx, cancel)()
		return <-served
	}
	return kernel, nil
}
