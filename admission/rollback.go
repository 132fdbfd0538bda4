package admission

import (
	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/mirror"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// alwaysSynced reports whether every record of a kind outlasts a power cut. The
// exceptions are listed, so a new kind is synced, and its loss is noticed, unless
// it is added here.
func alwaysSynced(kind string) bool {
	switch kind {
	case "lease", "supervisor_renew", "tool_attempt", "purpose_exceeded", "request", "withheld", "outcome", "outcome_unknown", "prune",
		"decision", "kill", "policy": // for these three, see lostRecord.synced
		return false
	}
	return true
}

// lostRecord is a line of the mirror that the database does not have.
type lostRecord struct {
	Seq     int64  `json:"seq"`
	Kind    string `json:"kind"`
	Run     string `json:"run"`
	Payload struct {
		Reason       string `json:"reason"`
		Cost         string `json:"cost_usd"`
		ApprovalUsed bool   `json:"approval_used"`
	} `json:"payload"`
}

// synced reports whether no power cut can have taken the record.
func (lost *lostRecord) synced(r store.Reader) bool {
	switch lost.Kind {
	case "decision":
		return lost.Payload.Cost != "" || lost.Payload.ApprovalUsed
	case "kill":
		return lost.Payload.Reason != ReasonCompleted && lost.Payload.Reason != ReasonRefused
	case "policy": // that of a new run is not synced, and is lost only with the run
		run, err := r.Run(lost.Run)
		return run != nil || err != nil
	}
	return alwaysSynced(lost.Kind)
}

// checkRollback returns an error if the mirror has a record that was synced and
// that the database lacks. Losing the log does that, and so does restoring an old file.
func checkRollback(mirrorPath string, r store.Reader) error {
	return mirror.Ahead(mirrorPath, r, func(line []byte) error {
		var lost lostRecord
		if json.Unmarshal(line, &lost) != nil || !lost.synced(r) {
			return nil //nolint:nilerr // a power cut can garble a line, too
		}
		cause := errorf(CodeEvidenceBroken, "the database lacks record %d (%s), which its mirror %s has, so it is an old copy or "+
			"has lost its -wal file; restore the store's whole folder, or move the mirror away to accept the loss",
			lost.Seq, lost.Kind, mirrorPath)
		return &Error{Code: CodeUnavailable, Message: cause.Message, Err: cause}
	})
}
