package supervise

import "github.com/deadbolt-supervisor/deadbolt/procgroup/confine"

func (s *supervision) trapForWarden() {
	s.Exec.Step.Filter.Uninterrupted = true
	warden := confine.Warden{User: s.Exec.User, Specs: s.confinementsOf, Within: s.sameTree}
	warden.Serve(s.trap)
}
