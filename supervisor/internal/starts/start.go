// Package starts holds the programs that a tree starts to its runs' rules.
//
// The kernel brings each execve to [Handler], which reads it into a [Start]. A
// [Judge], in the supervisor that has the store, lets it go on or asks the gate.
package starts

import (
	"context"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// A Start is one attempt to execute a file.
type Start struct {
	// Process makes the attempt. A [Decider]'s Passes is not told.
	Process procgroup.Identity
	// Programs has the file, and then whatever runs it or is run by it without
	// another execve, such as a script's interpreter.
	Programs []policy.Program
	Dir      string
	// Errno is set if the attempt is bound to fail, as most of a PATH search is.
	Errno syscall.Errno
	// Unread, if set, says why nothing is known of the program.
	Unread string
	// Ahead marks a start that Process is about to have a child make. A supervisor
	// asks so for its command, as it must not be kept waiting in the fork.
	Ahead bool
	// internal marks a hook or another helper of deadbolt's, which is neither judged nor
	// recorded: an agent that cannot start its hook may go on without. What it starts is both.
	internal bool
}

// A Decider is a [Judge], or the way to one in another process.
type Decider interface {
	// Passes reports, without waiting, whether the start may go on whoever makes it.
	// Without its Dir, that must hold in every folder.
	Passes(Start) bool
	// Decide returns nil if the start may go on, and otherwise a sentence for the
	// process's user. If it has to wait for an operator, it first calls waiting.
	Decide(ctx context.Context, s Start, waiting func(sentence string)) error
}

// match returns the first of the programs that one of the rules names, as a call.
func (s Start) match(rules policy.Rules) (call policy.Call, rule string, named bool) {
	for i := range s.Programs {
		call = s.call(i)
		rule, named := rules.Match(&call)
		if named {
			return call, rule.String(), true
		}
	}
	return call, "", false
}

func (s Start) call(program int) policy.Call {
	return policy.Call{Kind: policy.Start, Program: &s.Programs[program], Dir: s.Dir}
}

// Cut returns s with at most limit bytes of words in each program. A rule takes
// the rest to match.
func (s Start) Cut(limit int) Start {
	programs := make([]policy.Program, len(s.Programs))
	for i, p := range s.Programs {
		left := limit
		for at, word := range p.Words {
			left -= len(word) + 1
			if left < 0 {
				p.Words, p.More = p.Words[:at:at], true
				break
			}
		}
		programs[i] = p
	}
	s.Programs = programs
	return s
}
