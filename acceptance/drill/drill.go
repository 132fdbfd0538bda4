// Package drill checks that deadbolt works on this host. In temporary state it
// exercises the gate, then has the real binary start and stop hostile process
// trees, and confine a job that tries to get out. It leaves nothing behind.
package drill

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/escape"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
)

// stepLimit is generous: only a step that fails uses it up.
const stepLimit = hostile.Life / 3

// Options says what to drill.
type Options struct {
	// Binary is the path of the deadbolt program.
	Binary string
	// Player is a command line that hands its further arguments to [Play].
	Player []string
	// Passed, if set, is called after each step that passes.
	Passed func(step string, took time.Duration)
}

// Play makes this process one of a hostile tree's, and returns its exit status.
func Play(args []string) int {
	if status, played := escape.Play(args); played {
		return status
	}
	return hostile.Play(args)
}

// Error names the step that failed.
type Error struct {
	Step string
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %v", e.Step, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

// ErrorCode returns "drill_failed:" and the step's name as one word.
func (e *Error) ErrorCode() string {
	return "drill_failed:" + strings.ToLower(strings.NewReplacer(": ", "/", " ", "_").Replace(e.Step))
}

// A step gets an empty, private folder of its own.
type step struct {
	name string
	run  func(ctx context.Context, dir string) error
}

// Run stops at the first step that fails, and returns an [*Error] for it.
func Run(ctx context.Context, o Options) (err error) {
	root, err := os.MkdirTemp("", "deadbolt-drill-")
	if err == nil {
		defer func() {
			if removal := os.RemoveAll(root); err == nil && removal != nil {
				err = &Error{"cleanup", removal}
			}
		}()
		root, err = filepath.Abs(root)
	}
	if err != nil {
		return &Error{"setup", fmt.Errorf("%w: set TMPDIR to a folder that you can write", err)}
	}
	for _, s := range slices.Concat(gateSteps(), treeSteps(o), confineSteps(o)) {
		start := time.Now()
		if err := s.runIn(ctx, root); err != nil {
			if ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			return &Error{s.name, err}
		}
		if o.Passed != nil {
			o.Passed(s.name, time.Since(start))
		}
	}
	return nil
}

func (s step) runIn(ctx context.Context, root string) error {
	dir, err := os.MkdirTemp(root, "")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, stepLimit, errors.New("it did not finish in time"))
	defer cancel()
	return s.run(ctx, dir)
}

// inOrder runs checks until one fails.
func inOrder(checks ...func() error) error {
	for _, check := range checks {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}
