package admission

import (
	"crypto/rand"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// ValidToken reports whether s can name a run, a nonce or a credential: 1 to
// 128 of the characters A-Z a-z 0-9 _ . : / -.
func ValidToken(s string) bool { return text.ValidToken(s) }

// Printable returns s with control, invisible and direction characters
// escaped, so that a terminal shows all that s holds and obeys none of it.
// The escapes are JSON's: a line of valid JSON keeps its meaning.
func Printable(s string) string { return text.Printable(s) }

// shortID returns prefix and 50 random bits.
func shortID(prefix string) string { return prefix + strings.ToLower(rand.Text()[:10]) }

// checkToken refuses a name that is no token. Its code is not_found, as
// nothing can go by that name. So is that of checkTool and checkPattern.
func checkToken(what, s string) error {
	if ValidToken(s) {
		return nil
	}
	return notToken(CodeNotFound, what, s)
}

func notToken(code Code, what, s string) error {
	return errorf(code, "%q is not a valid %s; use %s", text.Shorten(s, text.MaxToken+8), what, text.TokenRule)
}

func checkTool(tool string) error {
	if policy.ValidTool(tool) {
		return nil
	}
	return errorf(CodeNotFound, "%q is not a valid tool; use 1 to 128 visible characters, and no '*'", text.Shorten(tool, text.MaxToken+8))
}

func checkPattern(pattern string) error {
	if err := policy.CheckPattern(pattern); err != nil {
		return errorf(CodeNotFound, "%v", err)
	}
	return nil
}
