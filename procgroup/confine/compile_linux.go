package confine

import (
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// A foreignCall is a system call of a 32-bit ABI, with the native one that it stands for.
type foreignCall struct {
	arch, number uint32
	native       int
}

// Offsets in the kernel's seccomp_data. Both architectures are little-endian.
const numberAt, archAt, argsAt = 0, 4, 16

type program = []unix.SockFilter

// compile returns f in classic BPF. Each rule is a block that returns its action
// or falls through to the next, so no jump is long. The kernel remembers which
// calls are allowed whatever their arguments, and does not run the program for those.
func (f Filter) compile() program {
	var p program
	other := kill
	if f.onlyStarts() {
		other = Allow
		for _, call := range foreignStarts {
			p = append(p, load(archAt), jumpIf(call.arch, 0, 3), load(numberAt), jumpIf(call.number, 0, 1), give(Notify))
		}
	}
	p = append(p, load(archAt), jumpIf(nativeArch, 1, 0), give(other))
	// A tracer skips a call by giving it the number -1.
	p = append(p, load(numberAt), jumpIf(math.MaxUint32, 2, 0),
		unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: foreignBit, Jf: 1}, give(other))
	if f.Newest != 0 {
		p = append(p, jumpIf(math.MaxUint32, 2, 0),
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JGT | unix.BPF_K, K: f.Newest, Jf: 1}, give(Fail(unix.ENOSYS)))
	}
	if f.Notifies() {
		// The kernel refuses a second listener only while ours is open. Afterwards, one could answer in its place.
		second := []Test{Is(0, unix.SECCOMP_SET_MODE_FILTER), HasAny(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)}
		p = append(p, Rule{unix.SYS_SECCOMP, second, Fail(unix.EBUSY)}.compile()...)
	}
	for _, rule := range f.Rules {
		p = append(p, rule.compile()...)
	}
	return append(p, give(Allow))
}

func (f Filter) onlyStarts() bool {
	return !slices.ContainsFunc(f.Rules, func(r Rule) bool {
		return r.Then != Notify || r.Syscall != unix.SYS_EXECVE && r.Syscall != unix.SYS_EXECVEAT
	})
}

// compile builds the block from its end, so that each test knows how much to skip when it fails.
func (r Rule) compile() program {
	block := program{give(r.Then)}
	for _, t := range slices.Backward(r.If) {
		at, rest := uint32(argsAt+8*t.Arg), uint8(len(block))
		low, high := jumpIf(uint32(t.Value), 0, 3+rest), jumpIf(uint32(t.Value>>32), 0, rest)
		if t.Differs {
			low.Jf, high.Jt, high.Jf = 3, rest, 0
		}
		block = append(program{load(at), keep(uint32(t.Mask)), low, load(at + 4), keep(uint32(t.Mask >> 32)), high}, block...)
	}
	return append(program{load(numberAt), jumpIf(uint32(r.Syscall), 0, uint8(len(block)))}, block...)
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func keep(bits uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: bits}
}

func jumpIf(value uint32, equal, unequal uint8) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: equal, Jf: unequal}
}

func give(a Action) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: uint32(a)}
}
