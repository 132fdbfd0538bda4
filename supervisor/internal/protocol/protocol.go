// Package protocol is what a run's processes share: the plan, and the messages
// on the links between them and on the control socket.
package protocol

import (
	"errors"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// Orders go down the chain from the Job through the guard to the supervisor,
// and updates come back up. The end of a link means that a process has died.

// An Order has one field set.
type Order struct {
	Plan *Plan // always first
	Stop *Ending
	// Signal is for the leader, and GroupSignal for its process group.
	Signal, GroupSignal syscall.Signal
	// Interrupted says that the user pressed Ctrl-C, which rules out a restart.
	Interrupted bool
	// Continued says that job control may have woken a frozen tree.
	Continued bool
	Ping      bool
	// Release tells a guard that the Job's end is not a loss.
	Release bool
}

// An Update has one field set, or none in answer to a ping.
type Update struct {
	// Launched is the guard's first word: where to find the run, should the guard die.
	Launched *registry.Entry
	// Starting is the supervisor's, so that the guard knows that the command may have run.
	Starting  bool
	Started   *Started // at each attempt
	Cleared   bool     // an attempt that may have had the terminal is gone
	Suspended syscall.Signal
	Notice    string // for the user
	Held      string // what a call waits for, for the person at the terminal
	Stopping  *Ending
	Stopped   *outcome.Report // the tree is gone and that is recorded
	Done      *outcome.Report // nothing is left to do
	Refused   *Error
}

// Started describes an attempt that has begun.
type Started struct {
	Entry    registry.Entry
	Socket   string
	Secret   string
	Deadline Deadline
}

// An Error carries an error between processes, keeping what callers branch on.
type Error struct {
	Message string
	Code    admission.Code
	Start   *procgroup.StartError
}

// ToWire returns err as an Error, or nil for nil.
func ToWire(err error) *Error {
	if err == nil {
		return nil
	}
	w := &Error{Message: err.Error()}
	errors.As(err, &w.Start)
	coded, ok := errors.AsType[*admission.Error](err)
	if ok {
		w.Code = coded.Code
	}
	return w
}

// AsError undoes ToWire.
func (w *Error) AsError() error {
	switch {
	case w == nil:
		return nil
	case w.Start != nil:
		return w.Start
	case w.Code != "":
		return GateError(w.Code, w.Message)
	}
	return errors.New(w.Message)
}

// GateError returns an error such as the gate gives.
func GateError(code admission.Code, message string) error {
	return &admission.Error{Code: code, Message: message}
}
