package admission

import (
	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/mirror"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// alwaysSynced reports whether every record of a kind outlasts a power cut. The
// exceptions are listed, so a new kind is synced, and its loss is noticed, unless
// it is added here.
func alwaysSynced(kind evidence.Kind) bool {
	switch kind {
	case evidence.Lease, evidence.Renew, evidence.Attempt, evidence.PurposeExceeded, evidence.Request, evidence.Withheld,
		evidence.Outcome, evidence.OutcomeUnknown, evidence.Prune, evidence.Result, evidence.Start,
		evidence.Decision, evidence.Kill, evidence.Policy: // for these three, see synced
		return false
	}
	return true
}

// synced reports whether no power cut can have taken a record.
func synced(lost Record, r store.Reader) bool {
	p, _ := lost.Fields() // without them, only its kind speaks for it
	switch lost.Kind {
	case evidence.Decision:
		return p.Cost > 0 || p.ApprovalUsed
	case evidence.Kill:
		return p.Reason != ReasonCompleted && p.Reason != ReasonRefused
	case evidence.Policy: // that of a new run is not synced, and is lost only with the run
		run, err := r.Run(p.Run)
		return run != nil || err != nil
	}
	return alwaysSynced(lost.Kind)
}

// checkRollback returns an error if the mirror has a record that was synced and
// that the database lacks. Losing the log does that, and so does restoring an old file.
func checkRollback(mirrorPath string, r store.Reader) error {
	return mirror.Ahead(mirrorPath, r, func(line []byte) error {
		var lost Record
		if json.Unmarshal(line, &lost) != nil || !synced(lost, r) {
			return nil //nolint:nilerr // a power cut can garble a line, too
		}
		cause := errorf(CodeEvidenceBroken, "the database lacks record %d (%s), which its mirror %s has, so it is an old copy or "+
			"has lost its -wal file; restore the store's whole folder, or move the mirror away to accept the loss",
			lost.Seq, lost.Kind, mirrorPath)
		return &Error{Code: CodeUnavailable, Message: cause.Message, Err: cause}
	})
}
