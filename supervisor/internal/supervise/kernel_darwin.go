package supervise

import "errors"

// Only Linux brings system calls to a supervisor.
type traps struct{}

func (s *supervision) kernelService() (service, error) { return service{}, nil }

func (s *supervision) trapStarts() error {
	return errors.New("a rule names a program, and only Linux shows deadbolt the programs that start: " +
		"give --command-check hook to check an agent's shell calls instead, or write a tool's name as NAME()")
}
