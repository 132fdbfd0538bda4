package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/stoptree"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// Wait returns the report of a supervised run once it has ended and its
// clean-up commands have run, however long ago that was. It rides out an outage of
// the store for [admission.MaxOutage].
func Wait(ctx context.Context, gate *admission.Gate, id string) (outcome.Report, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	notices, _ := gate.Supervision().Watch(ctx, id) // without them the safety net still works
	run, err := gate.Run(ctx, id)
	if err != nil {
		return outcome.Report{}, err
	}
	owner, supervised := supervisorOf(run)
	if !supervised && run.Unreadable != "" {
		return outcome.Report{}, errors.New(run.Unreadable)
	} else if !supervised {
		return outcome.Report{}, protocol.GateError(admission.CodeBadRequest, "run "+id+" has no command: it was not started by 'deadbolt run'")
	}
	for answered := time.Now(); ; {
		// Read before the store, so that what they last wrote is seen.
		lost, working := owner.Lost(), !owner.Foreign() && owner.Supervisor.Alive()
		entry, _ := owner.Reload()
		if entry.Outcome != nil {
			recorder.RecordLate(ctx, gate, []registry.Entry{entry})
		}
		run, err = gate.Run(ctx, id)
		if err == nil {
			answered = time.Now()
		}
		if run.Outcome == nil {
			run.Outcome = entry.Outcome
		}
		pause := protocol.SafetyNet
		switch {
		case run.Outcome != nil && !working:
			return outcome.DecodeReport(run.Outcome)
		case run.Outcome != nil:
			pause = 5 * time.Millisecond
		case errors.Is(err, admission.ErrUnavailable) && time.Since(answered) < admission.MaxOutage:
		case err != nil:
			return outcome.Report{}, err
		case lost:
			return outcome.Report{}, lostError(id)
		case owner.Foreign() && !run.Live() && time.Since(run.LeaseEnd) > owner.GracePeriod()+stoptree.StopWithin:
			const silent = "run %s is over, but host %s has not said how it ended; 'deadbolt kill --forget %[1]s' gives up on it"
			return outcome.Report{}, fmt.Errorf(silent, id, admission.Printable(run.Host))
		}
		select {
		case <-ctx.Done():
			return outcome.Report{}, ctx.Err()
		case <-notices:
		case <-time.After(pause):
		}
	}
}

// WaitHealthy returns once a supervised run passes its health check. If the run ends
// first, it returns [admission.ErrOver]. On the run's own host it has the check made
// at once and then every second, and elsewhere it follows the run's own checks.
func WaitHealthy(ctx context.Context, gate *admission.Gate, id string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	notices, _ := gate.Supervision().Watch(ctx, id) // without them the safety net still works
	for pause := 25 * time.Millisecond; ; pause = min(2*pause, protocol.SafetyNet) {
		run, err := gate.Run(ctx, id)
		owner, supervised := supervisorOf(run)
		switch {
		case err != nil:
			return err
		case supervised && (!run.Live() || owner.Lost()):
			return admission.ErrOver
		case !owner.Limits.HealthCheck:
			return protocol.GateError(admission.CodeBadRequest, "run "+id+" has no health check: start it with --health-cmd or --health-url")
		case owner.Progress.Healthy && !run.Paused:
			return nil
		case !owner.Foreign():
			probe(ctx, owner)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-notices:
		case <-time.After(pause):
		}
	}
}

// probe has a supervisor check its run's health now. If that fails, its own checks go on.
func probe(ctx context.Context, owner registry.Entry) {
	call, err := protocol.Dial(ctx, owner.ControlSocket(), protocol.Request{Probe: true})
	if err == nil {
		defer call.Close()
		_, _ = call.Receive()
	}
}

func lostError(id string) error {
	return fmt.Errorf("run %s is lost: its deadbolt processes died without recording its end; 'deadbolt kill %[1]s' clears it", id)
}
