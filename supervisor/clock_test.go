package supervisor

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/rungate"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// clockFile names a file whose words move the clocks of every process of a test
// by an hour: "slept" as a suspended host does, "back" as an operator might.
const clockFile = "TEST_CLOCK_FILE"

// Variables are set before any init function runs, so helpers get this too.
var _ = injectClocks()

func injectClocks() bool {
	path := os.Getenv(clockFile)
	if path == "" {
		return false
	}
	host := protocol.Now
	protocol.Now = func() protocol.Moment {
		m := host()
		switch event, _ := os.ReadFile(path); string(event) {
		case "slept":
			m.Wall, m.SinceBoot = m.Wall.Add(time.Hour), m.SinceBoot+time.Hour
		case "back":
			m.Wall = m.Wall.Add(-time.Hour)
		}
		return m
	}
	rungate.Clock = func() admission.Instant {
		m := protocol.Now()
		return admission.Instant{Wall: m.Wall, Boot: "test", Uptime: m.SinceBoot, Awake: host().SinceBoot}
	}
	return true
}

func TestClockChanges(t *testing.T) {
	for _, tc := range []struct {
		name, event string
		deadline    time.Duration
		sleep       string
		want        outcome.Reason
	}{
		{"sleep counts towards the deadline", "slept", 10 * time.Minute, "20", outcome.DeadlinePassed},
		{"sleep does not cost the lease", "slept", 0, "1.5", outcome.Completed},
		{"setting the clock back adds nothing", "back", 4 * time.Second, "20", outcome.DeadlinePassed},
	} {
		t.Run(tc.name, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv(clockFile, filepath.Join(dir, "clock"))
			cfg := Config{Command: []string{"sleep", tc.sleep}, Store: admission.Paths{DB: filepath.Join(dir, "state", "db")}}
			if tc.deadline > 0 {
				cfg.Deadline = time.Now().Add(tc.deadline)
			}
			job, err := Start(context.Background(), cfg)
			if err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(os.Getenv(clockFile), []byte(tc.event), 0o600); err != nil {
				t.Fatal(err)
			}
			if report, err := job.Wait(); err != nil || report.Reason != tc.want {
				t.Errorf("report = %+v, %v", report, err)
			}
		})
	}
}
