package admission

import (
	"cmp"
	"context"
	"maps"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// Limits of what says where a run is and whose it is.
const (
	// MaxLabels is the most labels of one run, inherited ones included.
	MaxLabels = 32
	// MaxLabelSize is the most bytes of a label's value, and of a host's name.
	MaxLabelSize = 256
)

// checkPlace refuses a host or labels that no run can have.
func checkPlace(host string, labels map[string]string) error {
	if len(labels) > MaxLabels {
		return errorf(CodeBadRequest, "that makes %d labels, and a run can have %d at most, inherited ones included",
			len(labels), MaxLabels)
	}
	check := func(what, value string) error {
		if len(value) > MaxLabelSize || Printable(value) != value {
			return errorf(CodeBadRequest, "%q cannot be %s; use at most %d bytes of visible text",
				text.Shorten(value, 64), what, MaxLabelSize)
		}
		return nil
	}
	for key, value := range labels {
		if !ValidToken(key) {
			return notToken(CodeBadRequest, "label name", key)
		}
		if err := check("the value of label "+key, value); err != nil {
			return err
		}
	}
	return check("the name of a host", host)
}

// place gives run the host and the labels of its claim, over those that it has.
func place(run *store.Run, c *Claim) error {
	run.Host = cmp.Or(c.Host, run.Host)
	if len(c.Labels) > 0 {
		labels := map[string]string{}
		maps.Copy(labels, run.Labels)
		maps.Copy(labels, c.Labels)
		run.Labels = labels
	}
	return checkPlace(run.Host, run.Labels)
}

// places reports whether run has the filter's host and labels.
func (f *Filter) places(run *store.Run) bool {
	for key, want := range f.Labels {
		if value, ok := run.Labels[key]; !ok || value != want {
			return false
		}
	}
	return f.Host == "" || f.Host == run.Host
}

// KillWhere kills, in one commit, the runs that f selects and that are live or
// may still have processes, each with all its descendants. It disregards f.Live
// and f.Since. That nothing is selected is no error.
func (g *Gate) KillWhere(ctx context.Context, f Filter) (Killed, error) {
	if err := checkPlace(f.Host, f.Labels); err != nil {
		return Killed{}, err
	}
	return g.killing(ctx, func(t *txn, killed *Killed) error { return t.killAll(f, ReasonKilled, killed) })
}
