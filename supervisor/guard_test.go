package supervisor

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/guard"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// Until its caller catches signals, a SIGTERM would end the guard outright. And until
// the caller knows the supervisor, it could not wait for the tree of a guard that died.
func TestNothingStartsBeforeTheCallerIsReady(t *testing.T) {
	store := admission.Paths{DB: filepath.Join(t.TempDir(), "state", "db")}
	// Any other containment would make this process a subreaper.
	p, err := makePlan(t.Context(), Config{Command: []string{"true"}, Store: store, Containment: procgroup.Group}, nil)
	if err != nil {
		t.Fatal(err)
	}
	catching := make(chan struct{})
	reports := make(chan protocol.Update, 16)
	go guard.Run(p, catching, nil, reports)
	if first := <-reports; first.Launched == nil || !first.Launched.Supervisor.Alive() {
		t.Fatalf("the guard did not name its supervisor: %+v", first)
	}
	select {
	case catching <- struct{}{}:
	case n := <-reports:
		t.Errorf("the guard did not wait: %+v", n)
	}
	for n := range reports {
		if n.Refused != nil {
			t.Error(n.Refused.AsError())
		}
	}
	if _, err := os.Stat(store.DB); err != nil {
		t.Errorf("the run did not go on: %v", err)
	}
}
