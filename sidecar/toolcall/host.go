package toolcall

import (
	"net/netip"
	"slices"
	"strings"
	"unicode"
)

// form is how far a value establishes a host.
type form int

const (
	unknown   form = iota // it may lead anywhere
	disputed              // URL parsers are known to find different hosts in it
	local                 // it names no host, as a path or a local file does
	plain                 // an HTTP URL, or a host by itself
	webSocket             // a ws or wss URL
)

const (
	maxHostLength = 253
	digits        = "0123456789"
	letters       = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	hostBytes     = letters + digits + ".-_"
	userBytes     = hostBytes + "~%!$&'()*+,=:"
)

// hostOf returns the host in a URL or, if bare is set, in HOST[:PORT]. It accepts
// only spellings that need no decoding, so that every parser finds the same host.
func hostOf(value string, bare bool) (string, form) {
	if isLocal(value) {
		return "", local
	}
	scheme, rest, hasScheme := strings.Cut(value, "://")
	if !hasScheme {
		if !bare {
			return "", unknown
		}
		if isIPv6(value) {
			return value, plain
		}
		return withoutPort(value, plain)
	}
	found := plain
	switch strings.ToLower(scheme) {
	case "http", "https":
	case "ws", "wss":
		found = webSocket
	default: // in s3://a/b, a is not where the server connects
		return "", unknown
	}
	authority := rest
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		authority = rest[:end]
	}
	if strings.Contains(authority, `\`) || strings.ContainsFunc(authority, unicode.IsControl) {
		return "", disputed
	}
	if user, hostPort, ok := strings.Cut(authority, "@"); ok {
		if !madeOf(user, userBytes) {
			return "", unknown
		}
		authority = hostPort
	}
	return withoutPort(authority, found)
}

// isLocal reports whether no reader could find a host in value.
func isLocal(value string) bool {
	// URL parsers skip some control characters, and take a backslash for a slash.
	head := strings.ToLower(strings.ReplaceAll(value[:min(len(value), 64)], `\`, "/"))
	if strings.ContainsFunc(head, unicode.IsControl) {
		return false
	}
	startsWith := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(head, prefix) })
	}
	switch {
	case startsWith("//", "file:////", "file://localhost//"): // a host, or a Windows share, follows
		return false
	case startsWith("file://"):
		return startsWith("file:///", "file://localhost/")
	case startsWith("file:", "data:", "about:"):
		// To curl, file:80 is a host and a port, and file:x@a.test a login and a host.
		authority, _, _ := strings.Cut(value, "/")
		_, port, _ := strings.Cut(authority, ":")
		return !strings.Contains(authority, "@") && strings.TrimLeft(port, digits) == port
	}
	return value == "" || startsWith("/", "./", "../", "#", "?")
}

// isURL reports whether value begins with a scheme and two slashes.
func isURL(value string) bool {
	scheme, _, found := strings.Cut(value, "://")
	return found && madeOf(scheme, letters+digits+"+.-")
}

func withoutPort(hostPort string, found form) (string, form) {
	host := hostPort
	if colon := strings.LastIndexByte(hostPort, ':'); colon >= 0 && madeOf(hostPort[colon+1:], digits) {
		host = hostPort[:colon]
	}
	if address := strings.Trim(host, "[]"); host == "["+address+"]" && isIPv6(address) {
		return address, found
	}
	if host == "" || len(host) > maxHostLength || !madeOf(host, hostBytes) {
		return "", unknown
	}
	return host, found
}

func isIPv6(s string) bool {
	address, err := netip.ParseAddr(s)
	return err == nil && address.Is6() && address.Zone() == ""
}

func madeOf(s, alphabet string) bool { return strings.Trim(s, alphabet) == "" }
