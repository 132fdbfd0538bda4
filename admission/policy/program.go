package policy

import (
	"path"
	"slices"
	"strings"
	"unicode"
)

// Program is what a start runs.
type Program struct {
	// Names are all that the program is known by: the path of its file as it was
	// given, that path after links, and argv[0]. Only their last elements count.
	Names []string `json:"names"`
	// Words are the arguments after argv[0].
	Words []string `json:"words,omitzero"`
	// More says that further words follow, which could not be read.
	More bool `json:"more,omitzero"`
}

// command is what a rule says of a program's words.
type command struct {
	options  []option
	operands []operand
}

// option is one of a rule's options: a set of letters, or else a whole name.
type option struct {
	letters string
	name    string // without its dashes
	value   value  // after "=", if any
}

type operand struct {
	value
	after *option // the option just before it in the rule, whose value it may be
}

func parseCommand(words string) (*command, error) {
	pieces, err := split(words, " \t")
	pieces = slices.DeleteFunc(pieces, func(piece string) bool { return piece == "" })
	for len(pieces) > 0 && pieces[len(pieces)-1] == "*" { // further words are always allowed
		pieces = pieces[:len(pieces)-1]
	}
	c, ended := &command{}, false
	var previous *option
	for _, piece := range pieces {
		word, err := unquote(piece)
		switch {
		case err != nil:
			return nil, err
		case strings.HasSuffix(piece, ","):
			return nil, errCommas
		case word == "--" && !ended:
			ended, previous = true, nil
		case isOption(word) && !ended:
			previous = parseOption(word)
			c.options = append(c.options, *previous)
		default:
			c.operands, previous = append(c.operands, operand{newValue(word), previous}), nil
		}
	}
	return c, err
}

func isOption(word string) bool { return len(word) > 1 && word[0] == '-' }

// parseOption takes -rf for a cluster of letters. A longer word such as -delete,
// or one in which a letter comes back, such as -exec, is a name.
func parseOption(word string) *option {
	const longestCluster = 4
	letters := slices.Compact([]byte(word[1:]))
	distinct := len(slices.Compact(slices.Sorted(slices.Values(letters)))) == len(letters)
	if cluster(word) == word[1:] && len(letters) <= longestCluster && distinct {
		return &option{letters: word[1:]}
	}
	name, pattern, valued := strings.Cut(strings.TrimLeft(word, "-"), "=")
	if valued {
		return &option{name: name, value: newValue(pattern)}
	}
	return &option{name: name}
}

// cluster returns the letters and digits that follow the one dash of an option.
func cluster(word string) string {
	end := strings.IndexFunc(word[1:], func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) })
	if end < 0 {
		return word[1:]
	}
	return word[1 : 1+end]
}

// start is a program's start, ready to be matched.
type start struct {
	*Program
	names []string
	dir   string
}

func programNames(p *Program) (names []string) {
	for _, name := range p.Names {
		name = strings.TrimPrefix(path.Base(name), "-") // as a login shell is called
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func (s *start) match(r *Rule) (best answer) {
	if r.arguments != nil {
		return no
	}
	for _, name := range s.names {
		if r.names.match(name) {
			best = max(best, s.matchWords(r.command, s.Words))
		}
		// git-push is git push.
		for i := 0; r.command != nil && len(r.command.operands) > 0 && i < len(name); i++ {
			if name[i] == '-' && r.names.match(name[:i]) {
				best = max(best, s.matchWords(r.command, append([]string{name[i+1:]}, s.Words...)))
			}
		}
	}
	return best
}

func (s *start) matchWords(c *command, words []string) answer {
	if c == nil {
		return yes
	}
	end := slices.Index(words, "--")
	options := words
	if end >= 0 {
		options = words[:end]
	}
	all := s.matchOperands(c.operands, words, options)
	for i := 0; i < len(c.options) && all != no; i++ {
		all = min(all, max(s.hasOption(&c.options[i], c.options[i].value, options), s.ifMore(end < 0)))
	}
	return all
}

// ifMore is maybe if words that could not be read can still supply what is missing.
func (s *start) ifMore(possible bool) answer { return min(maybe, certain(s.More && possible)) }

// matchOperands follows every reading of words at once, as any word after an
// option may be its value. reached[n] says whether some reading has matched
// the first n operands.
func (s *start) matchOperands(operands []operand, words, options []string) answer {
	reached, asValue := make([]answer, len(operands)+1), make([]answer, len(operands))
	for n, o := range operands {
		if o.after != nil {
			asValue[n] = max(s.hasOption(o.after, o.value, options), s.ifMore(true))
		}
	}
	skipValues := func() {
		for n := range operands {
			reached[n+1] = max(reached[n+1], min(reached[n], asValue[n]))
		}
	}
	reached[0] = yes
	skipValues()
	for i, word := range words {
		if i == len(options) || i < len(options) && isOption(word) {
			continue
		}
		afterOption := 0 < i && i < len(options) && isOption(words[i-1]) && !strings.Contains(words[i-1], "=")
		for n := len(operands) - 1; n >= 0; n-- {
			if reached[n] != no {
				reached[n+1] = max(reached[n+1], min(reached[n], operands[n].matchPath(word, s.dir)))
			}
			if !afterOption && !strings.HasPrefix(word, "+") { // as in cargo +nightly publish
				reached[n] = no
			}
		}
		skipValues()
	}
	return max(reached[len(operands)], s.ifMore(slices.Max(reached) != no))
}

// hasOption looks for o among words, and unless want is nil, for that value with it.
func (s *start) hasOption(o *option, want value, words []string) (best answer) {
	missing := o.letters
	for i, word := range words {
		if !isOption(word) {
			continue
		}
		letters := cluster(word)
		missing = strings.Map(func(c rune) rune {
			if strings.ContainsRune(letters, c) {
				return -1
			}
			return c
		}, missing)
		attached, found := o.cut(word)
		switch {
		case !found:
		case want == nil:
			best = certain(o.letters == "")
		case attached != "":
			best = max(best, want.matchPath(attached, s.dir))
		case i+1 < len(words):
			best = max(best, want.matchPath(words[i+1], s.dir))
		}
	}
	if want == nil && o.letters != "" {
		return certain(missing == "")
	}
	return best
}

// cut reports whether word holds o, or the last of its letters, and returns what follows in it.
func (o *option) cut(word string) (attached string, found bool) {
	if o.letters != "" {
		at := strings.IndexByte(cluster(word), o.letters[len(o.letters)-1])
		return strings.TrimPrefix(word[2+at:], "="), at >= 0
	}
	name, attached, _ := strings.Cut(strings.TrimLeft(word, "-"), "=")
	// Many programs take --forc for --force.
	rest, begins := strings.CutPrefix(o.name, name)
	shortened := begins && strings.HasPrefix(word, "--") && name != "" && !strings.HasPrefix(rest, "-")
	return attached, shortened || newGlob(o.name).match(name)
}
