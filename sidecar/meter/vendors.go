package meter

import (
	"maps"
	"slices"
	"strings"
)

type vendor struct {
	// names are how the names of its routes begin.
	names []string
	// variables are where programs look for a base URL, the SDKs' own first. upstream is their default.
	variables []string
	upstream  string
	// keys are the variables that hold its keys.
	keys []string
}

const (
	openAIUpstream = "https://api.openai.com/v1"
	// loginUpstream is where Codex goes instead under a login, which only a header tells from a key.
	loginUpstream = "https://chatgpt.com/backend-api/codex"
	// codeAssistUpstream is Gemini CLI's under a login.
	codeAssistUpstream = "https://cloudcode-pa.googleapis.com"
)

var vendors = []vendor{
	{
		[]string{"anthropic", "claude"}, []string{"ANTHROPIC_BASE_URL"}, "https://api.anthropic.com",
		[]string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"},
	},
	{
		[]string{"openai", "codex"}, []string{"OPENAI_BASE_URL", "OPENAI_API_BASE"}, openAIUpstream, // LiteLLM falls back on the second
		[]string{"OPENAI_API_KEY", "CODEX_API_KEY"},
	},
	{
		[]string{"gemini"}, []string{"GOOGLE_GEMINI_BASE_URL"}, "https://generativelanguage.googleapis.com",
		[]string{"GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_ACCESS_TOKEN"},
	},
}

// vendorOf returns nil for a route that is no vendor's.
func vendorOf(route string) *vendor {
	for i, v := range vendors {
		if slices.ContainsFunc(v.names, func(name string) bool { return strings.HasPrefix(route, name) }) {
			return &vendors[i]
		}
	}
	return nil
}

const placeholderPrefix = "deadbolt-placeholder-"

// HideKeys takes the vendors' keys among a job's variables into the account, and
// returns the NAME=placeholder pairs to give the job instead. The meter swaps a
// key back only on the way to an upstream of its vendor that the run was launched with.
func (a *Account) HideKeys(getenv func(string) string) (pairs []string) {
	a.Keys = map[string]string{}
	names := slices.Sorted(maps.Keys(a.KeyOrigins))
	for _, v := range vendors {
		names = append(names, v.keys...)
	}
	for _, name := range names {
		key := strings.TrimSpace(getenv(name))
		if key != "" && a.Keys[name] == "" && !strings.HasPrefix(key, placeholderPrefix) {
			a.Keys[name] = key
			pairs = append(pairs, name+"="+placeholderPrefix+name)
		}
	}
	return pairs
}

func isVendorKey(name string) bool {
	return slices.ContainsFunc(vendors, func(v vendor) bool { return slices.Contains(v.keys, name) })
}

func (a *account) hidesKeys() bool { return a != nil && (len(a.keys) > 0 || a.parent.hidesKeys()) }

// reveal returns the key that value stands for, if it may be sent to that place, or else value.
func (a *account) reveal(value string, to place) string {
	name, hidden := strings.CutPrefix(value, placeholderPrefix)
	if !hidden || to.vendor == nil {
		return value
	}
	for ; a != nil; a = a.parent {
		belongs := slices.Contains(to.vendor.keys, name) || !isVendorKey(name) && slices.Contains(a.keyOrigins[name], to.origin)
		if belongs && a.keys[name] != "" && a.chosen[to] {
			return a.keys[name]
		}
	}
	return value
}
