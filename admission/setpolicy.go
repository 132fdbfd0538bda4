package admission

import (
	"cmp"
	"context"
	"errors"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// SetPolicy replaces the fields that p sets, and keeps the others. It returns
// ErrNotFound for a malformed list item, and ErrBadRequest if p is otherwise not
// valid, limits a tool that the run can never call, or has a rule on a program
// while the run has no CommandCheck.
func (g *Gate) SetPolicy(ctx context.Context, id string, p Policy) error {
	err := p.Validate()
	if errors.Is(err, policy.ErrMalformedItem) {
		return &Error{Code: CodeNotFound, Message: err.Error(), Err: policy.ErrMalformedItem} // as scripts for DeadBolt 2.0 expect
	}
	if err != nil {
		return err
	}
	return g.alter(ctx, id, func(t *txn, run *store.Run) error {
		line, err := t.lineage(run)
		if err != nil {
			return err
		}
		if p.CommandCheck != "" && (p.CommandCheck == policy.CheckKernel) != (run.Policy.CommandCheck == policy.CheckKernel) {
			return errorf(CodeBadRequest, "whether the kernel checks the commands of run %s was settled at its launch", id)
		}
		t.setPolicy(run, p)
		return cmp.Or(checkNames(p, line), checkRulesBind(run, p, true))
	})
}

// checkNames refuses a misspelt name in p, which has been set on line[0]. A
// limit on a tool that no call can name would bind nothing.
func checkNames(p Policy, line []*store.Run) error {
	err := line[0].Policy.CheckSpelling(p.Tools)
	for _, run := range line {
		if len(run.Policy.Tools) > 0 {
			err = cmp.Or(p.CheckNames(run.Policy.Tools, "the tools of run "+run.ID), err)
		}
	}
	return err
}

func (t *txn) setPolicy(run *store.Run, p Policy) {
	run.Policy = run.Policy.Replace(p)
	t.save(run)
	t.record(run, evidence.Policy, payload{State: "set", Policy: p})
}

// checkSpelling refuses a clip or a mark that just misses one of the run's tools.
func checkSpelling(pattern string, run *store.Run) error {
	if tool := policy.Misspelt(pattern, run.Policy.Tools); tool != "" {
		return errorf(CodeBadRequest, "%q is not among the tools of run %s; the nearest is %q", pattern, run.ID, tool)
	}
	return nil
}
