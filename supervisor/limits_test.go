package supervisor_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func TestStartRefusesALimitThatCannotBind(t *testing.T) {
	for want, cfg := range map[string]supervisor.Config{
		"grace":           {Grace: -time.Second},
		"approval wait":   {ApprovalWait: -1},
		"idle timeout":    {IdleTimeout: -1},
		"on-stop timeout": {OnStopTimeout: -1},
		"health interval": {Health: supervisor.Health{Command: "true", Interval: -1}},
		"health timeout":  {Health: supervisor.Health{Command: "true", Timeout: -1}},
		"start period":    {Health: supervisor.Health{Command: "true", StartPeriod: -1}},
		"ten years":       {Deadline: time.Now().AddDate(57, 0, 0)},
		"-1 restarts":     {Restart: supervisor.Restart{Always: true, Limit: -1}},
		"2 restarts":      {Restart: supervisor.Restart{Limit: 2}},
		"own policy":      {Attach: true, ID: "job", Policy: admission.Policy{Tools: []string{}}},
		"name and":        {Attach: true, ID: "job", Name: "nightly"},
		"labels":          {Attach: true, ID: "job", Labels: map[string]string{"team": "a"}},
	} {
		cfg.Command, cfg.Store.DB = []string{"true"}, filepath.Join(t.TempDir(), "state", "db")
		_, err := supervisor.Run(t.Context(), cfg)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func TestAnAttachedCommandIsAdmittedAsItsTool(t *testing.T) {
	store := admission.Paths{DB: filepath.Join(t.TempDir(), "state", "db")}
	owner, err := supervisor.Start(t.Context(), supervisor.Config{
		Command: []string{"sleep", "20"}, Store: store, Policy: admission.Policy{Tools: []string{"read"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	for tool, allowed := range map[string]bool{"read": true, "deploy": false} {
		attached := supervisor.Config{Command: []string{"true"}, Store: store, ID: owner.ID(), Attach: true, Tool: tool}
		_, err := supervisor.Run(t.Context(), attached)
		if (err == nil) != allowed {
			t.Errorf("as %s: %v", tool, err)
		}
	}
	owner.Stop(outcome.Killed)
	if _, err := owner.Wait(); err != nil {
		t.Error(err)
	}
}
