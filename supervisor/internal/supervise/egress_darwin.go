package supervise

// No plan has a confinement on macOS.
func (s *supervision) egressService() (service, error) { return service{}, nil }
