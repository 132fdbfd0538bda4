package private

import (
	"encoding/binary"
	"math"
)

// allowsAnyone reports whether macOS's answer about ATTR_CMN_EXTENDED_SECURITY has an
// entry that is not a denial. Every home folder there has one that forbids its deletion.
//
// The answer is its own length, an attrreference_t, and the kauth_filesec of <sys/kauth.h>.
func allowsAnyone(answer []byte) bool {
	const sizeAt, countAt, firstAt, entrySize, flagsAt, kindMask, deny = 8, 48, 56, 24, 16, 0xf, 2
	number := func(at int) int { return int(binary.LittleEndian.Uint32(answer[at:])) }
	count := number(countAt)
	if number(sizeAt) == 0 || count == math.MaxUint32 {
		return false
	}
	for at := firstAt; at < firstAt+count*entrySize; at += entrySize {
		if at+entrySize > len(answer) || number(at+flagsAt)&kindMask != deny {
			return true
		}
	}
	return false
}
