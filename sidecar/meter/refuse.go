package meter

import (
	"errors"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var errBilledLater = errors.New("it starts work that is billed later; to allow that, run with --meter off")

func unmeterable(why error) string { return "the request cannot be metered: " + why.Error() }

func stopping(run string) string { return "run " + run + " is being stopped" }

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
	detail := map[string]any{"message": sentence, "code": status, "type": "invalid_request_error", "status": "FAILED_PRECONDITION"}
	switch {
	case status == http.StatusPaymentRequired:
		detail["type"] = "billing_error"
	case status >= http.StatusInternalServerError:
		detail["type"], detail["status"] = "api_error", "UNAVAILABLE"
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// The client may have gone.
	_ = json.MarshalWrite(w, map[string]any{"type": "error", "error": detail}, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}
