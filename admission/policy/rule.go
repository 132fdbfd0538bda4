package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// Limits of a policy's rules.
const (
	MaxRuleSize  = 1024     // bytes
	MaxRulesSize = 32 << 10 // bytes of all of them together
)

// Rule picks out calls. It has one of three forms:
//
//	sudo                      a tool or a program of that name
//	git push --force          a start of that program with those words
//	send(to=*@example.org)    a call of that tool whose named arguments all match
//
// In each part, "*" matches any text.
type Rule struct {
	text, name string
	names      glob
	// At most one is set. A rule with neither has the first form.
	command   *command
	arguments []argument
}

// String returns the rule as it was written.
func (r Rule) String() string { return r.text }

// Name returns the pattern of the rule's tool or program.
func (r Rule) Name() string { return r.name }

// IsCommand reports whether the rule has words, and so is about a program alone.
func (r Rule) IsCommand() bool { return r.command != nil }

// NamesProgram reports whether the rule can be meant for a program. A bare name
// is not if it is an MCP server's tool, or matches one of knownTools.
func (r Rule) NamesProgram(knownTools []string) bool {
	if r.arguments != nil || r.command != nil {
		return r.command != nil
	}
	return !isServersTool(r.name) && (r.name == "*" || !slices.ContainsFunc(knownTools, r.names.match))
}

// NamesTool reports whether the rule can match a call of one of tools, which may hold patterns.
func (r Rule) NamesTool(tools []string) bool {
	if r.command != nil {
		return slices.Contains(tools, r.text)
	}
	return slices.ContainsFunc(tools, r.names.match) || Matches(tools, r.name) || slices.ContainsFunc(tools, r.matchOnAnyServer)
}

// matchOnAnyServer reports whether the rule has an agent's name for tool, whatever
// the agent calls its server: mcp__mail__send and mcp__mail__* do for send.
func (r Rule) matchOnAnyServer(tool string) bool {
	if !isServersTool(r.name) {
		return false
	}
	own := toolNames(r.name)[1:]
	return len(own) == 0 && strings.HasSuffix(r.name, "*") ||
		slices.ContainsFunc(own, func(name string) bool { return newGlob(name).match(tool) || fold(name) == fold(tool) })
}

// ParseRule reads a rule. Its error is bad_request, and says how to mend the rule.
func ParseRule(rule string) (Rule, error) {
	r := Rule{text: strings.TrimSpace(strings.TrimPrefix(rule, "\uFEFF"))}
	err := r.parse()
	if err != nil {
		return Rule{}, badRequest("the rule %q is not valid: %s", text.Shorten(r.text, 80), text.Printable(err.Error()))
	}
	return r, nil
}

func (r *Rule) parse() (err error) {
	end := strings.IndexAny(r.text, " \t(")
	if end < 0 {
		end = len(r.text)
	}
	r.name = r.text[:end]
	r.names = newGlob(r.name)
	switch rest := r.text[end:]; {
	case r.text == "":
		return errors.New("it is empty")
	case len(r.text) > MaxRuleSize:
		return fmt.Errorf("it is over %d bytes", MaxRuleSize)
	case !utf8.ValidString(r.text) || strings.ContainsFunc(r.text, func(c rune) bool { return !text.Visible(c) && !joiner(c) && c != '\t' }):
		return errors.New("it holds a line end or an invisible character; give each rule by itself")
	case strings.ContainsAny(r.text, "‘’“”") || strings.Contains(r.text, " –") || strings.Contains(r.text, " —"):
		return errors.New("it holds a typographic quote or dash; type a plain one")
	case strings.Contains(r.name, ","):
		return errCommas
	case r.name == "" || strings.ContainsAny(r.name[:1], "-!#") || strings.ContainsAny(r.name, specials+`'"=^`):
		return errors.New("it must begin with the name of one tool or program, in which only * is a pattern")
	case strings.HasPrefix(rest, "("):
		r.arguments, err = parseArguments(r.name, rest)
	case strings.Contains(r.name, "/") && (rest != "" || strings.ContainsAny(r.name[:1], "/.~")):
		return errors.New("give the program's name without its folder")
	case strings.HasSuffix(r.text, ":*") && r.text != "MCP:*":
		return fmt.Errorf("a rule needs no :* at its end; write '%s'", strings.TrimSuffix(r.text, ":*"))
	case rest != "":
		r.command, err = parseCommand(rest)
	}
	return err
}

// specials mean something in a shell or in other pattern languages. Here they
// would only match themselves, so a rule must quote them to show that it means that.
const specials = "|&;<>()$`\\?[]{}"

var errCommas = errors.New("rules are not split at commas; give each by itself")

// split cuts s at each of the separators that is outside quotes, and keeps the quotes.
func split(s, separators string) (pieces []string, err error) {
	var quote rune
	start := 0
	for i, c := range s {
		switch {
		case c == quote:
			quote = 0
		case quote != 0:
		case c == '\'' || c == '"':
			quote = c
		case strings.ContainsRune(separators, c):
			pieces, start = append(pieces, s[start:i]), i+1
		}
	}
	if quote != 0 {
		return nil, fmt.Errorf("a %c is not closed", quote)
	}
	return append(pieces, s[start:]), nil
}

// unquote returns the pattern that a piece from split stands for.
func unquote(piece string) (string, error) {
	if strings.HasPrefix(piece, "~") {
		return "", errors.New("a rule does not expand ~; write the path in full")
	}
	if strings.Count(piece, "**/") > maxDoubleStars {
		return "", fmt.Errorf("a pattern may hold **/ at most %d times", maxDoubleStars)
	}
	var pattern strings.Builder
	var quote rune
	for _, c := range piece {
		switch {
		case c == quote:
			quote = 0
		case quote == 0 && (c == '\'' || c == '"'):
			quote = c
		case quote == 0 && strings.ContainsRune(specials, c):
			return "", fmt.Errorf("a rule is about one command or call, and only * is a pattern; to match %c itself, put it in quotes", c)
		default:
			pattern.WriteRune(c)
		}
	}
	return pattern.String(), nil
}

// Rules are a list of [Rule].
type Rules []Rule

// ParseRules reads each of the rules, and fails at the first that is not valid.
func ParseRules(rules []string) (Rules, error) {
	parsed := make(Rules, len(rules))
	for i, rule := range rules {
		var err error
		parsed[i], err = ParseRule(rule)
		if err != nil {
			return nil, err
		}
	}
	return parsed, nil
}

// Hit is a rule that matches a call.
type Hit struct {
	Rule
	// Unsure says that it does so only because a part of the call cannot be read.
	Unsure bool
}

// Match returns the first rule that matches a tool call or a start, and prefers
// one that surely does. No rule matches another kind of call.
func (rules Rules) Match(call *Call) (hit Hit, found bool) {
	var match func(*Rule) answer
	switch {
	case len(rules) == 0:
		return hit, false
	case call.Kind == ToolCall:
		match = (&toolCall{Call: call, names: append(toolNames(call.Tool), toolNames(call.Alias)...)}).match
	case call.Kind == Start && call.Program != nil:
		match = (&start{call.Program, programNames(call.Program), call.Dir}).match
	default:
		return hit, false
	}
	for i := range rules {
		switch answer := match(&rules[i]); {
		case answer == yes:
			return Hit{Rule: rules[i]}, true
		case answer == maybe && !found:
			hit, found = Hit{rules[i], true}, true
		}
	}
	return hit, found
}
