package jobfile

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode"
)

// Variables returns the variables of some environment files, and then those of
// the --env flag, which so win. There a name alone stands for this process's value.
func Variables(files, items []string) ([]string, error) {
	var pairs []string
	for _, file := range files {
		more, err := ReadEnv(file)
		if err != nil {
			return nil, err
		}
		pairs = append(pairs, more...)
	}
	for i, item := range items {
		name, _, hasValue := strings.Cut(item, "=")
		if !validName(name) || strings.Contains(item, "\x00") {
			// The item is not shown, since it may be a secret.
			return nil, fmt.Errorf("--env number %d is not NAME=VALUE, the name being letters, digits and _", i+1)
		}
		if hasValue {
			pairs = append(pairs, item)
		} else if value, ok := os.LookupEnv(name); ok {
			pairs = append(pairs, name+"="+value)
		}
	}
	return pairs, nil
}

// ReadEnv returns the NAME=value pairs of an environment file.
//
// A line may start with "export", and # begins a comment. A value in single
// quotes is taken as it stands; in double quotes \n, \t, \r, \", \$ and \\ are
// escapes. Both may span lines. Nothing is expanded. A line that would most
// likely be misread is refused, and no error repeats a value.
func ReadEnv(path string) (pairs []string, err error) {
	data, err := readText(path)
	if err != nil {
		return nil, err
	}
	whole := string(data)
	for rest := whole; ; {
		rest = strings.TrimLeftFunc(rest, unicode.IsSpace)
		if rest == "" {
			return pairs, nil
		}
		if rest[0] == '#' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		pair, after, err := readPair(rest)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, 1+strings.Count(strings.TrimSuffix(whole, rest), "\n"), err)
		}
		pairs, rest = append(pairs, pair), after
	}
}

func validName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return r != '_' && r != '.' && r != '-' && (r < '0' || r > '9') && (r < 'A' || r > 'Z') && (r < 'a' || r > 'z')
	})
}

func readPair(text string) (pair, rest string, err error) {
	line, rest, _ := strings.Cut(text, "\n")
	name, value, found := strings.Cut(line, "=")
	name = strings.TrimSpace(name)
	words := strings.Fields(name)
	exported := len(words) == 2 && words[0] == "export"
	if exported {
		name = words[1]
	}
	if !found || !validName(name) {
		return "", "", errors.New("want NAME=value, the name being letters, digits and _")
	}
	start := strings.TrimLeftFunc(value, unicode.IsSpace)
	if strings.IndexAny(start, `"'`) == 0 {
		value, rest, err = readQuoted(text[len(line)-len(start):])
	} else {
		value, err = readBare(value, exported)
	}
	if err != nil {
		return "", "", fmt.Errorf("the value of %.80s %w", name, err)
	}
	return name + "=" + value, rest, nil
}

// readBare reads a value that has no quotes.
func readBare(value string, exported bool) (string, error) {
	value, _, _ = strings.Cut(value, " #")
	value, _, _ = strings.Cut(value, "\t#")
	value = strings.TrimSpace(value)
	switch {
	case strings.HasPrefix(value, "`"):
		return "", errors.New("begins with a backtick, which dotenv takes for a quote and a shell for a command; use 'straight quotes'")
	case strings.IndexAny(value, "“”„‘’‚«»") == 0:
		return "", errors.New("begins with a typographic quote; use 'straight quotes'")
	case exported && regexp.MustCompile(`[\s;][A-Za-z_]\w*=`).MatchString(value):
		return "", errors.New("is followed by another variable; put each on its own line, or the whole value in quotes")
	}
	return value, nil
}

// readQuoted reads a value that begins with a quote, and the rest of its last line.
func readQuoted(text string) (value, rest string, err error) {
	const escapes, meanings = `ntr"$\`, "\n\t\r\"$\\"
	var b strings.Builder
	for i := 1; i < len(text); i++ {
		c := text[i]
		if c == text[0] {
			tail, rest, _ := strings.Cut(text[i+1:], "\n")
			tail = strings.TrimSpace(tail)
			if tail != "" && tail[0] != '#' {
				return "", "", errors.New("goes on after its closing quote")
			}
			return b.String(), rest, nil
		}
		if c == '\\' && text[0] == '"' && i+1 < len(text) {
			if n := strings.IndexByte(escapes, text[i+1]); n >= 0 {
				c = meanings[n]
				i++
			}
		}
		b.WriteByte(c)
	}
	return "", "", errors.New("has no closing quote")
}
