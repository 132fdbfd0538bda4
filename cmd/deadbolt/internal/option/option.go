// Package option gives flags their kinds. A flag's kind says what a job file may
// write for it, and what it means to give the flag more than once.
package option

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// A Kind is what a flag's value returns as its Type.
type Kind string

// The kinds that take one value.
const (
	Switch   Kind = "bool"
	Text     Kind = "string"
	Path     Kind = "path" // in a job file, relative to that file
	Duration Kind = "duration"
	Time     Kind = "time"
	Number   Kind = "number"
)

// The kinds that collect values.
const (
	// Allowed lists what a run may do. The command line replaces a job file's list.
	Allowed Kind = "allowed"
	// Restricted lists what a run is held back from. The command line adds to a job file's list.
	Restricted Kind = "restricted"
	// Paths are read in order, a job file's first.
	Paths Kind = "paths"
	// Pairs is a list of KEY=VALUE. The command line overrides a job file key by key.
	Pairs Kind = "KEY=VALUE"
	// Variables is Pairs for values that may hold commas.
	Variables Kind = "NAME=VALUE"
)

// KindOf returns a flag's kind.
func KindOf(flag *pflag.Flag) Kind { return Kind(flag.Value.Type()) }

// Collects reports whether a flag of this kind may be repeated.
func (k Kind) Collects() bool {
	return k == Allowed || k == Restricted || k == Paths || k == Pairs || k == Variables
}

// Value is the value of a flag that [Add] made.
type Value struct {
	// Given holds each text that the flag was given.
	Given []string
	kind  Kind
	parse func(string) error
}

// Add defines a flag, whose name may be followed by a comma and its letter. If
// parse is not nil, it is called with each text given.
func Add(fs *pflag.FlagSet, kind Kind, name, usage string, parse func(string) error) *Value {
	v := &Value{kind: kind, parse: parse}
	name, letter, _ := strings.Cut(name, ",")
	fs.VarP(v, name, letter, usage)
	return v
}

// Type returns the flag's kind.
func (v *Value) Type() string { return string(v.kind) }

// String returns what was given: for a kind that takes one value, the last.
func (v *Value) String() string {
	if len(v.Given) > 1 && !v.kind.Collects() {
		return v.Given[len(v.Given)-1]
	}
	return strings.Join(v.Given, ",")
}

// Set takes one more text.
func (v *Value) Set(text string) error {
	v.Given = append(v.Given, text)
	if v.parse == nil {
		return nil
	}
	return v.parse(text)
}

// Items splits a list as people type or paste it: at commas and line ends, with
// any space around them. The result is never nil, as an empty list is still a list.
func Items(list string) []string {
	items := []string{}
	for item := range strings.FieldsFuncSeq(strings.TrimPrefix(list, "\uFEFF"), func(r rune) bool { return r == ',' || r == '\n' }) {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}

// RefuseRepeats makes it an error to give two values to a flag that takes one.
// If the last won, a limit would be dropped, or a kill would spare a run, in silence.
// The last does win for the flags named in except.
func RefuseRepeats(fs *pflag.FlagSet, except ...string) {
	fs.VisitAll(func(flag *pflag.Flag) {
		if !KindOf(flag).Collects() && !slices.Contains(except, flag.Name) {
			flag.Value = &single{Value: flag.Value}
		}
	})
}

type single struct {
	pflag.Value
	given *string
}

func (v *single) Set(text string) error {
	switch {
	case v.given == nil:
		v.given = &text
		return v.Value.Set(text)
	case *v.given != text:
		return errors.New("it is given twice, and takes one value")
	}
	return nil
}
