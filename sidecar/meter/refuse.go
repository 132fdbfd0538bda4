package meter

import (
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// refuse answers so that the client stops at once and shows the sentence. Other
// statuses make the agents try again, or fall back through older models.
func refuse(w http.ResponseWriter, r *http.Request, sentence string) {
	status := http.StatusBadRequest
	if r.Header.Get("Anthropic-Version") != "" || strings.HasSuffix(r.URL.Path, "/messages") || strings.Contains(r.URL.Path, ":") {
		status = http.StatusPaymentRequired
	}
	w.Header().Set("X-Should-Retry", "false")
	answer(w, r, status, sentence)
}

// answer sends an error in a shape that the clients of all three vendors read.
func answer(w http.ResponseWriter, r *http.Request, status int, sentence string) {
	sentence = "deadbolt: " + sentence
	if r.Header.Get("Originator") != "" { // Codex prints the body as it is
		http.Error(w, sentence, status)
		return
	}
	detail := map[string]any{"message": sentence, "code": status, "type": "billing_error", "status": "FAILED_PRECONDITION"}
	if status >= http.StatusInternalServerError {
		detail["type"], detail["status"] = "api_error", "UNAVAILABLE"
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// The client may have gone.
	_ = json.MarshalWrite(w, map[string]any{"type": "error", "error": detail}, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}
