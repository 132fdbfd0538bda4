package supervisor_test

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func TestKillWithZeroPathsStopsTheTreeWhileTheStoreIsLocked(t *testing.T) {
	state := filepath.Join(t.TempDir(), "state")
	t.Setenv("DEADBOLT_DB", filepath.Join(state, "db"))
	t.Setenv("DEADBOLT_EVENTS", filepath.Join(state, "events"))
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	job, err := supervisor.Start(ctx, supervisor.Config{Command: []string{"sleep", "60"}})
	if err != nil {
		t.Fatal(err)
	}
	gate, err := admission.Open(ctx, admission.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer gate.Close()

	killed := make(chan outcome.Stop, 1)
	err = gate.Supervision().Hold(ctx, func() {
		go func() {
			stop, _ := supervisor.Kill(ctx, admission.Paths{}, supervisor.Target{ID: job.ID()}) // it may not get the lock in time
			killed <- stop
		}()
		select {
		case <-job.Stopping():
		case stop := <-killed:
			t.Error("Kill returned, and the stop had not begun")
			killed <- stop
			cancel()
		}
	})
	if stop := <-killed; err != nil || len(stop.Trees) != 1 || !stop.Trees[0].Stopped() {
		t.Errorf("stop = %+v, %v", stop, err)
	}
	if _, err := job.Wait(); err != nil {
		t.Error(err)
	}
}
