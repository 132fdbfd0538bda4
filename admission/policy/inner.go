package policy

import (
	"path"
	"slices"
	"strings"
)

// IsShell reports whether a program of that name takes a command line after -c.
func IsShell(name string) bool {
	return slices.Contains([]string{"sh", "bash", "dash", "ash", "ksh", "zsh", "fish"}, name)
}

// A syntax says how an interpreter's options come before its script. Each is a list of
// options: after one of idle no file is run, and one of valued takes the next word.
type syntax struct{ idle, valued string }

var (
	shellSyntax  = syntax{"-c -s -n", "-o -O +o +O --rcfile --init-file"}
	interpreters = map[string]syntax{
		"python": {"-c", "-W -X"}, // a module after -m is as good as a script
		"node":   {"-e -p -c --eval --print --check", "-r -C --require --import --loader --conditions --env-file"},
		"perl":   {"-e -E -c", "-I"},
		"ruby":   {"-e -c", "-I -r -C"},
	}
)

// Inner returns what p runs without a start of its own: the script that an
// interpreter is given, or the applet of BusyBox.
func (p Program) Inner() (inner Program, found bool) {
	name := path.Base(p.Names[0])
	s, found := interpreters[strings.TrimRight(name, "0123456789.")]
	switch {
	case IsShell(name):
		s = shellSyntax
	case !found && name != "busybox":
		return inner, false
	}
	for at := 0; at < len(p.Words); at++ {
		switch word := p.Words[at]; {
		case !strings.HasPrefix(word, "-") && !strings.HasPrefix(word, "+"):
			return Program{Names: []string{word}, Words: p.Words[at+1:], More: p.More}, true
		case word == "-" || isAmong(word, s.idle):
			return inner, false
		case isAmong(word, s.valued):
			at++
		}
	}
	return inner, false
}

// isAmong reports whether word is one of the options, or a few letters that hold one, as -euo does.
func isAmong(word, options string) bool {
	const longestCluster = 4
	clustered := len(word) <= 1+longestCluster && cluster(word) == word[1:]
	return slices.ContainsFunc(strings.Fields(options), func(option string) bool {
		return word == option || clustered && len(option) == 2 && option[0] == word[0] && strings.Contains(word, option[1:])
	})
}
