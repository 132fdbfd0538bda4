// Package xnu reads the answers of macOS's proc_info call. It makes no call
// itself, so that it can be tested anywhere.
package xnu

import (
	"encoding/binary"
	"time"
)

// Usage is a rusage_info_v1 of <sys/resource.h>.
type Usage [144]byte

// CPU returns the processor time of the process and the children that it has reaped.
// The kernel counts it in ticks, which are nanoseconds only on Intel.
func (u *Usage) CPU(ticksPerSecond uint64) time.Duration {
	const user, system, childUser, childSystem = 16, 24, 96, 104
	ticks := number(u[user:]) + number(u[system:]) + number(u[childUser:]) + number(u[childSystem:])
	return time.Duration(float64(ticks) / float64(ticksPerSecond) * float64(time.Second))
}

// Resident returns how many bytes of the process are in memory.
func (u *Usage) Resident() uint64 { return number(u[64:]) }

// Identifiers is a proc_uniqidentifierinfo of <sys/proc_info.h>.
type Identifiers [56]byte

// Serial returns p_uniqueid, which counts the processes that were made since boot.
func (i *Identifiers) Serial() uint64 { return number(i[16:]) }

func number(b []byte) uint64 { return binary.LittleEndian.Uint64(b) }
