package protocol

import (
	"os"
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
	last := make(map[string]int, len(pairs))
	for i, pair := range pairs {
		last[NameOf(pair)] = i
	}
	result := make([]string, 0, len(env)+len(pairs))
	for _, pair := range env {
		if _, replaced := last[NameOf(pair)]; !replaced {
			result = append(result, pair)
		}
	}
	for i, pair := range pairs {
		if last[NameOf(pair)] == i {
			result = append(result, pair)
		}
	}
	return result
}

// NameOf returns the name in NAME=value.
func NameOf(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	return name
}
