package admission

import (
	"cmp"
	"context"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// ApproveAction grants one call of exactly this action, and from then on allows
// its tool on that run only as an exact action. reviewed is the fingerprint
// that the operator saw; if the action has another, the code is
// fingerprint_mismatch. The action must expire within MaxTTL, and its nonce be
// new to the run.
func (g *Gate) ApproveAction(ctx context.Context, a *Action, reviewed string) error {
	a, fingerprint, err := a.Checked()
	if err != nil {
		return err
	}
	if fingerprint != reviewed {
		return errorf(CodeFingerprintMismatch,
			"the action does not have that fingerprint; it may have changed since it was reviewed, so inspect it again")
	}
	return g.update(ctx, store.Urgent, func(t *txn) error {
		expires := a.ExpiresAt * 1000
		if expires <= t.now.Wall || expires > t.now.Wall+MaxTTL.Milliseconds() {
			return errorf(CodeBadRequest, "the action expires at %d; that must be after now (%d), by at most %v",
				a.ExpiresAt, t.now.Wall/1000, MaxTTL)
		}
		run, err := t.existing(a.Run)
		if err != nil {
			return err
		}
		run.ExactOnly = with(run.ExactOnly, a.Tool)
		t.save(run)
		return t.grant(run, &store.Grant{Run: a.Run, Nonce: a.Nonce, Tool: a.Tool, Fingerprint: reviewed, Expires: expires})
	})
}

func (t *txn) grant(run *store.Run, grant *store.Grant) error {
	if err := t.checkLive(run); err != nil {
		return err
	}
	if old, err := t.Grant(run.ID, grant.Nonce); old != nil || err != nil {
		return cmp.Or[error](err, errorf(CodeBadRequest, "run %s has had a grant with this nonce; make the action anew", run.ID))
	}
	t.changes.Grants = append(t.changes.Grants, grant)
	t.record(run, evidence.ActionApprove, payload{
		Tool: grant.Tool, Nonce: grant.Nonce, Fingerprint: grant.Fingerprint, ExpiresAt: new(ceilSeconds(grant.Expires)),
	})
	t.announce(run)
	return nil
}

func (t *txn) useGrant(run *store.Run, grant *store.Grant, callID string) {
	grant.Used = t.now.Wall
	t.changes.Grants = append(t.changes.Grants, grant)
	used := payload{Tool: grant.Tool, Nonce: grant.Nonce, Fingerprint: grant.Fingerprint}
	t.write(run, evidence.ActionConsume, used, store.Record{Note: callNote(callID, "")})
}

// RevokeAction withdraws a grant. It may be repeated, also after the grant was used.
func (o Operator) RevokeAction(ctx context.Context, id, nonce string) error {
	if err := checkToken("nonce", nonce); err != nil {
		return err
	}
	return o.gate.updateRun(ctx, store.Urgent, id, func(t *txn, run *store.Run) error {
		return t.revokeGrant(run, nonce)
	})
}

func (t *txn) revokeGrant(run *store.Run, nonce string) error {
	grant, err := t.Grant(run.ID, nonce)
	if grant == nil {
		return cmp.Or[error](err, errorf(CodeNotFound, "run %s has no grant with the nonce %s", run.ID, nonce))
	}
	grant.Revoked = cmp.Or(grant.Revoked, t.now.Wall)
	t.changes.Grants = append(t.changes.Grants, grant)
	t.record(run, evidence.ActionRevoke, payload{Nonce: nonce})
	t.announce(run)
	return nil
}

// RequireExact sets or clears the mark by which a run and its descendants may
// call a tool, or a pattern of tools, only as an approved exact action.
func (o Operator) RequireExact(ctx context.Context, id, tool string, required bool) error {
	if err := checkPattern(tool); err != nil {
		return err
	}
	return o.gate.alter(ctx, id, func(t *txn, run *store.Run) error {
		if required {
			run.ExactOnly = with(run.ExactOnly, tool)
		} else {
			run.ExactOnly = without(run.ExactOnly, tool)
		}
		t.save(run)
		t.record(run, evidence.ActionRequirement, payload{Tool: tool, Required: &required})
		if !required {
			return nil
		}
		return checkSpelling(tool, run)
	})
}
