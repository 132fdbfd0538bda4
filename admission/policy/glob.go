package policy

import (
	"path"
	"slices"
	"strings"
)

// glob is a pattern, split at each "*". A star matches any text, slashes included.
type glob []string

func newGlob(pattern string) glob { return strings.Split(pattern, "*") }

func (g glob) match(s string) bool {
	last := len(g) - 1
	if last == 0 {
		return s == g[0]
	}
	s, found := strings.CutPrefix(s, g[0])
	for i := 1; i < last && found; i++ {
		_, s, found = strings.Cut(s, g[i])
	}
	return found && strings.HasSuffix(s, g[last])
}

// maxDoubleStars bounds the forms of one value, which double with each.
const maxDoubleStars = 4

// value is the pattern of a word or an argument, which may be a path. It has
// several forms, as "**/" also stands for no folder and "a/**" also for a.
type value []glob

func newValue(pattern string) value {
	forms := []string{""}
	for i, piece := range strings.Split(pattern, "**/") {
		for j, form := range forms {
			forms[j] += piece
			if i > 0 {
				forms = append(forms, form+"*/"+piece)
			}
		}
	}
	var v value
	for _, form := range forms {
		v = append(v, newGlob(form))
		folder := strings.TrimSuffix(form, "/**")
		if strings.Contains(form, "/") && !strings.Contains(form, "://") {
			folder = path.Clean(folder)
		}
		if folder != form {
			v = append(v, newGlob(folder))
		}
	}
	return v
}

func (v value) match(s string) bool {
	return slices.ContainsFunc(v, func(g glob) bool { return g.match(s) })
}

// answer is whether something matches. Doubt lies between no and yes, so that
// min is "and" and max is "or".
type answer int

const (
	no answer = iota
	maybe
	yes
)

func certain(matches bool) answer {
	if matches {
		return yes
	}
	return no
}

// matchPath matches s as it was given, and as a path in dir, both absolute and
// relative. It follows no links.
func (v value) matchPath(s, dir string) answer {
	if v.match(s) {
		return yes
	}
	s = strings.TrimPrefix(s, "file://")
	if s == "" {
		return no
	}
	clean := path.Clean(s)
	full := clean
	if !path.IsAbs(s) {
		full = path.Join(dir, s)
	}
	within, inside := strings.CutPrefix(full, strings.TrimSuffix(dir, "/")+"/")
	switch {
	case v.match(clean), v.match(full), dir != "" && inside && v.match(within):
		return yes
	case strings.HasPrefix(s, "~/") && slices.ContainsFunc(v, func(g glob) bool { return g.matchInHome(s[1:]) }):
		return maybe
	case dir == "" && !path.IsAbs(s) && slices.ContainsFunc(v, func(g glob) bool { return g.mayEndIn(path.Base(clean)) }):
		return maybe
	}
	return no
}

// matchInHome reports whether g matches rest below one of the folders with
// which g begins. Any of them might be the home that a tool puts for "~". Since
// a bare "/folder/*" would so match everything, rest must supply part of its name.
func (g glob) matchInHome(rest string) bool {
	head := strings.TrimSuffix(g[0], "/")
	for i := 1; i < len(head); i++ {
		if head[i] == '/' && g.match(path.Join(head[:i], rest)) {
			return true
		}
	}
	return false
}

// mayEndIn reports whether g is absolute and could match a file of that name.
func (g glob) mayEndIn(name string) bool {
	tail := g[len(g)-1]
	return path.IsAbs(g[0]) &&
		(name == "." || name == ".." || strings.HasSuffix(tail, "/"+name) || len(g) > 1 && strings.HasSuffix(name, tail))
}
