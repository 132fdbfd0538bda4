package policy

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// ValidTool reports whether a call can name this tool: 1 to 128 visible
// characters in any script, with no "*" and no space at either end.
func ValidTool(name string) bool {
	if text.ValidToken(name) {
		return true
	}
	return name != "" && utf8.ValidString(name) && utf8.RuneCountInString(name) <= text.MaxToken && strings.Trim(name, " ") == name &&
		!strings.ContainsFunc(name, func(r rune) bool { return r == '*' || !text.Visible(r) && !joiner(r) })
}

// joiner reports the two invisible characters that some scripts need in words.
func joiner(r rune) bool { return r == '\u200c' || r == '\u200d' }

// CheckPattern returns [ErrMalformedItem] unless pattern is "*", or a tool's
// name with or without a trailing "*". It refuses the marks of other pattern
// languages, such as -a, a|b and Bash(ls), which here would match nothing.
func CheckPattern(pattern string) error {
	name, wild := strings.CutSuffix(pattern, "*")
	if wild {
		name = strings.TrimSuffix(name, " ")
	}
	quote := func(r rune) bool { return unicode.In(r, unicode.Pi, unicode.Pf) }
	switch {
	case pattern == "*":
		return nil
	case strings.HasPrefix(name, "-"), strings.HasPrefix(name, "!"):
		return malformed(pattern, "tool", "a list cannot leave a tool out, so name those that belong in it")
	case !ValidTool(name):
		return malformed(pattern, "tool", "use 1 to 128 visible characters, with '*' only at the end")
	case strings.ContainsAny(name, ",;|?=^\\\"`[]{}") || strings.HasPrefix(name, "'") || strings.ContainsFunc(name, quote) ||
		strings.Count(name, "(") > strings.Count(name, " ("):
		return malformed(pattern, "tool", "give one name, without quotes, arguments or any pattern but a '*' at the end")
	}
	return nil
}

func checkDestPattern(pattern string) error {
	domain, wild := strings.CutPrefix(pattern, "*.")
	if pattern == "*" || text.ValidToken(pattern) || wild && validHost(domain) {
		return nil
	}
	return malformed(pattern, "destination", "use "+text.TokenRule+", or '*', or '*.' before a host name")
}

func malformed(item, what, remedy string) error {
	err := badRequest("%q is not a valid %s; %s", text.Shorten(item, text.MaxToken+8), what, remedy)
	err.Err = ErrMalformedItem
	return err
}

// Match reports whether pattern is tool, or ends in "*" and begins tool.
func Match(pattern, tool string) bool {
	if prefix, wild := strings.CutSuffix(pattern, "*"); wild {
		return strings.HasPrefix(tool, prefix)
	}
	return pattern == tool
}

// Matches reports whether any of the patterns matches tool.
func Matches(patterns []string, tool string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return Match(pattern, tool) })
}

// Resembles is Matches, with case and separators left aside: write_file,
// write-file and writeFile are alike.
func Resembles(patterns []string, tool string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		return Match(pattern, tool) || !strings.HasSuffix(pattern, "*") && fold(pattern) == fold(tool)
	})
}

// MatchesDest reports whether any of the patterns matches a destination.
func MatchesDest(patterns []string, dest string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		suffix, wild := strings.CutPrefix(pattern, "*")
		if !wild {
			// Patterns are ASCII, so equal lengths rule out Unicode's folding,
			// in which the Kelvin sign is a k.
			return len(dest) == len(pattern) && strings.EqualFold(dest, pattern)
		}
		return suffix == "" ||
			len(dest) > len(suffix) && strings.EqualFold(dest[len(dest)-len(suffix):], suffix) && validHost(dest)
	})
}

func validHost(host string) bool {
	for label := range strings.SplitSeq(host, ".") {
		if !text.ValidToken(label) || strings.ContainsAny(label, "_:/") || len(label) > 63 || strings.Trim(label, "-") != label {
			return false
		}
	}
	return len(host) <= 253
}

type namedList struct {
	name     string
	patterns []string
}

// CheckNames returns bad_request, with the nearest name, if an irreversible,
// priced or offline tool of p matches none of known, which may hold patterns.
// where says what known is, such as "the tools of Claude Code".
func (p Policy) CheckNames(known []string, where string) error {
	for _, list := range p.limited() {
		for _, pattern := range list.patterns {
			if overlaps(pattern, known) {
				continue
			}
			if len(known) == 0 {
				return badRequest("the %s tool %q is not among %s: there are none", list.name, pattern, where)
			}
			return badRequest("the %s tool %q is not among %s; the nearest is %q", list.name, pattern, where, Nearest(pattern, known))
		}
	}
	return nil
}

// CheckSpelling is CheckNames for a list of tools that comes later than p. Such
// a list may drop a limited tool, but not spell it in another way.
func (p Policy) CheckSpelling(tools []string) error {
	for _, list := range p.limited() {
		for _, pattern := range list.patterns {
			twin := Misspelt(pattern, tools)
			if twin != "" && !Matches(list.patterns, twin) {
				return badRequest("the run's %s tool %q would not cover %q; spell the two alike", list.name, pattern, twin)
			}
		}
	}
	return nil
}

// Misspelt returns the one of tools that pattern misses only by case or
// separators. It is "" if there is none, or if pattern matches any.
func Misspelt(pattern string, tools []string) string {
	i := slices.IndexFunc(tools, func(tool string) bool { return fold(tool) == fold(pattern) })
	if i < 0 || overlaps(pattern, tools) {
		return ""
	}
	return tools[i]
}

// overlaps reports whether some tool could match both pattern and the list.
func overlaps(pattern string, list []string) bool {
	return pattern == "*" || slices.ContainsFunc(list, func(item string) bool { return Match(item, pattern) || Match(pattern, item) })
}

// Nearest returns the one of known that takes the fewest edits to reach from
// name, with case and separators left aside. One that contains name counts as one
// edit away. The result is "" if known is empty.
func Nearest(name string, known []string) (nearest string) {
	least, from := -1, []rune(fold(name))
	for _, candidate := range known {
		edits := distance(from, []rune(fold(candidate)))
		if strings.Contains(fold(candidate), string(from)) {
			edits = min(edits, 1)
		}
		if least < 0 || edits < least {
			nearest, least = candidate, edits
		}
	}
	return nearest
}

// SuggestTool returns "; did you mean X?" if one of known is close to name, and otherwise "".
func SuggestTool(name string, known []string) string {
	nearest := Nearest(name, known)
	if nearest == "" || distance([]rune(fold(name)), []rune(fold(nearest))) > len(name)/4 {
		return ""
	}
	return "; did you mean " + nearest + "?"
}

func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("_-. ", r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// distance is Levenshtein's.
func distance(a, b []rune) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range a {
		diagonal := row[0]
		row[0] = i + 1
		for j := range b {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
