package supervise

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestASlowURLIsSaidToTimeOut(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer server.Close()
	if err := probeURL(t.Context(), server.URL+"?key=secret", 20*time.Millisecond); err == nil || err.Error() != "timed out after 20ms" {
		t.Errorf("probeURL: %v", err)
	}
}
