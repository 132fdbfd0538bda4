package policy

import (
	"errors"
	"fmt"
)

// Code is the stable name of a denial or an error. Package admission lists them.
type Code string

// The codes that several packages use.
const (
	CodeBadRequest  Code = "bad_request" // that of every refusal by this package
	CodeNotFound    Code = "not_found"
	CodeUnavailable Code = "store_unavailable"
)

// ErrMalformedItem matches the error for a list item that is neither a name nor a pattern.
var ErrMalformedItem = errors.New("the item is neither a name nor a pattern")

// Error is a refusal or a failure with a code.
type Error struct {
	Code      Code
	Message   string // the cause and, where there is one, the remedy
	RequestID string // of a needs_human denial
	Err       error  // what went wrong underneath, if anything
}

func (e *Error) Error() string {
	if e.Message == "" {
		return string(e.Code)
	}
	return e.Message
}

// ErrorCode returns the code, for callers that do not import this package.
func (e *Error) ErrorCode() string { return string(e.Code) }

func (e *Error) Unwrap() error { return e.Err }

// Is matches another Error with the same code, and a target that covers the code.
func (e *Error) Is(target error) bool {
	switch target := target.(type) {
	case *Error:
		return target.Code == e.Code
	case interface{ Covers(Code) bool }:
		return target.Covers(e.Code)
	}
	return false
}

// Unavailable turns an error that has no code into store_unavailable.
func Unavailable(err error) error {
	_, coded := errors.AsType[*Error](err)
	if coded || err == nil {
		return err
	}
	return &Error{Code: CodeUnavailable, Message: err.Error(), Err: err}
}

func badRequest(format string, args ...any) *Error {
	return &Error{Code: CodeBadRequest, Message: fmt.Sprintf(format, args...)}
}
