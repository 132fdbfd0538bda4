package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/stoptree"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// Settle returns once the trees of a run and of its descendants are as the gate
// now has them: frozen after a pause, running after a resume, or gone after a
// clip of their tool. It returns the reports of those that are gone. Trees on
// other hosts follow by themselves, and are not waited for; see [Unsettled].
func Settle(ctx context.Context, gate *admission.Gate, id string) ([]outcome.Report, error) {
	entries, err := entriesOf(ctx, gate, id)
	reports, errs := make([]*outcome.Report, len(entries)), make([]error, len(entries))
	var syncing sync.WaitGroup
	for i, e := range entries {
		syncing.Go(func() {
			r, err := stoptree.Ask(ctx, e, protocol.Request{Sync: true}, func() {})
			if err != nil && e.Lost() {
				err = lostError(e.Run)
			}
			if _, open := e.Reload(); err != nil && open {
				errs[i] = fmt.Errorf("the gate has the change, but the processes of run %s may not: %w", e.Run, err)
			}
			reports[i] = r.Report
		})
	}
	syncing.Wait()
	var stopped []outcome.Report
	for _, report := range reports {
		if report != nil {
			stopped = append(stopped, *report)
			if !report.Stopped() {
				err = cmp.Or(err, outcome.ErrUnconfirmed)
			}
		}
	}
	return stopped, errors.Join(append(errs, err)...)
}

// Unsettled returns a line for each other host that has trees under run id. All
// that is known of those after a [Settle] is what the gate will answer them.
func Unsettled(ctx context.Context, gate *admission.Gate, id string) ([]string, error) {
	if !gate.Paths().Shared() {
		return nil, nil
	}
	runs, err := gate.Runs(ctx, admission.Filter{Live: true, Under: id})
	var lines []string
	for _, run := range runs {
		if owner, _ := registry.Decode(run.Owner); owner.Elsewhere() && run.Live() {
			lines = append(lines, fmt.Sprintf("host %s: not confirmed; the gate has the change to run %s, and its processes there follow when they hear of it",
				admission.Printable(owner.Host), id))
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines), err
}

// entriesOf returns the trees under run id whose supervisors can answer.
func entriesOf(ctx context.Context, gate *admission.Gate, id string) ([]registry.Entry, error) {
	for limit := time.Now().Add(stoptree.AnswerWithin); ; time.Sleep(5 * time.Millisecond) {
		all, err := recorder.ListTrees(ctx, gate)
		run, runErr := gate.Run(ctx, id)
		if err := cmp.Or(err, runErr); err != nil {
			return nil, err
		}
		entries := slices.DeleteFunc(slices.Clone(all), func(e registry.Entry) bool { return !concerns(e, id) })
		owner, _ := registry.Decode(run.Owner)
		missing := owner.Run == id && !owner.Elsewhere() && run.Outcome == nil && !slices.ContainsFunc(all, func(e registry.Entry) bool { return e.Supervisor == owner.Supervisor })
		if missing && time.Now().Before(limit) {
			continue // it may be just starting
		} else if missing {
			err = fmt.Errorf("the gate has the change, but the supervisor of run %s is out of this user's reach to confirm it", id)
		}
		// A tree inside a paused one is frozen, with its supervisor.
		return slices.DeleteFunc(entries, func(e registry.Entry) bool {
			return slices.ContainsFunc(all, func(outer registry.Entry) bool {
				if !e.Inside(outer) {
					return false
				}
				standing, _ := gate.Standing(ctx, outer.Run)
				return standing.Paused
			})
		}), err
	}
}
