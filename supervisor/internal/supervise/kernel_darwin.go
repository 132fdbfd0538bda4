package supervise

// Only Linux brings system calls to a supervisor.
type traps struct{}

func (s *supervision) kernelService() (service, error) { return service{}, nil }
