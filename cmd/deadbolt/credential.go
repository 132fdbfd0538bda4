package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// credentials makes the commands for one role.
type credentials struct {
	word    string // the command, and the first word of what it prints
	role    admission.Role
	purpose string
}

func (c credentials) newFamily() *cobra.Command {
	issue := c.newIssue()
	return family(&cobra.Command{Use: c.word, Short: "Manage secrets that " + c.purpose, Example: issue.Example},
		issue, c.newRevoke(), c.newList())
}

func (c credentials) newIssue() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "issue RUN --id ID --out FILE",
		Short:   "Write a new secret to a private file",
		Example: "  deadbolt " + c.word + " issue worker --id worker-1 --out worker.secret",
	}
	id := cmd.Flags().String("id", "", "a new `name` by which to list and revoke the secret")
	out := cmd.Flags().String("out", "", "the `file` to make; it must not exist")
	ttl := admission.DefaultCredentialTTL
	addIntFlag(cmd.Flags(), "ttl-secs", fmt.Sprintf("`seconds` until the secret expires, 1 to 86400 (default %.0f)", ttl.Seconds()),
		func(n int64) { ttl = time.Duration(min(max(n, 0), 1e9)) * time.Second }) // no overflow; the gate has its own bounds
	requireFlags(cmd, "id", "out")
	return withRun(cmd, func(gate *admission.Gate, run string) error {
		issued, err := gate.Operator().IssueCredentialFile(cmd.Context(), c.role, run, *id, ttl, *out)
		return confirm(cmd, err, "%s=%s agent=%s expires_at=%s", c.word, issued.ID, issued.Run, secondsOrDash(issued.ExpiresAt))
	})
}

func (c credentials) newRevoke() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "revoke --id ID",
		Short:   "End a secret, from the next request on",
		Example: "  deadbolt " + c.word + " revoke --id worker-1",
	}
	id := cmd.Flags().String("id", "", "the `name` that the secret was issued under")
	requireFlags(cmd, "id")
	return withGate(cmd, func(gate *admission.Gate, _ []string) error {
		err := gate.Operator().RevokeCredential(cmd.Context(), c.role, *id)
		return confirm(cmd, err, "deadbolt %s revoked %s", c.word, *id)
	})
}

func (c credentials) newList() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List what has been issued, without the secrets",
		Example: "  deadbolt " + c.word + " list",
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	return withGate(cmd, func(gate *admission.Gate, _ []string) error {
		list, err := gate.Operator().Credentials(cmd.Context(), c.role)
		if err != nil {
			return err
		}
		if *asJSON {
			return sayJSON(cmd, credentialRows(list))
		}
		for _, issued := range list {
			err = confirm(cmd, err, "%s=%s agent=%s expires_at=%s revoked_at=%s",
				c.word, issued.ID, issued.Run, secondsOrDash(issued.ExpiresAt), secondsOrDash(issued.RevokedAt))
		}
		return err
	})
}

type credentialRow struct {
	ID        string `json:"credential_id"`
	Run       string `json:"agent_id"`
	ExpiresAt int64  `json:"expires_at"`
	RevokedAt *int64 `json:"revoked_at"`
}

func credentialRows(list []admission.Credential) []credentialRow {
	rows := make([]credentialRow, len(list))
	for i, issued := range list {
		rows[i] = credentialRow{ID: issued.ID, Run: issued.Run, ExpiresAt: admission.Seconds(issued.ExpiresAt)}
		if !issued.RevokedAt.IsZero() {
			rows[i].RevokedAt = new(admission.Seconds(issued.RevokedAt))
		}
	}
	return rows
}
