// Package confine has the kernel limit what a process tree may do, on Linux.
//
// A [Filter] says what becomes of each system call. The first process of a tree
// installs it, and all its descendants inherit it. The calls that it marks
// [Notify] wait for a [Server] in another process. They fail if that process
// dies, and go on waiting while it is frozen.
//
// It serves procgroup and supervisor. Its API is not covered by their
// compatibility promise.
package confine

import (
	"math"
	"slices"
	"syscall"
)

// A Filter is a list of rules. The first that matches a call decides, and a call
// that none matches is allowed.
//
// Rules know the system calls of this program's own ABI. A process that uses
// another, such as i386 or x32, is killed. The exception is a filter that only
// notifies of starts, which covers those ABIs too.
type Filter struct {
	Rules []Rule
	// Uninterrupted demands what Linux gives from 5.19: that only a fatal signal
	// interrupts a call that a handler has received. It is for handlers that act in
	// the caller's stead, and would act twice if the call were restarted.
	Uninterrupted bool
	// Newest, if set, is the last system call that the rules were written for. Later
	// ones fail with ENOSYS, since any may be a new way to do what a rule forbids.
	Newest uint32
}

// A Rule gives the action for a system call whose arguments pass every test.
type Rule struct {
	Syscall int
	If      []Test
	Then    Action
}

// An Action is what the kernel does with a call.
type Action uint32

// The actions, besides [Fail].
const (
	Allow  Action = 0x7fff0000
	Notify Action = 0x7fc00000
	kill   Action = 0x80000000
)

// Fail makes a call return errno without being made.
func Fail(errno syscall.Errno) Action { return 0x00050000 | Action(errno) }

// A Test passes if the bits of argument Arg that Mask selects equal Value, or
// with Differs if they do not. Arguments count from 0.
type Test struct {
	Arg         int
	Mask, Value uint64
	Differs     bool
}

// Is tests an argument of type int. The kernel ignores its upper half, so a test must too.
func Is(arg int, value uint32) Test {
	return Test{Arg: arg, Mask: math.MaxUint32, Value: uint64(value)}
}

// HasAny tests for any of the given bits.
func HasAny(arg int, bits uint64) Test { return Test{Arg: arg, Mask: bits, Differs: true} }

// IsNull tests a pointer.
func IsNull(arg int) Test { return Test{Arg: arg, Mask: math.MaxUint64} }

// Not returns the opposite test.
func Not(t Test) Test {
	t.Differs = !t.Differs
	return t
}

// Notifies reports whether f needs a server.
func (f Filter) Notifies() bool {
	return slices.ContainsFunc(f.Rules, func(r Rule) bool { return r.Then == Notify })
}
