package outcome

import "time"

// Limits are those of a run that its supervisor enforces, and the gate does not know.
type Limits struct {
	IdleSeconds  float64 `json:"idle_timeout_seconds,omitzero"`
	MaxMemory    int64   `json:"max_memory_bytes,omitzero"`
	MaxProcesses int     `json:"max_processes,omitzero"`
	Confined     bool    `json:"confined,omitzero"`
	HealthCheck  bool    `json:"health_check,omitzero"`
}

// Progress is what a supervisor tells operators of a run that has not ended.
type Progress struct {
	Restarts int `json:"restarts,omitzero"`
	// Failures counts the latest attempts that failed early, one after another.
	Failures int `json:"failures,omitzero"`
	// LastStatus is that of the latest attempt to end.
	LastStatus int `json:"last_status,omitzero"`
	// Restarted is when the present attempt began. It is zero for the first, and between two.
	Restarted time.Time `json:"restarted_at,omitzero"`
	// Healthy is true if the present attempt passed its latest health check.
	Healthy bool `json:"healthy,omitzero"`
}

// Settled is how long an attempt must last for its failure not to be an early one.
const Settled = 30 * time.Second

// Looping reports whether the command keeps failing soon after it is started.
func (p Progress) Looping(now time.Time) bool {
	return p.Failures >= 3 && (p.Restarted.IsZero() || now.Sub(p.Restarted) < Settled)
}
