// Package text checks names, and makes what others wrote safe to show.
package text

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// What a token is.
const (
	MaxToken  = 128
	TokenRule = "1 to 128 of the characters A-Z a-z 0-9 _ . : / -"
)

// ValidToken reports whether s can name a run, a tool, a nonce or a
// credential: 1 to 128 of the characters A-Z a-z 0-9 _ . : / -.
func ValidToken(s string) bool {
	return len(s) > 0 && len(s) <= MaxToken && !strings.ContainsFunc(s, func(c rune) bool {
		alphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		return !alphanumeric && c != '_' && c != '.' && c != ':' && c != '/' && c != '-'
	})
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
		case Visible(r):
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

// Visible reports whether r is a plain space or leaves a mark.
func Visible(r rune) bool {
	const brailleBlank = '\u2800'
	return unicode.IsPrint(r) && (r < utf8.RuneSelf ||
		r != brailleBlank && !unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector))
}

// Shorten makes s valid UTF-8 of about limit bytes at most, and marks a cut.
func Shorten(s string, limit int) string {
	if len(s) > limit {
		return strings.ToValidUTF8(s[:limit], "") + "…"
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}

// PrintableLines is Printable for each line of text.
func PrintableLines(text []byte) string {
	lines := strings.Split(string(text), "\n")
	for i, line := range lines {
		lines[i] = Printable(line)
	}
	return strings.Join(lines, "\n")
}

// RandomHex returns 32 random bytes in hexadecimal.
func RandomHex() string {
	var b [32]byte
	rand.Read(b[:])
	return hex.EncodeToString(b[:])
}

// ShortHash returns 16 hexadecimal digits that stand for s where s itself would not fit.
func ShortHash(s string) string {
	sum := sha256.Sum256([]byte(s))
	return hex.EncodeToString(sum[:8])
}
