package sidecar

import (
	"context"
	"errors"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// Status is a run as GET /status shows it. Times are Unix seconds, and what a
// run lacks is nil.
type Status struct {
	Run             string          `json:"agent_id"`
	Clips           []string        `json:"clips"`
	ExpiresAt       int64           `json:"expires_at"`
	Deadline        *int64          `json:"hard_deadline_at"`
	Parent          *string         `json:"parent_id"`
	State           admission.State `json:"state"`
	SupervisionRoot *string         `json:"supervision_root"`
	SwarmTask       *string         `json:"swarm_task_id"`
}

// StatusOf returns the Status of each run.
func StatusOf(runs ...admission.Run) []Status {
	list := make([]Status, len(runs))
	for i, run := range runs {
		list[i] = Status{
			Run: run.ID, State: run.State, Clips: run.Clips,
			ExpiresAt: admission.Seconds(run.ExpiresAt), Deadline: unlessZero(admission.Seconds(run.Deadline)),
			Parent: unlessZero(run.Parent), SupervisionRoot: unlessZero(run.SupervisionRoot), SwarmTask: unlessZero(run.SwarmTask),
		}
	}
	return list
}

func unlessZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

func (s *Server) serveStatus(ctx context.Context, r *request) reply {
	runs, err := s.selectRuns(ctx, r.query.Get("agent"))
	if err != nil {
		return outcome(err)
	}
	return success(map[string][]Status{"agents": StatusOf(runs...)})
}

func (s *Server) selectRuns(ctx context.Context, id string) ([]admission.Run, error) {
	if id == "" {
		return s.Gate.Runs(ctx, admission.Filter{})
	}
	run, err := s.Gate.Run(ctx, id)
	if errors.Is(err, admission.ErrNotFound) && admission.ValidToken(id) {
		return nil, nil
	}
	return []admission.Run{run}, err
}
