package meter

import (
	"net/http"
	"slices"
	"strings"
)

// An endpoint is a kind of request, as far as its cost goes.
type endpoint int

const (
	// unknown may cost money, so it is charged any usage that it reports, or else an estimate.
	unknown endpoint = iota
	free
	// unbounded starts work that is billed later, out of the meter's sight.
	unbounded
	messages
	responses
	chat
	embeddings
	gemini
)

// posts tells the endpoints by how their paths end, since gateways differ in how they begin.
var posts = []struct {
	endpoint endpoint
	endings  []string
}{
	{free, []string{"/count_tokens", "/input_tokens", ":countTokens", "/moderations", "/cancel", "/files", "/conversations"}},
	{unbounded, []string{
		"/batches", ":batchGenerateContent", ":asyncBatchEmbedContent", ":predictLongRunning", "/fine_tuning/jobs", "/tunedModels",
		"/realtime/calls", "/client_secrets", "/sessions", "/auth_tokens", "/videos", "/runs",
	}},
	{messages, []string{"/messages"}},
	{responses, []string{"/responses", "/responses/compact"}},
	{chat, []string{"/completions"}},
	{embeddings, []string{"/embeddings", ":embedContent", ":batchEmbedContents"}},
	{gemini, []string{":generateContent", ":streamGenerateContent"}},
}

// codeAssist begins the methods that Gemini CLI calls under a login.
const codeAssist = "/v1internal:"

func endpointOf(method, path string) endpoint {
	if slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodDelete}, method) {
		return free
	}
	for _, p := range posts {
		if slices.ContainsFunc(p.endings, func(ending string) bool { return strings.HasSuffix(path, ending) }) {
			return p.endpoint
		}
	}
	// Code Assist has many methods for the account, and adds more.
	_, name, _ := strings.Cut(strings.ToLower(path), codeAssist)
	if name != "" && !strings.Contains(name, "generate") && !strings.Contains(name, "complete") {
		return free
	}
	return unknown
}

// subscribed reports whether a request is made under a login, where no token is billed as such.
func subscribed(r *http.Request) bool {
	return strings.Contains(strings.Join(r.Header.Values("Anthropic-Beta"), ","), "oauth-") ||
		r.Header.Get("Chatgpt-Account-Id") != "" || strings.Contains(r.URL.Path, codeAssist)
}
