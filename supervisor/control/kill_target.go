package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/stoptree"
)

// Which trees a kill is for, even if the store cannot be asked.

// chosen reports whether the target includes e's tree.
func (k *killing) chosen(e registry.Entry) bool {
	if k.target.Halt || k.target.All || k.target.Selection() {
		return k.target.Halt || selects(k.target.Filter(), e.Host, e.Labels)
	}
	return concerns(e, k.id)
}

// selects is the gate's selection, for when the gate cannot be asked.
func selects(f admission.Filter, host string, labels map[string]string) bool {
	for key, want := range f.Labels {
		if value, ok := labels[key]; !ok || value != want {
			return false
		}
	}
	return f.Host == "" || f.Host == host
}

// concerns reports whether e is a tree of run id or of a descendant.
func concerns(e registry.Entry, id string) bool {
	return e.Run == id || slices.Contains(e.Ancestors, id)
}

// resolve finds the id that ref stands for. The registry stands in for a store
// that does not answer.
func (k *killing) resolve(ref string, entries []registry.Entry) (string, error) {
	var named []string
	for _, e := range entries {
		if e.Run == ref {
			return ref, nil
		} else if e.Name == ref && ref != "" && !slices.Contains(named, e.Run) {
			named = append(named, e.Run)
		}
	}
	ctx := k.ctx
	if len(named) > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, stoptree.AnswerWithin)
		defer cancel()
	}
	var run admission.Run
	gate, err := k.open(ctx)
	if err == nil {
		run, err = gate.Operator().Find(ctx, ref)
	}
	switch {
	case err == nil && (run.ID == ref || run.Live() || len(named) != 1):
		return run.ID, nil
	case len(named) == 0 || errors.Is(err, admission.ErrBadRequest):
		return "", err
	case len(named) > 1:
		message := fmt.Sprintf("%d runs are named %s; give one of their ids: %s", len(named), ref, strings.Join(named, ", "))
		return "", protocol.GateError(admission.CodeBadRequest, message)
	}
	return named[0], nil
}
