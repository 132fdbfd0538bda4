package supervisor

import (
	"context"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A Report says how a run ended. Its fields are those of [outcome.Report].
type Report = outcome.Report

// A Target says what to kill: one run, a selection, or all. Its fields are those
// of [outcome.Target].
type Target = outcome.Target

// Kill ends runs that any process started, and their descendants, and returns
// when their processes are gone. It stops the processes even if the store is
// locked, full or damaged, and then fails with the gate's error. If any may be
// left, the error matches [outcome.ErrUnconfirmed].
func Kill(ctx context.Context, store admission.Paths, target Target) (outcome.Stop, error) {
	return control.Kill(ctx, store, target)
}
