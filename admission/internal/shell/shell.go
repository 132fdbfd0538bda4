// Package shell finds the programs that a shell's command line would start.
//
// It runs nothing and opens nothing, so it cannot see into a script, a Makefile
// or another language. Where the line leaves a choice, it reports every reading.
package shell

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Limits of what is read. The gate holds the store meanwhile, so the worst case must be short.
const (
	MaxSize     = 64 << 10 // bytes of a line
	maxCommands = 4096
	maxDepth    = 16 // of wrappers
	maxDirs     = 8
	maxWork     = 4 * MaxSize // bytes and words, however often wrappers pass them on
)

// The causes quote nothing of the line, since they are kept as evidence.
var (
	errProgram = errors.New("a program's name is known only when it runs")
	errScript  = errors.New("it gives a shell text that is known only when it runs")
	errLarge   = errors.New("it is too long, or nests too deep")
)

// Command returns each start that a command makes when it is run in dir, which may be
// unknown. With an error, which says what cannot be read, it returns those that can.
func Command(words []string, dir string) ([]policy.Call, error) {
	r := &reader{dirs: []string{dir}}
	command := make([]word, len(words))
	for i, text := range words {
		command[i].text = text
	}
	r.command(command, nil)
	return r.starts, r.err
}

type reader struct {
	dirs        []string // every folder that the shell may be in by now
	starts      []policy.Call
	depth, work int
	err         error
}

func (r *reader) fail(err error) { r.err = cmp.Or(r.err, err) }

// afford counts work, and fails once there has been too much.
func (r *reader) afford(work int) bool {
	r.work += work
	within := work <= MaxSize && r.work <= maxWork && r.depth < maxDepth && len(r.starts) < maxCommands
	if !within {
		r.fail(errLarge)
	}
	return within
}

func (r *reader) script(text string) {
	if !r.afford(len(text)) {
		return
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		at, _ := errors.AsType[syntax.ParseError](err)
		r.fail(fmt.Errorf("it is not valid Bash, at line %d", max(1, at.Pos.Line())))
		return
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		statement, ok := node.(*syntax.Stmt)
		if !ok {
			return true
		}
		call, ok := statement.Cmd.(*syntax.CallExpr)
		if ok {
			words := make([]word, len(call.Args))
			for i, arg := range call.Args {
				words[i] = readWord(arg)
			}
			r.command(words, statement.Redirs)
		}
		return true
	})
}

// command reports one command, and those that it starts in turn.
func (r *reader) command(words []word, redirects []*syntax.Redirect) {
	if len(words) == 0 || !r.afford(len(words)) {
		return
	}
	name, args := words[0].base(), words[1:]
	if name == "" {
		if words[0].unknown {
			r.fail(errProgram)
		}
		return
	}
	program := programOf(name, args)
	r.report(program)
	if inner, found := program.Inner(); found {
		r.report(&inner)
	}
	r.depth++
	r.unwrap(strings.ToLower(name), args, redirects)
	r.depth--
}

func (r *reader) report(program *policy.Program) {
	for _, dir := range r.dirs {
		r.starts = append(r.starts, policy.Call{Kind: policy.Start, Program: program, Dir: dir})
	}
}

func programOf(name string, args []word) *policy.Program {
	// On macOS, GIT starts git.
	program := &policy.Program{Names: []string{name, strings.ToLower(name)}}
	ended := false // by "--"
	for _, arg := range args {
		ended = ended || !arg.unknown && arg.text == "--"
		switch {
		case arg.unknown && !arg.operand && !ended:
			program.More = true
			return program
		case arg.unknown:
			program.More = true
		case !program.More || !ended && arg.isOption():
			program.Words = append(program.Words, arg.text)
		}
	}
	if program.More && !slices.Contains(program.Words, "--") {
		program.Words = append(program.Words, "--") // all its options are known
	}
	return program
}

// enter notes that the shell may have gone to another folder.
func (r *reader) enter(to word) {
	for _, dir := range r.dirs {
		switch {
		case to.unknown, to.text == "", to.text[0] == '-', to.text[0] == '~', len(r.dirs) >= maxDirs:
			dir = ""
		case path.IsAbs(to.text):
			dir = path.Clean(to.text)
		case dir != "":
			dir = path.Join(dir, to.text)
		}
		if !slices.Contains(r.dirs, dir) {
			r.dirs = append(r.dirs, dir)
		}
	}
}
