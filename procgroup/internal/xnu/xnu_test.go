package xnu

import (
	"encoding/binary"
	"testing"
	"time"
)

func TestReapedChildrenCountInTheHostsTicks(t *testing.T) {
	const second = 24_000_000 // on Apple's processors
	var usage Usage
	_, err := binary.Encode(usage[:], binary.LittleEndian, struct {
		UUID                                                                         [16]byte
		User, System, IdleWakeups, Wakeups, PageIns, Wired, Resident, Footprint      uint64
		Start, Exit, ChildUser, ChildSystem, ChildIdle, ChildWakeups, ChildIns, Time uint64
	}{User: second, System: 2 * second, ChildUser: 4 * second, ChildSystem: 8 * second, Resident: 4096, Start: 1 << 50})
	if err != nil || usage.CPU(second) != 15*time.Second || usage.Resident() != 4096 {
		t.Errorf("%v of CPU and %d bytes: %v", usage.CPU(second), usage.Resident(), err)
	}
}
