package protocol

import (
	"os"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// Secrets names the variables that may hold a shared store's credentials.
func Secrets(store admission.Paths) []string {
	if !store.Shared() {
		return nil
	}
	return append(store.Secrets(), "DEADBOLT_DB")
}

// HideSecrets keeps the command, though it is the same user, from reading this
// process's environment and memory, if they hold an operator's secrets.
func HideSecrets(store admission.Paths) {
	if store.Shared() || os.Getenv("DEADBOLT_TOKEN") != "" {
		refuseInspection()
	}
}

// SetEnv returns env with each NAME=value in place of any earlier value.
func SetEnv(env []string, pairs ...string) []string {
	// Read from the end, the first pair of each name is the one that stays.
	all, set := slices.Concat(env, pairs), map[string]bool{}
	result := make([]string, 0, len(all))
	for i, pair := range slices.Backward(all) {
		if !set[NameOf(pair)] {
			result = append(result, pair)
			set[NameOf(pair)] = i >= len(env)
		}
	}
	slices.Reverse(result)
	return result
}

// NameOf returns the name in NAME=value.
func NameOf(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	return name
}
