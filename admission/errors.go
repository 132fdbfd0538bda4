package admission

import (
	"errors"
	"fmt"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Code is the stable name of a denial or an error.
type Code = policy.Code

// The codes of denials.
const (
	CodeNoLease          Code = "no_lease"
	CodeKilled           Code = "killed"
	CodeDeadlineExceeded Code = "deadline_exceeded"
	CodeLeaseExpired     Code = "lease_expired"
	CodePaused           Code = "paused"
	CodeSpendCap         Code = "spend_cap"
	CodePolicyRequired   Code = "policy_required"
	CodePurposeExceeded  Code = "purpose_exceeded"
	CodeNeedsHuman       Code = "needs_human"
	CodeUnavailable      Code = policy.CodeUnavailable
)

// The codes that only errors have.
const (
	CodeNotFound            Code = policy.CodeNotFound
	CodeBadRequest          Code = policy.CodeBadRequest
	CodeUnauthorized        Code = "unauthorized"
	CodeHalted              Code = "halted"
	CodeFingerprintMismatch Code = "fingerprint_mismatch"
	CodeCredentialFile      Code = "export_refused:credential_file"
	CodeEvidenceBroken      Code = "evidence_broken"
)

// Targets for [errors.Is]. Each matches every [Error] with its code.
var (
	ErrNotFound     = &Error{Code: CodeNotFound}
	ErrBadRequest   = &Error{Code: CodeBadRequest}
	ErrKilled       = &Error{Code: CodeKilled}
	ErrHalted       = &Error{Code: CodeHalted}
	ErrUnauthorized = &Error{Code: CodeUnauthorized}
	// ErrUnavailable means that the gate could not decide. Every other error
	// is a refusal.
	ErrUnavailable = &Error{Code: CodeUnavailable}
)

// Targets for [errors.Is] that stand for several codes.
var (
	// ErrOver matches the errors which say that a run has ended or never was:
	// killed, deadline_exceeded, lease_expired and no_lease.
	ErrOver error = overError{}
	// ErrDenied matches the error of a denied call; see [Decision.Err].
	ErrDenied = errors.New("the call is denied")
	// ErrInDoubt matches those of ErrUnavailable after which the change may have
	// been made all the same: a shared store was sent it, and did not answer.
	ErrInDoubt = store.ErrInDoubt
)

// Error is the type of every error that the gate makes. It has a Code, a Message
// with the cause and the remedy, and the RequestID of a needs_human denial.
type Error = policy.Error

type overError struct{}

func (overError) Error() string         { return "the run is over" }
func (overError) Covers(code Code) bool { return final(code) }

// final reports whether a run that is denied with c can never be allowed again.
func final(c Code) bool {
	return c == CodeKilled || c == CodeDeadlineExceeded || c == CodeLeaseExpired || c == CodeNoLease
}

func errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func unavailable(err error) error { return policy.Unavailable(err) }

// unreadable reports whether err says that the row of run id is damaged.
func unreadable(err error, id string) bool {
	row, ok := errors.AsType[*store.Damage](err)
	return ok && row.ID == id
}

func errNoRun(id string) error {
	return errorf(CodeNotFound, "there is no run %s; 'deadbolt ps --all' lists the runs of this store", id)
}

// errOver says why run id is over, under the given code.
func errOver(code Code, id string, why Code) error {
	return errorf(code, "run %s %s; an ended run is never revived, so use a new id", id, describeEnd(why))
}

func describeEnd(why Code) string {
	switch why {
	case CodeDeadlineExceeded:
		return "is past its deadline"
	case CodeLeaseExpired:
		return "has lost its lease"
	case CodeNoLease:
		return "does not exist"
	default:
		return "has been killed or has ended"
	}
}
