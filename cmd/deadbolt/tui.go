package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// usageError is a mistake on the command line that a command found itself.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// exitError sets the exit status. With a nil err, nothing is printed.
type exitError struct {
	status int
	err    error
}

func (e exitError) Error() string {
	if e.err == nil {
		return "exit status " + strconv.Itoa(e.status)
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

// codedError is an error with a stable code for scripts, such as not_found.
type codedError interface {
	error
	ErrorCode() string
}

// failure marks an error that a command returned, as opposed to one from
// cobra's parsing, which has no type of its own.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// explain prints err in the program's one voice and returns the exit status.
// An error with a code takes two lines: the code, then the cause and remedy.
func explain(stderr io.Writer, cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if !errors.As(err, new(failure)) || errors.As(err, new(usageError)) {
		fmt.Fprintf(stderr, "deadbolt: %v\ndeadbolt: try '%s --help'\n", err, cmd.CommandPath())
		return exitUsage
	}
	status := exitFailure
	if exit, ok := errors.AsType[exitError](err); ok {
		if exit.err == nil {
			return exit.status
		}
		status = exit.status
	}
	if coded, ok := errors.AsType[codedError](err); ok {
		fmt.Fprintf(stderr, "deadbolt:%s\n", coded.ErrorCode())
	}
	fmt.Fprintf(stderr, "deadbolt: %v\n", err)
	return status
}

// printTroubles prints what went wrong around a stop.
func printTroubles(stderr io.Writer, r supervisor.Report) {
	troubles := slices.Clone(r.Errors)
	if r.OnStop != nil && !r.OnStop.OK {
		troubles = append(troubles, "--on-stop failed: "+r.OnStop.Error)
	}
	if r.FailedOn != "" {
		troubles = append(troubles, "failed by --fail-on: "+r.FailedOn)
	}
	if r.LogBytesDropped > 0 {
		troubles = append(troubles, fmt.Sprintf("%d bytes of output could not be written to the log", r.LogBytesDropped))
	}
	for _, trouble := range troubles {
		fmt.Fprintf(stderr, "deadbolt: run %s: %s\n", r.ID, admission.Printable(trouble))
	}
}

func printStops(stderr io.Writer, reports ...supervisor.Report) {
	for _, report := range reports {
		fmt.Fprintln(stderr, "deadbolt:", report.Summary())
	}
}
