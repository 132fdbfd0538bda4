package console

import (
	"crypto/subtle"
	"errors"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
)

// With Trusted Types required and no policy allowed, the browser itself refuses
// to turn any string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// sameOrigin lets through only requests from the console's own page, and sets the
// headers that keep other pages out.
func (c *Console) sameOrigin(next http.Handler) http.Handler {
	port := strconv.Itoa(c.listener.Addr().(*net.TCPAddr).Port)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		origin, reads := r.Header.Get("Origin"), r.Method == http.MethodGet || r.Method == http.MethodHead
		switch {
		case !isLoopback(r.Host, port): // such as another site's name that now resolves to us
			fail(w, sidecar.CodeForbidden, "the console answers only as 127.0.0.1:"+port+" or localhost:"+port)
		case origin != "http://"+r.Host && (origin != "" || !reads):
			fail(w, sidecar.CodeForbidden, "the request does not come from the console's own page")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func isLoopback(host, port string) bool {
	for _, name := range []string{"127.0.0.1", "localhost"} {
		if host == name+":"+port || host == name && port == "80" {
			return true
		}
	}
	return false
}

// private answers with f's result, if the request has the secret.
func (c *Console) private(f func(*http.Request) (any, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+c.secret)) != 1 {
			fail(w, admission.CodeUnauthorized, "open the link that 'deadbolt console' printed; each start makes a new one")
			return
		}
		result, err := f(r)
		coded, hasCode := errors.AsType[*admission.Error](err)
		switch {
		case err == nil:
			reply(w, http.StatusOK, result)
		case r.Context().Err() != nil: // which says nothing of the store
			fail(w, "closed", "the console is closing")
		case hasCode:
			fail(w, coded.Code, err.Error())
		default:
			fail(w, admission.CodeUnavailable, err.Error())
		}
	})
}

func fail(w http.ResponseWriter, code admission.Code, cause string) {
	status := http.StatusServiceUnavailable
	switch code {
	case admission.CodeBadRequest:
		status = http.StatusBadRequest
	case admission.CodeUnauthorized:
		status = http.StatusUnauthorized
	case sidecar.CodeForbidden:
		status = http.StatusForbidden
	case admission.CodeNotFound:
		status = http.StatusNotFound
	}
	reply(w, status, map[string]string{"code": string(code), "error": admission.Printable(cause)})
}

func reply(w http.ResponseWriter, status int, body any) {
	encoded, err := json.Marshal(body, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		fail(w, admission.CodeUnavailable, err.Error())
		return
	}
	w.Header().Set("Content-Type", "application/json")
	send(w, status, encoded)
}

// send returns once body is on its way, or its reader has been given up on.
func send(w http.ResponseWriter, status int, body []byte) {
	conn := http.NewResponseController(w)
	_ = conn.SetWriteDeadline(time.Now().Add(10 * time.Second))
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // the page notices a reply that is cut short
	_ = conn.Flush()
}
