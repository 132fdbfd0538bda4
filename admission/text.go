package admission

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	maxToken  = 128
	tokenRule = "1 to 128 of the characters A-Z a-z 0-9 _ . : / -"
)

// ValidToken reports whether s can name a run, a tool, a nonce or a
// credential: 1 to 128 of the characters A-Z a-z 0-9 _ . : / -.
func ValidToken(s string) bool {
	for i := range len(s) {
		if c := s[i]; !alphanumeric(c) && c != '_' && c != '.' && c != ':' && c != '/' && c != '-' {
			return false
		}
	}
	return len(s) > 0 && len(s) <= maxToken
}

func alphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

// checkToken refuses a name that is no token. Its code is not_found, as
// nothing can go by that name.
func checkToken(what, s string) error {
	if ValidToken(s) {
		return nil
	}
	return notToken(CodeNotFound, what, s)
}

func notToken(code Code, what, s string) error {
	return errorf(code, "%q is not a valid %s; use %s", shorten(s, maxToken+8), what, tokenRule)
}

// Printable returns s with control, invisible and direction characters
// escaped, so that a terminal shows all that s holds and obeys none of it.
// The escapes are JSON's: a line of valid JSON keeps its meaning.
func Printable(s string) string {
	plain := 0
	for plain < len(s) && ' ' <= s[plain] && s[plain] <= '~' {
		plain++
	}
	if plain == len(s) {
		return s
	}
	var out strings.Builder
	out.Grow(len(s))
	out.WriteString(s[:plain])
	for s = s[plain:]; len(s) > 0; {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, s[0])
		case visible(r):
			out.WriteString(s[:size])
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&out, `\u%04x`, unit)
			}
		}
		s = s[size:]
	}
	return out.String()
}

func visible(r rune) bool {
	const brailleBlank = '\u2800'
	return unicode.IsPrint(r) && (r < utf8.RuneSelf ||
		r != brailleBlank && !unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector))
}

// shorten makes s valid UTF-8 of about limit bytes at most, and marks a cut.
func shorten(s string, limit int) string {
	if len(s) > limit {
		return strings.ToValidUTF8(s[:limit], "") + "…"
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}
