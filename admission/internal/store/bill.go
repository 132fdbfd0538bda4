package store

import "github.com/deadbolt-supervisor/deadbolt/admission/policy"

// Bill says what a run's own model requests have cost. All of it is also in
// the run's Meter, which is all that a release without bills reads.
type Bill struct {
	Run     string              `json:"run"`
	Metered bool                `json:"metered,omitzero"`
	Gap     string              `json:"gap,omitzero"`
	Models  []policy.ModelSpend `json:"models,omitzero"` // of the settled requests
	Open    []Reservation       `json:"open,omitzero"`
}

// Reservation is a model request that is charged its estimate until it is settled.
type Reservation struct {
	Call     string       `json:"call"`
	Made     int64        `json:"made"`
	Estimate policy.Usage `json:"estimate"`
}
