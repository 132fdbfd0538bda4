package supervise

import (
	"context"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// failedOn says which condition of FailOn is met by a run whose command has succeeded.
// A run that cannot be checked has not passed.
func (s *supervision) failedOn(report outcome.Report) string {
	if s.FailOn == (protocol.FailOn{}) || report.CommandExitCode == nil || *report.CommandExitCode != 0 {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), protocol.Timeout)
	defer cancel()
	var r protocol.Reply
	var err error
	if s.gate.Store != nil {
		r.Failure, err = failureOf(ctx, s.gate.Store, s.ID, s.FailOn)
	} else {
		r, err = protocol.CallParent(ctx, s.Enclosing, protocol.Request{Run: s.ID, FailOn: &s.FailOn})
	}
	if err != nil {
		return "its calls cannot be counted: " + err.Error()
	}
	return r.Failure
}

// failureOf judges a run and its descendants as deadbolt report does.
func failureOf(ctx context.Context, gate *admission.Gate, id string, on protocol.FailOn) (string, error) {
	d, err := digest.Make(ctx, gate, admission.Filter{Under: id})
	if err != nil {
		return "", err
	}
	return d.Failure(on.Denied, on.Limit), nil
}
