package meter

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
)

// A route is where the requests under one name go, and how.
type route struct {
	target    *url.URL
	place     place
	transport http.RoundTripper
	// assumed says that target is the vendor's only because the job named none.
	assumed bool
}

// A place is a server that stands for a vendor.
type place struct {
	vendor *vendor
	origin string
}

// newRoute does not quote an upstream that it refuses, as that may hold a password.
func newRoute(name, upstream string, transport http.RoundTripper) (*route, error) {
	u, err := url.Parse(upstream)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		name, _, _ = strings.Cut(name, "-")
		return nil, fmt.Errorf("the job's base URL for %s is not valid: give one such as https://example.com/v1, or add --meter off", name)
	}
	return &route{target: u, place: place{vendorOf(name), u.Scheme + "://" + u.Host}, transport: transport}, nil
}

// official reports whether the route leads to its vendor's own servers.
func (rt *route) official() bool {
	v := rt.place.vendor
	return v != nil && slices.Contains([]string{v.upstream, loginUpstream, codeAssistUpstream}, strings.TrimSuffix(rt.target.String(), "/"))
}

// checkMeant fails if the caller may have an address of its own, which the meter's
// variable hides: dotenv overrides nothing. Its key and prompts must then not go to the
// vendor. Nor can they go to that address, since it may not have loaded the file.
func (rt *route) checkMeant(c Caller, meterAddress string) error {
	if !rt.assumed || c.Settings == nil {
		return nil
	}
	v := rt.place.vendor
	for _, variable := range v.variables {
		for source, value := range c.Settings(variable) {
			u, err := url.Parse(value)
			if value != "" && (err != nil || u.Host != rt.target.Host && u.Host != meterAddress) {
				return fmt.Errorf("%s sets %s, and the run's own %s hides that; give 'deadbolt run' the address to use, "+
					"with --env %[3]s=URL or --env-file", source, variable, v.variables[0])
			}
		}
	}
	return nil
}

// rewrite aims a request at the upstream. rest is the escaped path after the route's name.
func (rt *route) rewrite(r *httputil.ProxyRequest, rest string, reveal func(string, place) string) {
	out, target := r.Out, *rt.target
	if out.Header.Get("Chatgpt-Account-Id") != "" && strings.TrimSuffix(target.String(), "/") == openAIUpstream {
		login, _ := url.Parse(loginUpstream)
		target = *login
	}
	target.RawPath = strings.TrimSuffix(target.EscapedPath(), "/") + rest
	target.Path, _ = url.PathUnescape(target.RawPath) // both parts have been parsed
	out.URL, out.Host = &target, ""
	out.Header.Del("Upgrade") // Java's client offers h2c, and does without
	out.Header.Del("Connection")
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} { // which ReverseProxy drops
		if r.In.Header[name] != nil {
			out.Header[name] = r.In.Header[name]
		}
	}

	// A key goes only where a server looks for one, since elsewhere an error might repeat it.
	for _, name := range []string{"Authorization", "X-Api-Key", "X-Goog-Api-Key", "Api-Key"} {
		for i, value := range out.Header[name] {
			token := strings.TrimPrefix(value, "Bearer ")
			out.Header[name][i] = strings.TrimSuffix(value, token) + reveal(token, rt.place)
		}
	}
	query := strings.Split(r.In.URL.RawQuery, "&")
	for i, pair := range query {
		if strings.HasPrefix(pair, "key="+placeholderPrefix) {
			query[i] = "key=" + url.QueryEscape(reveal(pair[len("key="):], rt.place))
		}
	}
	target.RawQuery = strings.Trim(target.RawQuery+"&"+strings.Join(query, "&"), "&")
	if target.User != nil && out.Header.Get("Authorization") == "" {
		password, _ := target.User.Password()
		out.SetBasicAuth(target.User.Username(), password)
	}
}
