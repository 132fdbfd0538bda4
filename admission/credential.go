package admission

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// Role is what a credential is good for.
type Role string

const (
	// RoleAdmission asks for the admissions of exactly one run.
	RoleAdmission Role = "admission"
	// RoleSupervisor renews one supervised root.
	RoleSupervisor Role = "supervisor"
)

// DefaultCredentialTTL is the usual life of a credential.
const DefaultCredentialTTL = time.Hour

// Credential describes an issued secret. The store keeps only the secret's hash.
type Credential struct {
	ID        string
	Run       string
	Role      Role
	ExpiresAt time.Time
	RevokedAt time.Time // zero unless revoked
}

// Fits reports whether secret has the shape of a credential of this role.
func (r Role) Fits(secret string) bool {
	digits, ok := strings.CutPrefix(secret, r.prefix())
	return ok && len(digits) == 64 && strings.Trim(digits, "0123456789abcdef") == ""
}

func (r Role) prefix() string {
	if r == RoleSupervisor {
		return "dbs1-"
	}
	return "dbw1-"
}

func (r Role) recordKind(kind evidence.Kind) evidence.Kind {
	if r == RoleSupervisor {
		return "supervisor_" + kind
	}
	return kind
}

func (r Role) newSecret() string { return r.prefix() + text.RandomHex() }

func hashSecret(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

func errUnauthorized() error {
	return errorf(CodeUnauthorized, "the credential is not valid for this run: it is unknown, expired, revoked or another run's")
}

// IssueCredential makes a credential named id for a run that is not over, and
// returns its secret, which cannot be had again. An id is used only once.
func (g *Gate) IssueCredential(ctx context.Context, role Role, run, id string, ttl time.Duration) (Credential, string, error) {
	secret := role.newSecret()
	c, err := g.issueCredential(ctx, role, run, id, ttl, secret)
	if err != nil {
		return Credential{}, "", err
	}
	return c, secret, nil
}

// IssueCredentialFile is IssueCredential with the secret written to a new file
// of mode 0600. A refusal leaves no file.
func (o Operator) IssueCredentialFile(ctx context.Context, role Role, run, id string, ttl time.Duration, path string) (Credential, error) {
	if err := checkTTL("credential lifetime", ttl); err != nil {
		return Credential{}, err
	}
	refuse := func(err error) (Credential, error) {
		return Credential{}, errorf(CodeCredentialFile, "cannot write the secret: %v; name a new file in a folder that exists", err)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return refuse(err)
	}
	// The file comes first, so that no credential exists whose secret is lost.
	secret := role.newSecret()
	_, err = file.WriteString(secret)
	if err := errors.Join(err, file.Chmod(0o600), file.Sync(), file.Close()); err != nil {
		os.Remove(path)
		return refuse(err)
	}
	c, err := o.gate.issueCredential(ctx, role, run, id, ttl, secret)
	if err != nil {
		os.Remove(path)
		return Credential{}, err
	}
	return c, nil
}

func (g *Gate) issueCredential(ctx context.Context, role Role, runID, id string, ttl time.Duration, secret string) (Credential, error) {
	if role != RoleAdmission && role != RoleSupervisor {
		return Credential{}, errorf(CodeBadRequest, "there is no role %q", role)
	}
	if err := cmp.Or(checkTTL("credential lifetime", ttl), checkToken("credential id", id)); err != nil {
		return Credential{}, err
	}
	row := &store.Credential{ID: id, Hash: hashSecret(secret), Run: runID, Role: string(role)}
	err := g.updateRun(ctx, store.Urgent, runID, func(t *txn, run *store.Run) error {
		if role == RoleSupervisor && (run.Activity || run.Parent != "") {
			return errorf(CodeBadRequest, "run %s is not a supervised root, so it cannot have a supervisor credential", runID)
		}
		if err := t.checkLive(run); err != nil {
			return err
		}
		if old, err := t.Credential(id); old != nil || err != nil {
			return cmp.Or[error](err, errorf(CodeBadRequest, "credential %s exists already; an id is used only once, so choose another",
				id))
		}
		row.Expires = t.now.Wall + ttl.Milliseconds()
		if ttl%time.Second == 0 {
			row.Expires -= row.Expires % 1000
		}
		t.changes.Credentials = []*store.Credential{row}
		issued := payload{CredentialID: id, ExpiresAt: new(ceilSeconds(row.Expires)), Scope: row.Role}
		t.record(run, role.recordKind(evidence.CredentialIssue), issued)
		return nil
	})
	return publicCredential(row), err
}

// checkLive refuses to give new authority to a run that is over.
func (v *view) checkLive(run *store.Run) error {
	switch code := over(run, v.now); code {
	case "":
		return nil
	case CodeKilled:
		return errOver(CodeKilled, run.ID, code)
	default:
		return errOver(CodeBadRequest, run.ID, code)
	}
}

// RevokeCredential ends a credential. It may be repeated.
func (o Operator) RevokeCredential(ctx context.Context, role Role, id string) error {
	if err := checkToken("credential id", id); err != nil {
		return err
	}
	return o.gate.update(ctx, store.Urgent, func(t *txn) error {
		row, err := t.Credential(id)
		if row == nil || row.Role != string(role) {
			return cmp.Or[error](err, errorf(CodeNotFound, "there is no %s credential %s", role, id))
		}
		run, err := t.existing(row.Run)
		if err != nil {
			return err
		}
		row.Revoked = cmp.Or(row.Revoked, t.now.Wall)
		t.changes.Credentials = []*store.Credential{row}
		t.record(run, role.recordKind(evidence.CredentialRevoke), payload{CredentialID: id, Scope: row.Role})
		t.announce(run)
		return nil
	})
}

// Credentials lists the credentials of one role, by id. The one that Claim
// gives has no id, and is not among them.
func (o Operator) Credentials(ctx context.Context, role Role) (list []Credential, err error) {
	err = o.gate.view(ctx, func(v *view) error {
		rows, err := v.Credentials()
		for _, row := range rows {
			if row.Role == string(role) {
				list = append(list, publicCredential(row))
			}
		}
		return err
	})
	return list, err
}

func publicCredential(row *store.Credential) Credential {
	return Credential{row.ID, row.Run, Role(row.Role), timeOf(row.Expires), timeOf(row.Revoked / 1000 * 1000)}
}

// Authenticate returns ErrUnauthorized unless the Caller has a current credential
// of that role for that run. Admit and Renew do this themselves.
func (c Caller) Authenticate(ctx context.Context, role Role, run string) error {
	return c.gate.view(ctx, func(v *view) error { return v.authenticate(role, c.secret, run) })
}

// authenticate compares only hashes, so its timing says nothing of a secret.
func (v *view) authenticate(role Role, secret *string, runID string) error {
	if secret == nil || !role.Fits(*secret) {
		return errUnauthorized()
	}
	hash := hashSecret(*secret)
	run, runErr := v.lookup(runID)
	if runErr != nil && !unreadable(runErr, runID) {
		return runErr
	}
	if run != nil && role == RoleAdmission && subtle.ConstantTimeCompare([]byte(run.SecretHash), []byte(hash)) == 1 {
		return nil
	}
	row, err := v.CredentialByHash(hash)
	if err != nil {
		return err
	}
	current := row != nil && row.Run == runID && row.Role == string(role) && row.Revoked == 0 && v.now.Wall < row.Expires
	if !current || run == nil && runErr == nil {
		return errUnauthorized()
	}
	return runErr
}
