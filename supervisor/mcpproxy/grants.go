package mcpproxy

import (
	"fmt"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/jsonfile"
)

const maxGrantsFile = 32768

// Grant is the part of an approved exact action that a call does not carry.
type Grant struct {
	Nonce     string `json:"nonce"`
	ExpiresAt int64  `json:"expires_at"`
}

// ReadGrants reads a file of grants by tool. Its error is a bad_request.
func ReadGrants(path string) (map[string]Grant, error) {
	var grants map[string]Grant
	err := jsonfile.Read(path, maxGrantsFile, &grants)
	for tool, grant := range grants {
		sample := admission.Action{Run: "-", Tool: tool, Arguments: []byte("{}"), Nonce: grant.Nonce, ExpiresAt: grant.ExpiresAt}
		if _, invalid := sample.Canonical(); invalid != nil && err == nil {
			err = fmt.Errorf("the entry %.140q: %w", tool, invalid)
		}
	}
	if err != nil {
		return nil, &admission.Error{Code: admission.CodeBadRequest, Message: fmt.Sprintf("grants file %s: %v", path, err)}
	}
	return grants, nil
}
